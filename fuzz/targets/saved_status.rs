//! Any saved status is refused, or gives traffic that is refused or lies within the limits.

#![no_main]

use tower_policy::rehearse::SavedStatus;

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &str)| {
    let (calls, median, p99) = input;
    let policy = format!(
        r#"{{"name":"p","operations":[],"traffic":[{{"calls":{calls}}}],"last_minute":{{"p50_ms":{median},"p99_ms":{p99}}}}}"#
    );
    for text in [calls.into(), format!(r#"{{"policies":[{policy}]}}"#)] {
        let traffic = text.parse::<SavedStatus>().ok().and_then(|status| status.traffic("p"));
        if let Some(Ok(checked)) = traffic.map(|traffic| traffic.check()) {
            assert!(checked.rate < checked.capacity && checked.latency <= checked.p99);
        }
    }
});
