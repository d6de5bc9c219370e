//! The processor time of work at two sizes. Ten times the size should cost about ten times as
//! much. Linux.
#![allow(missing_docs, clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/support/gateway.rs"]
mod gateway;
#[path = "../tests/support/scale.rs"]
mod scale;

use std::process::Stdio;

use gateway::Gateway;
use tokio::io::{AsyncBufReadExt, BufReader};

fn main() {
    let [small, large] = [300, 3_000].map(start_and_reload);
    report("gateway routes, to start", 3_000, [small[0], large[0]]);
    report("gateway routes, to reload", 3_000, [small[1], large[1]]);
    measure("first calls under by_route", 3_000, scale::first_calls);
    measure("names resolving", 1_000, scale::names_resolving);
    measure("endpoints failing", 4_000, scale::endpoints_failing);
}

fn measure(what: &str, size: u32, prepare: fn(u32) -> scale::Work) {
    let time = |size| {
        let (work, before) = (prepare(size), cpu_ms(std::process::id()));
        work();
        cpu_ms(std::process::id()) - before
    };
    report(what, size, [size / 10, size].map(time));
}

fn report(what: &str, size: u32, [small, large]: [f64; 2]) {
    let (tenth, ratio) = (size / 10, large / small);
    println!("{what}: {small:.0} ms for {tenth}, {large:.0} ms for {size}, {ratio:.1} times");
}

/// Returns how long the threads of a process have run, in milliseconds.
fn cpu_ms(process: u32) -> f64 {
    // The kernel brings a running thread's count up to date only at a tick or a switch.
    std::thread::sleep(std::time::Duration::from_millis(1));
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let nanos = threads.filter_map(|thread| {
        let counts = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        counts.split(' ').next()?.parse::<f64>().ok()
    });
    nanos.sum::<f64>() / 1e6
}

/// Each route has a policy of its own, and an upstream of its own under one that they all share.
/// No request is sent.
#[tokio::main(flavor = "current_thread")]
async fn start_and_reload(routes: u32) -> [f64; 2] {
    let config = |prefix: &str| {
        let route = |at| {
            format!(
                "[[routes]]\npath = '/{prefix}/{at}'\nupstream = 'http://127.0.0.1:{}'\n\
                 policy = 'p{at}'\nupstream_policy = 'default'\n\
                 [resilience.policies.p{at}]\ntimeout = '1s'\n",
                10_000 + at
            )
        };
        (0..routes).map(route).collect::<String>() + "[resilience.default]\ntimeout = '1s'"
    };
    let mut gateway = Gateway::start_with(Some(&config("old")), |command| {
        command.env("RUST_LOG", "axum_gateway=info").stderr(Stdio::piped());
    })
    .await;
    let process = gateway.process.id().unwrap();
    let started = cpu_ms(process);
    std::fs::write(&gateway.config, config("new")).unwrap();
    let mut log = BufReader::new(gateway.process.stderr.take().unwrap()).lines();
    while !log.next_line().await.unwrap().unwrap().contains("the routes are reloaded") {}
    [started, cpu_ms(process) - started]
}
