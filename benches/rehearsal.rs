//! How true and how costly a rehearsal is. Linux.
//!
//! An argument picks one part: `cost`, `presets` or `gateway`.

#![allow(missing_docs, clippy::unwrap_used, clippy::panic, reason = "a benchmark")]
#![allow(clippy::disallowed_methods, reason = "it measures real time")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use support::gateway::{Gateway, kibibytes, proxy_config};
use support::{registry, servers};
use tower_policy::rehearse::simulator::{End, Running, Scene};
use tower_policy::rehearse::{Rehearsal, Traffic, Trouble};

const POLICIES: [(&str, &str); 4] = [
    ("`standard`", "extends = 'standard'"),
    ("retries and a 30 s break", "timeout = '10s'\nretry = {}\ncircuit_breaker = {}"),
    ("attempts of 300 ms", "attempt_timeout = '300ms'\nretry.max_retries = 5"),
    ("`bulkhead = {}`", "bulkhead = {}"),
];

fn main() {
    let part = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let wants = |name: &str| part.as_deref().is_none_or(|part| part == name);
    if wants("cost") {
        cost();
    }
    if wants("presets") {
        presets();
    }
    if wants("gateway") {
        beside_the_gateway();
    }
}

fn rehearse(tables: &str, traffic: Traffic) -> Rehearsal {
    registry(tables).rehearse("p", traffic).unwrap()
}

fn at(rate: u32) -> Traffic {
    Traffic::new(rate, Duration::from_millis(80))
}

/// The memory is the most that the process has had so far.
fn cost() {
    let [standard, ..] = POLICIES;
    let storm = (
        "attempts of 300 ms within 30 s",
        "timeout = '30s'\nattempt_timeout = '300ms'\nretry.max_retries = 5",
    );
    let cases = POLICIES.into_iter().chain([storm]).map(|policy| (policy, 100));
    let cases = cases.chain([(standard, 1_000)]);
    for ((name, tables), rate) in cases {
        let began = Instant::now();
        let harms = rehearse(tables, at(rate)).harms.len();
        let (took, memory) = (began.elapsed(), kibibytes(std::process::id(), "VmHWM") >> 10);
        println!("{name} at {rate} a second: {harms} harms, {took:.1?}, {memory} MiB");
    }
}

fn presets() {
    for rate in [1, 2, 5, 10, 20, 50, 100, 200, 500, 2_000] {
        for preset in ["standard", "server"] {
            let seeds = if rate <= 100 { 0..3 } else { 0..1 };
            let tables = format!("extends = '{preset}'");
            let harms: Vec<_> =
                seeds.flat_map(|seed| rehearse(&tables, at(rate).seed(seed)).harms).collect();
            println!("{preset} at {rate} a second: {} harms", harms.len());
            harms.iter().for_each(|harm| println!("  {}", harm.message));
        }
    }
}

/// Plays the same scenes on the real clock and over loopback, with other arrivals.
#[tokio::main]
async fn beside_the_gateway() {
    println!("| Policy | Trouble | Rehearsed | Gateway |\n|---|---|---|---|");
    for (name, tables) in &POLICIES[..3] {
        let rehearsal = rehearse(tables, at(50));
        let is_played = |it| matches!(it, Trouble::Blip | Trouble::Stall | Trouble::Overload);
        let rows =
            rehearsal.troubles.iter().filter(|row| is_played(row.trouble)).map(async |row| {
                let real = served(tables, &Scene::new(row.trouble, &rehearsal.traffic, 1)).await;
                let (rehearsed, real) = (row.policy.served * 100.0, real * 100.0);
                format!("| {name} | {:?} | {rehearsed:.1}% | {real:.1}% |", row.trouble)
            });
        println!("{}", futures_util::future::join_all(rows).await.join("\n"));
    }
}

async fn served(tables: &str, scene: &Scene) -> f64 {
    const SEED: u64 = 1;

    let running = Running::start(scene.dependency.clone(), SEED);
    let dependency = running.clone();
    let upstream =
        axum::Router::new().fallback(move |uri: http::Uri| dependency.clone().answer(&uri));
    let config = proxy_config(&servers::serve(upstream).await, "upstream_policy = 'p'", tables);
    let gateway = Gateway::start(Some(&config)).await;
    let (client, url) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), format!("{}/call", gateway.url));
    let call = || {
        let sent = client.get(&url).send();
        async { sent.await.map_or(End::Failed, |answer| End::of_status(answer.status())) }
    };
    scene.play(&running, SEED, call).await.served(scene.window())
}
