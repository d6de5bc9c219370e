//! No rate limit header holds a caller for good.

#![no_main]

use http::{Request, Response};

const NAMES: [&str; 19] = [
    "x-ratelimit-bucket",
    "x-ratelimit-reset-after",
    "anthropic-ratelimit-input-tokens-limit",
    "anthropic-ratelimit-input-tokens-remaining",
    "anthropic-ratelimit-input-tokens-reset",
    "retry-after-ms",
    "stripe-should-retry",
    "age",
    "x-ratelimit-resource",
    "x-ratelimit-limit-tokens",
    "ratelimit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-requests-reset",
    "retry-after",
    "date",
];

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    let policy = fuzz::policy("rate_limiter = { follow_server = true, also.t.max_cost = 100 }");
    let (status, headers) = (if input.0 { 429 } else { 200 }, fuzz::headers(input.1, &NAMES));
    let answer = move |_| {
        let mut response = Response::builder().status(status);
        *response.headers_mut().unwrap() = headers.clone();
        response
    };
    assert_eq!(fuzz::send(&policy, Request::get("/"), answer.clone()).unwrap(), status);
    if let Err(error) = fuzz::send(&policy, Request::get("/"), answer) {
        assert_eq!(error.code(), "RATE_LIMIT_REJECTED");
        assert!(error.retry_after().unwrap().as_secs() <= 3_600);
    }
});
