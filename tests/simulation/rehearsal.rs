//! Rehearsals of a registry. `cargo bench --bench rehearsal` has the presets at every rate.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tower_policy::rehearse::{Rehearsal, Traffic, Trouble};
use tower_policy::{Registry, Resolve};

use crate::support::observe::{Log, Metrics};
use crate::support::{registry, secs};

fn at(rate: impl Into<f64>) -> Traffic {
    Traffic::new(rate, secs(0.08))
}

/// Returns the message of the harm, once a file with the advice has shown none on other arrivals.
fn flagged_and_cured(tables: &str, trouble: Trouble, strategy: &str) -> String {
    let rehearsal = registry(tables).rehearse("p", at(100)).unwrap();
    let harm = rehearsal.harms.iter().find(|harm| harm.trouble == trouble).unwrap();
    let advice = harm.advice.as_ref().unwrap();
    assert!(harm.strategy == strategy && advice.changes.len() <= 2, "{rehearsal}");
    assert!(advice.calls_lost < harm.calls_lost / 10.0, "{rehearsal}");

    let lines: Vec<_> = rehearsal.changes.iter().map(ToString::to_string).collect();
    let mended = format!("{tables}\n[resilience.policies.q]\nextends = 'p'\n{}", lines.join("\n"));
    let mended = registry(&mended).rehearse("q", at(100).seed(1)).unwrap();
    assert!(mended.harms.is_empty() && rehearsal.harms_left.is_empty(), "{mended}");
    harm.message.clone()
}

fn served(rehearsal: &Rehearsal, trouble: Trouble) -> f64 {
    rehearsal.troubles.iter().find(|it| it.trouble == trouble).unwrap().policy.served
}

