//! Ten minutes of the gateway, with endpoints that hang, reset and restart, a cache, shared quotas,
//! a failover of Redis, callers who leave, and reloads. Its tables are so small that they fill in the
//! first minute, so any later growth of its memory is a leak. Linux.

#![allow(missing_docs, clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use support::daemon::reserve_port;
use support::gateway::{Gateway, kibibytes, proxy_config};
use support::replicated::Sentinels;
use support::servers::{client, text};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const MINUTES: u32 = 10;
const CALLERS: usize = 100;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[tokio::main]
async fn main() {
    let reserved = [reserve_port(), reserve_port()];
    let (ports, redis) = (reserved.each_ref().map(|(_, port)| *port), Sentinels::start().await);
    for (port, up_for) in ports.into_iter().zip([20_000, 27_000]) {
        tokio::spawn(upstream(port, millis(up_for)));
    }
    let store = redis.url();
    // glibc's caches for each thread fill for many minutes, which would hide a leak.
    let gateway = Gateway::start_with(Some(&config(ports, &store)), |command| {
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1");
    })
    .await;
    let path = gateway.config.clone();
    tokio::spawn(async move {
        loop {
            sleep(millis(1_000)).await;
            let is_broken = fastrand::u8(..10) == 0;
            let text = if is_broken { "[resilience".into() } else { config(ports, &store) };
            std::fs::write(&path, text).unwrap();
        }
    });

    show("at the start", &gateway).await;
    let end = Instant::now() + Duration::from_secs(60) * MINUTES;
    let callers: JoinSet<_> = (0..CALLERS).map(|_| call_until(end, gateway.url.clone())).collect();
    for minute in 1..=MINUTES {
        sleep(Duration::from_secs(60)).await;
        show(&format!("minute {minute}"), &gateway).await;
        if minute == MINUTES / 2 {
            redis.primary.0.signal("STOP");
        }
    }
    let mut all = BTreeMap::<_, u64>::new();
    callers
        .join_all()
        .await
        .into_iter()
        .flatten()
        .for_each(|(end, count)| *all.entry(end).or_default() += count);
    sleep(Duration::from_secs(25)).await;
    show("idle again", &gateway).await;
    println!("{all:#?}");
    assert!(!all.contains_key("unanswered") && !all.contains_key("another's answer"));
}

fn config(ports: [u16; 2], store: &str) -> String {
    let urls = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let tables = format!(
        "extends = 'standard'\ntimeout = '2s'\nattempt_timeout = '500ms'\nretry.max_retries = {}
         endpoints.urls = {urls:?}\ncircuit_breaker.shared = true
         cache = {{ ttl = '1s', stale_if_error = '1m', max_size = '256 KiB', max_entry_size = '4 KiB', ignore_headers = ['x-tenant'] }}
         [resilience.policies.edge]\nbulkhead = {{ max_concurrency = {}, max_queued_actions = 20 }}
         timeout = {{ timeout = '3s', timeout_type = '{}' }}\nload_shedding = {{}}
         [resilience.policies.edge.rate_limiter]\nmax_requests = 3\nwindow = '1s'\nshared = true
         per = 'header:x-tenant'\nmax_keys = 500\nalso.minute.max_requests = 100
         [resilience.store]\nurl = '{store}'",
        fastrand::u8(..4),
        fastrand::u8(40..100),
        fastrand::choice(["optimistic", "pessimistic"]).unwrap(),
    );
    proxy_config(&urls[0], "policy = 'edge'\nupstream_policy = 'p'", &tables)
}

/// Up for a while and gone for 2 s, again and again.
async fn upstream(port: u16, up_for: Duration) {
    let echo = async |request: Request<Incoming>| match fastrand::u8(..100) {
        0 => std::future::pending().await,
        1 => Err("reset"),
        luck => {
            sleep(millis(fastrand::u64(..20))).await;
            let status = if luck < 5 { 503 } else { 200 };
            Ok(Response::builder()
                .status(status)
                .body(Body::from(request.uri().path().to_owned()))
                .unwrap())
        }
    };
    loop {
        let serve = async {
            let (listener, mut connections) =
                (TcpListener::bind(("127.0.0.1", port)).await.unwrap(), JoinSet::new());
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_zero_linger().unwrap();
                let http = hyper::server::conn::http1::Builder::new();
                connections.spawn(
                    http.serve_connection(TokioIo::new(stream), hyper::service::service_fn(echo)),
                );
            }
        };
        let _ = timeout(up_for, serve).await;
        sleep(millis(2_000)).await;
    }
}

async fn call_until(end: Instant, url: String) -> BTreeMap<String, u64> {
    let (client, mut ends) = (client(), BTreeMap::new());
    while Instant::now() < end {
        // Half go to a few paths, whose cached answers are used and invalidated.
        let path = format!("/{}", fastrand::u64(..if fastrand::bool() { 50 } else { u64::MAX }));
        let leaves = fastrand::u8(..20) == 0;
        let method =
            fastrand::choice([http::Method::GET, http::Method::PUT, http::Method::POST]).unwrap();
        let length = if method.is_safe() { 0 } else { fastrand::usize(..2_000) };
        let request = client
            .request(method, format!("{url}{path}"))
            .header("x-tenant", fastrand::u32(..20_000));
        let call = async {
            let response = Response::from(request.body(vec![7; length]).send().await.ok()?);
            Some((response.status(), text(response.into_body()).await))
        };
        let ending = match timeout(millis(if leaves { fastrand::u64(..10) } else { 10_000 }), call)
            .await
        {
            Ok(Some((status, body))) if status == 200 && body != path => "another's answer".into(),
            Ok(Some((status, _))) => status.to_string(),
            Err(_) if leaves => "the caller left".into(),
            Ok(None) | Err(_) => "unanswered".into(),
        };
        *ends.entry(ending).or_default() += 1;
        sleep(millis(fastrand::u64(..60))).await;
    }
    ends
}

async fn show(when: &str, gateway: &Gateway) {
    let process = gateway.process.id().unwrap();
    let metrics = client()
        .get(format!("{}/metrics", gateway.admin))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let sum = |name: &str, label: &str| -> u64 {
        let lines = metrics.lines().filter(|line| line.starts_with(name) && line.contains(label));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let (tasks, alone) = (sum("gateway_tasks", ""), sum("resilience_store_errors_total", ""));
    let [hits, stale] = ["hit", "stale"].map(|result| sum("resilience_cache_calls_total", result));
    let [descriptors, threads] = ["fd", "task"]
        .map(|what| std::fs::read_dir(format!("/proc/{process}/{what}")).unwrap().count());
    println!(
        "{when}: {} KiB, {tasks} tasks, {threads} threads, {descriptors} descriptors; so far \
         {hits} hits, {stale} stale answers, {alone} decisions without the store",
        kibibytes(process, "RssAnon")
    );
}
