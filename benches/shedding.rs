//! A route that only computes, over real sockets, with and without the `server` preset.
//!
//! Calls arrive at random and do not wait for each other. Each takes an idle connection or opens
//! one, and leaves after a second. It prints the table of `docs/performance.md`.

#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower_policy::{Priority, Registry};

const WORK: Duration = Duration::from_millis(5);
const STALL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(1);
const SECONDS: f64 = 20.0;

const SERVER: &str = "extends = 'server'";
const MIXED: &[&str] =
    &["critical", "normal", "low", "low", "low", "low", "low", "low", "low", "low"];

struct Case {
    name: &'static str,
    tables: &'static str,
    /// In multiples of the capacity.
    load: f64,
    paths: &'static [&'static str],
    stalls: bool,
}

const PLAIN: Case = Case { name: "", tables: SERVER, load: 2.5, paths: &["normal"], stalls: false };
const CASES: [Case; 5] = [
    Case { name: "2.5 times, no policy", tables: "", ..PLAIN },
    Case { name: "2.5 times", ..PLAIN },
    Case { name: "2.5 times, with priorities", paths: MIXED, ..PLAIN },
    Case { name: "half", load: 0.5, ..PLAIN },
    Case { name: "half, with a stall", load: 0.5, stalls: true, ..PLAIN },
];

struct Call {
    path: &'static str,
    took: Duration,
    /// `None` if the caller left.
    is_served: Option<bool>,
}

fn main() {
    let client = Builder::new_current_thread().enable_all().build().unwrap();
    println!("| Workers | Load | Goodput | p99, ms | Shed | Served |\n|---|---|---|---|---|---|");
    for workers in [1, 2] {
        let capacity = workers as f64 / WORK.as_secs_f64();
        for case in &CASES {
            let (server, address) = start(workers, case);
            let calls = client.block_on(drive(address, case.load * capacity, case.paths));
            server.shutdown_timeout(PATIENCE);
            println!("| {workers} | {} | {} |", case.name, cells(&calls, capacity));
        }
    }
}

fn compute(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {}
}

fn start(workers: usize, case: &Case) -> (Runtime, SocketAddr) {
    let runtime = Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap();
    let registry =
        Registry::from_toml(&format!("[resilience.policies.p]\n{}", case.tables)).unwrap();
    let route =
        |priority| get(async || compute(WORK)).layer(registry.layer("p").priority(priority));
    let app = Router::new()
        .route("/critical", route(Priority::Critical))
        .route("/normal", route(Priority::Normal))
        .route("/low", route(Priority::Low));

    let _entered = runtime.enter();
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    runtime.spawn(axum::serve(socket.listen(1024).unwrap(), app).into_future());
    for _ in (0..workers).filter(|_| case.stalls) {
        runtime.spawn(async {
            tokio::time::sleep(Duration::from_secs_f64(SECONDS / 2.0)).await;
            compute(STALL);
        });
    }
    (runtime, address)
}

async fn drive(address: SocketAddr, rate: f64, paths: &[&'static str]) -> Vec<Call> {
    let (idle, mut calls) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    let (began, mut random, mut at) = (Instant::now(), fastrand::Rng::with_seed(1), 0.0);
    while at < SECONDS {
        let due = began + Duration::from_secs_f64(at);
        tokio::time::sleep_until(due).await;
        let (idle, path) = (idle.clone(), *random.choice(paths).unwrap());
        calls.spawn(async move {
            let answer = tokio::time::timeout_at(due + PATIENCE, ask(address, path, &idle));
            let is_served = answer.await.ok().and_then(Result::ok);
            Call { path, took: due.elapsed(), is_served }
        });
        at -= (1.0 - random.f64()).ln() / rate;
    }
    calls.join_all().await
}

/// The client shares the server's cores, so it does as little as it can.
async fn ask(
    address: SocketAddr,
    path: &str,
    idle: &Mutex<Vec<TcpStream>>,
) -> std::io::Result<bool> {
    let reused = idle.lock().pop();
    let mut stream = match reused {
        Some(stream) => stream,
        None => TcpStream::connect(address).await?,
    };
    stream.write_all(format!("GET /{path} HTTP/1.1\r\nhost: bench\r\n\r\n").as_bytes()).await?;
    let mut answer = [0; 1024];
    let length = stream.read(&mut answer).await?;
    idle.lock().push(stream);
    Ok(answer[..length].starts_with(b"HTTP/1.1 200"))
}

fn cells(calls: &[Call], capacity: f64) -> String {
    let count = |end: bool| calls.iter().filter(|call| call.is_served == Some(end)).count();
    let admitted = calls.iter().filter(|call| call.is_served != Some(false));
    let mut times: Vec<_> = admitted.map(|call| call.took.as_millis()).collect();
    times.sort_unstable();
    let served = ["critical", "normal", "low"].into_iter().filter_map(|path| {
        let own = calls.iter().filter(|call| call.path == path);
        let (served, all) =
            (own.clone().filter(|call| call.is_served == Some(true)).count(), own.count());
        (all > 0).then(|| format!("{path} {:.1}%", 100.0 * served as f64 / all as f64))
    });
    format!(
        "{:.0}% | {} | {} | {}",
        100.0 * count(true) as f64 / SECONDS / capacity,
        times[times.len() * 99 / 100],
        count(false),
        served.collect::<Vec<_>>().join(", ")
    )
}