#[test]
fn a_long_break_turns_a_blip_into_an_outage() {
    let tables = "timeout = '10s'\nretry = {}\ncircuit_breaker.break_duration = '30s'";
    let message = flagged_and_cured(tables, Trouble::Blip, "circuit_breaker");
    assert!(message.starts_with("After a 3 s blip, the circuit stays open for 28 s"), "{message}");
    assert!(message.contains(r#"`circuit_breaker.break_duration = "1s"`"#), "{message}");
}

#[test]
fn short_attempts_with_many_retries_never_recover_from_a_stall() {
    let tables = "timeout = '10s'\nattempt_timeout = '300ms'\nretry.max_retries = 5";
    let message = flagged_and_cured(tables, Trouble::Stall, "attempt_timeout");
    assert!(message.contains("time out until the rehearsal ends"), "{message}");
}

#[test]
fn a_small_bulkhead_refuses_healthy_calls() {
    let message = flagged_and_cured("bulkhead = {}", Trouble::None, "bulkhead");
    // Erlang's loss formula gives 16% for 10 slots and 8.9 calls in flight.
    assert!(message.contains("the bulkhead refuses 16% of the calls"), "{message}");
}

#[test]
fn standard_does_no_harm_and_one_seed_gives_one_result() {
    let standard = |traffic| registry("extends = 'standard'").rehearse("p", traffic).unwrap();
    let [light, usual, again] =
        [at(2).latency(secs(1.5)).p99(secs(1.8)), at(100), at(100)].map(standard);
    assert!(light.harms.is_empty() && usual.harms.is_empty(), "{light}{usual}");
    assert!(usual == again);
}

#[test]
fn standard_is_flagged_for_answers_that_outlast_its_attempts() {
    let slow = Traffic::new(100, secs(12.0)).p99(secs(15.0));
    let rehearsal = registry("extends = 'standard'").rehearse("p", slow).unwrap();
    let harm = &rehearsal.harms[0];
    assert_eq!((harm.trouble, harm.strategy), (Trouble::None, "attempt_timeout"), "{rehearsal}");
}

#[test]
fn a_quota_that_refuses_only_bursts_does_no_harm_on_a_route() {
    let tables = "rate_limiter = { max_requests = 150, window = '1s', also.daily = { max_requests = 60000, window = '1d' } }
        bulkhead = { max_concurrency = 1, per = 'header:x-tenant' }
        [[resilience.routes]]\nmatch = '/'\npolicy = 'p'";
    let rehearsal = registry(tables).rehearse("p", at(100)).unwrap();
    assert!(rehearsal.harms.is_empty() && served(&rehearsal, Trouble::Burst) < 0.95, "{rehearsal}");
    assert_eq!((rehearsal.traffic.is_on_route, rehearsal.preset), (true, "server"));
    let text = rehearsal.to_string();
    assert!(text.contains("`bulkhead` is left out") && text.contains("in 10 minutes"), "{text}");
}

#[test]
fn attempts_that_outlive_a_pessimistic_timeout_are_blamed_for_a_full_bulkhead() {
    let tables = "timeout = { timeout = '1s', timeout_type = 'pessimistic' }\nbulkhead.max_concurrency = 250";
    let rehearsal = registry(tables).rehearse("p", at(100)).unwrap();
    let harm = rehearsal.harms.iter().find(|harm| harm.trouble == Trouble::SomeHang).unwrap();
    assert!(harm.message.contains(r#"`timeout.timeout_type = "optimistic"`"#), "{rehearsal}");
}

struct Noting(Arc<AtomicBool>);

impl Resolve for Noting {
    async fn resolve(&self, _: &str, _: u16) -> io::Result<Vec<SocketAddr>> {
        self.0.store(true, Relaxed);
        Ok(Vec::new())
    }
}

#[tokio::test]
async fn options_from_code_count_and_nothing_of_the_program_is_touched() {
    let tables =
        "endpoints.urls = [{ url = 'https://app:secret@a.example', headers.api-key = 'secret' }]
        endpoints.resolve_every = '5s'";
    let (registry, has_run) = (registry(tables), Arc::new(AtomicBool::new(false)));
    let (hook, resolver) = (has_run.clone(), has_run.clone());
    let define = move |policy: tower_policy::PolicyBuilder| {
        let policy = policy.retry(|retry| retry.max_retries(1)).resolver(Noting(resolver));
        policy.on_retry(move |_| hook.store(true, Relaxed))
    };
    registry.define("p", define).unwrap();

    let (log, metrics) = (Log::of_tracing(), Metrics::record());
    let rehearsal = registry.rehearse("P", at(100)).unwrap();
    assert!(served(&rehearsal, Trouble::BadReplica) == 1.0, "{rehearsal}");
    assert!(!has_run.load(Relaxed) && log.lines().is_empty() && metrics.series().is_empty());
    assert!(!format!("{rehearsal}{rehearsal:?}").contains("secret"));
    assert_eq!(registry.snapshot().policies[0].endpoints.len(), 0);
}

#[test]
fn what_is_absurd_is_refused_with_its_limit() {
    let cases = [
        (at(0), "from 0.01 to 5,000"),
        (at(1e12), "from 0.01 to 5,000"),
        (at(f64::NAN), "from 0.01 to 5,000"),
        (at(1).latency(secs(0.0)), "from 1µs to 2m"),
        (at(1).latency(std::time::Duration::MAX), "from 1µs to 2m"),
        (at(1).p99(secs(0.01)), "from 1 to 1,000 times"),
        (at(1).p99(secs(81.0)), "from 1 to 1,000 times"),
        (at(100).capacity(100), "above the rate of 100"),
        (at(100).capacity(f64::INFINITY), "at most 10,000"),
    ];
    for (traffic, limit) in cases {
        let error = registry("").rehearse("p", traffic).unwrap_err().to_string();
        assert!(error.contains(limit), "{error}");
    }
    let rates = Registry::from_toml("[resilience.policies.rates]").unwrap();
    assert!(rates.rehearse("ratse", at(1)).unwrap_err().to_string().contains("rates"));
}
