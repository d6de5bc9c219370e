//! A library that the crate knows, in a version that it does not.

use crate::mock::{Mock, Reply};
use crate::observe::Log;
use crate::promises::enter;

#[tokio::test]
async fn the_response_and_the_error_of_reqwest_011_are_each_warned_of_once() {
    let (log, (registry, _scope)) = (Log::of_tracing(), enter("p", "timeout = '10s'"));
    let (policy, mock) = (registry.policy("p"), Mock::start(&[Reply::Status(503)], ""));
    for _ in 0..2 {
        policy.execute(|_| reqwest011::get(&mock.url)).await.unwrap();
        let checked = async |_| reqwest011::get(&mock.url).await?.error_for_status();
        policy.execute(checked).await.unwrap_err();
    }
    let [response, error] = &log.with("WARN")[..] else { panic!("{:?}", log.with("WARN")) };
    assert!(response.contains("Response` is not read") && response.contains("`reqwest-012`"));
    assert!(error.contains("`reqwest::error::Error`") && error.contains("`reqwest-012`"));
}
