//! What is to happen, from a seed. Times are in milliseconds.

use std::fmt;

use fastrand::Rng;
use tower_policy::{Config, PolicyOptions};

use crate::support::templates::table;

pub const CALLS: u64 = 200;

pub struct Scenario {
    /// From when each version of the policy holds, and its tables.
    pub versions: Vec<(u64, String)>,
    pub arrivals: Vec<Arrival>,
}

#[derive(Clone)]
pub struct Arrival {
    pub at: u64,
    pub host: usize,
    pub is_unsafe: bool,
    pub leaves_after: Option<u64>,
    /// How long the caller keeps the response's body.
    pub reads_for: u64,
    /// What its attempts meet, in turn.
    pub fates: [Fate; 4],
}

#[derive(Clone, Copy)]
pub struct Fate {
    pub takes: u64,
    pub end: End,
}

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Status(u16),
    AskToWait,
    Error,
    Panic,
}

pub fn config(tables: &str) -> Config {
    Config::from_toml(&format!("[resilience.policies.p]\n{tables}")).unwrap()
}

pub fn options(tables: &str) -> PolicyOptions {
    config(tables).policy("p").unwrap().clone()
}

/// Each `(a|b)` is a choice.
const TABLES: [&str; 10] = [
    "(|load_shedding = {}|priority = 'critical')",
    "rate_limiter = { max_requests = (1|5|20|130), window = '(100ms|1s|7s)', max_wait = '(0|0|300ms)', per = '(policy|operation)'(||, burst = 3)(|, also.tokens = { max_cost = 30, window = '2s' })(||, follow_server = true) }",
    "timeout = { timeout = '(20ms|300ms|2s|20s)', timeout_type = '(optimistic|optimistic|pessimistic)', include_body = (true|false) }",
    "hedging = { max_attempts = (2|3), delay = '(0|20ms|300ms)'(||, quantile = 0.5) }",
    "bulkhead = { max_concurrency = (1|3|20), max_queued_actions = (0|2|50), per = '(policy|operation)', release = '(head|body_end)', adaptive = (true|false)(|, queue_order = 'adaptive')(|, queue_timeout = '100ms') }",
    "circuit_breaker = { (failure_threshold = 1|failure_threshold = 4|by_cause = true|failure_ratio = 0.4, minimum_throughput = 5), break_duration = '(20ms|300ms|3s)', counts = '(calls|attempts)', per = '(policy|operation)', probes = (1|1|3)(|, max_break_duration = '5s')(||, slow_call_duration = '100ms') }",
    "retry = { max_retries = (0|1|3), base_delay = '(0|20ms|300ms)', max_delay = '(500ms|30s)', use_jitter = (true|false), when_exhausted = '(error|last_outcome)'(||, budget = { ratio = 0.2, minimum = 3 }) }",
    "endpoints = { hosts = ['host0', 'host1'], urls = ['http://a'(|, 'http://b'|, 'http://b', 'http://c')], backups = [(|'http://dr')], balance = '(latency|weighted)', ejection = { failure_threshold = (1|5), break_duration = '(20ms|3s)' }(|, slow_start = '1s') }",
    "attempt_timeout = '(20ms|300ms|2s)'",
    "(||chaos = { fault_rate = 0.2, seed = 1 }|chaos = { latency_rate = 0.3, latency = '300ms', seed = 2 })",
];

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        // Few and round values, so that events often fall on one tick.
        let (gap, fault_rate) =
            (random.choice([2, 20, 100, 600]).unwrap(), random.choice([0.02, 0.3, 0.9]).unwrap());
        let span = |random: &mut Rng| {
            random.choice([0, 0, 1, 5, 5, 20, 20, 100, 300, 2_000, 30_000]).unwrap()
        };
        let fate = |random: &mut Rng| {
            let faults = [
                End::Status(503),
                End::Status(500),
                End::Status(429),
                End::Error,
                End::Error,
                End::AskToWait,
                End::Panic,
            ];
            let end = if random.f64() < fault_rate {
                random.choice(faults).unwrap()
            } else {
                End::Status(200)
            };
            Fate { takes: span(random), end }
        };
        let mut at = 0;
        let arrivals = (0..CALLS).map(|_| {
            at += gap * random.u64(..3) / 2;
            Arrival {
                at,
                host: random.usize(..2),
                is_unsafe: random.u8(..4) == 0,
                leaves_after: (random.u8(..5) == 0).then(|| span(random)),
                reads_for: span(random) % 400,
                fates: [(); 4].map(|()| fate(random)),
            }
        });
        let arrivals: Vec<_> = arrivals.collect();

        let mut tables = TABLES.map(|template| table(random, template));
        let mut times: Vec<_> =
            (0..random.u8(..4)).map(|_| random.u64(1..=at)).chain([0]).collect();
        times.sort();
        let versions = times.into_iter().map(|at| {
            let which = random.usize(..TABLES.len());
            tables[which] = table(random, TABLES[which]);
            (at, tables.join("\n"))
        });
        Self { versions: versions.collect(), arrivals }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.versions.iter().try_for_each(|(at, tables)| writeln!(f, "from {at} ms:\n{tables}"))
    }
}
