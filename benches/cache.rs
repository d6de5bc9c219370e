//! What a hit costs on one thread and on two, and how much memory a full cache takes. Linux.
//!
//! With a body's size in bytes as its argument it measures memory, and without one time.

#![allow(missing_docs, clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::hint::black_box;

use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::BodyExt;
use support::gateway::kibibytes;
use support::servers::{client, get, serve};
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;
use tower::{BoxError, Layer, service_fn};

const CALLS: usize = 100_000;
const ROUNDS: usize = 21;
const MAX_SIZE: usize = 64 << 20;

fn main() {
    match std::env::args().nth(1).and_then(|size| size.parse().ok()) {
        Some(size) => runtime().block_on(memory(size)),
        None => time(),
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn time() {
    println!("| | ns for a call | calls on two threads, to one |\n|---|---|---|");
    let cached = "extends = 'standard'\ncache = { ttl = '1h', per = 'policy' }";
    let rows = [
        ("`standard`", "extends = 'standard'", 1),
        ("a hit, one key", cached, 1),
        ("a hit, 1,000 keys", cached, 1_000),
    ];
    // The rows take turns, since the machine's speed drifts.
    let round = |_| rows.map(|(_, tables, keys)| [1, 2].map(|n| nanoseconds(tables, keys, n)));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    for (row, (name, ..)) in rows.into_iter().enumerate() {
        let [one, two] = [0, 1].map(|column| {
            let mut runs: Vec<_> = rounds.iter().map(|round| round[row][column]).collect();
            runs.sort_by(f64::total_cmp);
            runs[ROUNDS / 2]
        });
        println!("| {name} | {one:.0} | {:.2} |", 2.0 * one / two);
    }
}

/// The time of one call, with its body read, while so many threads make them.
fn nanoseconds(tables: &str, keys: usize, threads: usize) -> f64 {
    let mock = service_fn(async |_: Request<Body>| {
        let response = Response::builder()
            .header(http::header::CONTENT_TYPE, HeaderValue::from_static("application/json"))
            .header(http::header::ETAG, HeaderValue::from_static("\"1\""));
        Ok::<_, BoxError>(response.body(Body::from(r#"{"rate":1.08}"#))?)
    });
    let service = support::registry(tables).layer("p").layer(mock);
    let work = async || {
        let url = |key| format!("https://rates.example/pairs/{key}").parse().unwrap();
        let (urls, started): (Vec<Uri>, _) = ((0..keys).map(url).collect(), Instant::now());
        for url in urls.iter().cycle().take(CALLS) {
            let request =
                Request::get(url).header(http::header::ACCEPT, HeaderValue::from_static("*/*"));
            let mut body =
                service.send(request.body(Body::empty()).unwrap()).await.unwrap().into_body();
            while let Some(frame) = body.frame().await {
                black_box(frame.unwrap());
            }
        }
        started.elapsed().as_secs_f64() * 1e9 / CALLS as f64
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|_| scope.spawn(|| runtime().block_on(work()))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
    })
}

/// 32 callers fetch ten times `max_size` over loopback. Every other body has no stated length.
async fn memory(size: usize) {
    let body = Bytes::from(vec![7; size]);
    let upstream = axum::Router::new().fallback(async move |uri: Uri| match uri.query() {
        Some(_) => Body::from_stream(stream::iter([Ok::<_, Infallible>(body)])),
        None => Body::from(body),
    });
    let (url, registry) = (serve(upstream).await, support::registry(""));
    let service = registry.layer("p").layer(client());
    let fetch = async |count: usize| {
        let one = async |key| {
            let url = format!("{url}/{key}{}", ["", "?chunked"][key % 2]);
            let mut response = service.send(get(&url)).await.unwrap();
            while response.chunk().await.unwrap().is_some() {}
        };
        stream::iter(0..count).for_each_concurrent(32, one).await;
    };
    // The connections and their buffers are there before the cache is.
    fetch(2_000).await;
    let before = kibibytes(std::process::id(), "VmHWM");
    registry
        .apply(tower_policy::Config::from_toml("resilience.policies.p.cache.ttl = '1h'").unwrap())
        .unwrap();
    fetch(10 * MAX_SIZE / size.max(1_000)).await;
    let growth = (kibibytes(std::process::id(), "VmHWM") - before) as f64 * 1024.0;
    let entries = registry.snapshot().policies.remove(0).cache.unwrap().entries;
    println!(
        "{entries} entries; the peak resident size grew by {:.2} times max_size",
        growth / MAX_SIZE as f64
    );
}
