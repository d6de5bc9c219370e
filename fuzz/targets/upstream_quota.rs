//! A route answers whatever limits its handler's response tells of.

#![no_main]

use http::{Request, Response};
use tower::{Layer, service_fn};
use tower_policy::{BoxError, PolicyLayer};

const NAMES: [&str; 5] = [
    "ratelimit",
    "ratelimit-policy",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
];

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    let (style, name) =
        if input.0 { ("ietf", "ratelimit") } else { ("x_ratelimit", "x-ratelimit-remaining") };
    let (policy, headers) = (
        fuzz::policy(&format!("rate_limiter.headers = '{style}'")),
        fuzz::headers(input.1, &NAMES),
    );
    let route = PolicyLayer::from(policy).server_side().layer(service_fn(move |_| {
        let mut response = Response::new(String::new());
        *response.headers_mut() = headers.clone();
        std::future::ready(Ok::<_, BoxError>(response))
    }));
    let response = fuzz::RUNTIME.block_on(route.send(Request::new(String::new()))).unwrap();
    assert!(response.status() == 200 && response.headers().contains_key(name));
});
