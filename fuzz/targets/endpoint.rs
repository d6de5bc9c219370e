//! Any URL is refused or is an endpoint, and no request leaves that endpoint's host or path.

#![no_main]

use http::{Request, Response, Uri};
use tower_policy::Registry;
use tower_policy::layers::WeightedUrl;

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str, &str)| {
    let (url, header, value, target) = input;
    let Ok(endpoint) = format!("http://{url}").parse::<WeightedUrl>() else { return };
    let endpoint = endpoint.clone().header(header, value).unwrap_or(endpoint);
    let (shown, registry) = (endpoint.url.to_string(), Registry::new());
    registry.define("p", |policy| policy.endpoints(|it| it.urls(vec![endpoint]))).unwrap();

    let Ok(target) = format!("http://p/{target}").parse::<Uri>() else { return };
    let answer = move |request: Request<String>| {
        let uri = request.uri();
        let is_empty = uri.host().is_none();
        assert!(is_empty || uri.to_string().starts_with(&shown), "{uri} is outside {shown}");
        Response::builder()
    };
    assert_eq!(fuzz::send(&registry.policy("p"), Request::get(target), answer).unwrap(), 200);
});
