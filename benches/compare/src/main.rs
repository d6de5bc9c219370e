//! The cost of a call under five strategies, beside the stacks that one would glue by hand.
//!
//! With no argument it prints every table. `count CASE CALLS` runs one case alone, for a profiler,
//! as `instructions.sh` does.

mod by_hand;
mod http;
mod measure;
mod ours;
mod peers;

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::Poll;

use measure::{Case, table, table_of_added, table_of_quiet};
use metrics_exporter_prometheus::PrometheusBuilder;
use ours::Sizes;

/// The dependency. It is pending once, so that timers are really armed.
fn work(request: u64) -> impl Future<Output = Result<u64, Infallible>> + Send {
    let mut polled = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut polled, true) {
            return Poll::Ready(Ok(request));
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["count", name, calls] => {
            let cases = [stacks(), http::routes(), http::clients()].into_iter().flatten().collect();
            measure::alone(cases, name, calls.parse().expect("a number"));
        }
        ["stacks"] => table_of_added("Added to a call", stacks()),
        ["http"] => http_tables(),
        ["shared", url] => table("A closed breaker", ours::sharing(url)),
        ["keys"] => table("Keys", ours::keys()),
        ["recorder"] => recorder_tables(),
        _ => all_tables(),
    }
}

fn stacks() -> Vec<Case> {
    vec![
        Case::new("bare", (), async |()| work(1).await.is_ok()),
        peers::by_hand(),
        ours::layer("PolicyLayer", Sizes::default()),
        ours::execute(),
        peers::seatbelt(),
        peers::tower_resilience(),
    ]
}

fn http_tables() {
    table_of_added("Added to a route", http::routes());
    table_of_added("Added to a client", http::clients());
}

fn all_tables() {
    http_tables();
    table_of_added("Added to a call", stacks());
    table("Rejections", ours::rejections());
    table("Growth", ours::growth());
    table("Keys", ours::keys());
    recorder_tables();
}

/// These come last, because a recorder cannot be uninstalled.
fn recorder_tables() {
    let quiet = || vec![peers::by_hand(), ours::layer("PolicyLayer", Sizes::default())];
    table_of_quiet("5 calls a second", quiet());

    let metrics = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0]).unwrap();
    let metrics = metrics.install_recorder().unwrap();
    let recorded =
        ours::layer("PolicyLayer", Sizes::default()).after_each_round(move || metrics.run_upkeep());
    table("With a Prometheus recorder", vec![peers::by_hand(), recorded]);
    table_of_quiet("5 calls a second, with a Prometheus recorder", quiet());
}
