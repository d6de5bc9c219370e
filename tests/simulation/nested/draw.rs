//! What is to happen, from a seed. Times are in milliseconds.

use std::fmt;

use fastrand::Rng;

use crate::support::templates::table;

pub const CALLS: u64 = 200;

/// The healthy host takes this long for its head, and for each of two chunks. Together that is
/// under half of the shortest timeout.
pub const HEALTHY_TAKES: u64 = 2;

pub struct Scenario {
    /// The policies `p0` to `p2`, and from when each version of them holds.
    pub versions: Vec<(u64, String)>,
    /// The policy of each level, outermost first. The last calls the dependency. A name may stand
    /// at several levels.
    pub names: Vec<String>,
    pub has_fallback: [bool; 3],
    pub arrivals: Vec<Arrival>,
    /// How slow the dependency is once it is well again, as a share of its timeout.
    pub later_latency: f64,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: u64,
    pub work: Work,
    /// Whether the outer levels see a GET, and only the innermost handler makes the real request.
    pub is_behind_get: bool,
    /// Whether it goes to the host that never does wrong.
    pub is_healthy: bool,
    pub levels: [Level; 3],
    /// The pause before each chunk of a streamed upload, and whether that then fails.
    pub upload: Option<(u64, bool)>,
    /// The pause before each chunk that is read.
    pub read_pause: u64,
    pub leaves_after: Option<u64>,
    /// What its attempts meet, in turn.
    pub fates: [Fate; 4],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Get,
    Put,
    KeyedPost,
    Post,
    Transaction,
    /// An INSERT in a closure, which returns the driver's error in this way.
    Statement(Wrapping),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wrapping {
    None,
    AsSource,
    Transparent,
}

impl Work {
    pub fn is_sql(self) -> bool {
        matches!(self, Self::Transaction | Self::Statement(_))
    }
}

/// The code under one policy, which calls the next.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub way: Way,
    /// Time spent on something else first.
    pub busy_for: u64,
    pub reads_body: bool,
    pub on_error: OnError,
    /// What follows a success of the inner call, in the first two attempts that get so far.
    pub afterwards: Afterwards,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Closure,
    Client,
    Route,
}

#[derive(Clone, Copy, Debug)]
pub enum OnError {
    PassOn(Wrapping),
    Hide,
    Respond,
    Swallow,
}

#[derive(Clone, Copy, Debug)]
pub enum Afterwards {
    Succeed,
    Fail,
    Stall,
}

#[derive(Clone, Copy, Debug)]
pub struct Fate {
    pub takes: u64,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Success,
    Fault,
    AskToWait,
    /// The work is done, and the connection breaks in place of the answer.
    Cut,
    /// In a transaction, a deadlock.
    BodyStalls,
}

/// As in the tables below.
pub const ATTEMPT_TIMEOUTS: [u64; 3] = [20, 300, 2_000];

/// Each `(a|b)` is a choice.
const TABLES: [&str; 10] = [
    "cache = { per = 'policy', ttl = '(0|0|300ms)', stale_if_error = '(0|1m)'(||, stale_while_revalidate = '1s')(||, soft_timeout = '50ms') }",
    "(|load_shedding = {}|priority = 'low')",
    "(||rate_limiter = { max_requests = 20, window = '1s', max_wait = '300ms' }|rate_limiter = { max_requests = 50, window = '1s', max_wait = '300ms', counts = 'attempts', follow_server = true, also.tokens = { max_cost = 400, window = '9s' } })",
    "timeout = { timeout = '(20ms|300ms|2s|20s)', timeout_type = '(optimistic|optimistic|pessimistic)', include_body = (true|false) }",
    "hedging = { max_attempts = (2|3), delay = '(0|20ms|300ms)'(|, applies_to = 'safe') }",
    "bulkhead = { max_concurrency = (3|20|200), max_queued_actions = (0|50), release = '(head|body_end)'(||, adaptive = true) }",
    "circuit_breaker = { failure_threshold = (1|1|4), break_duration = '(20ms|300ms|3s)', counts = '(calls|attempts)', probes = (1|1|3) }",
    "retry = { max_retries = (1|3), base_delay = '(0|20ms|300ms)', when_exhausted = '(error|error|last_outcome)' }",
    "endpoints = { urls = ['http://a'(|, 'http://b')], backups = [(|'http://dr')], hosts = ['healthy', 'unwell', 'a', 'b', 'dr'], ejection = { failure_threshold = (1|5), break_duration = '(20ms|3s)' } }",
    "attempt_timeout = '(20ms|300ms|2s)'",
];

fn span(random: &mut Rng) -> u64 {
    random.choice([0, 0, 1, 5, 5, 19, 20, 100, 290, 300, 1_900, 30_000]).unwrap()
}

/// A span, one time in `times`.
fn seldom(random: &mut Rng, times: u8) -> u64 {
    if random.u8(..times) == 0 { span(random) } else { 0 }
}

impl Scenario {
    pub fn innermost(&self) -> &str {
        &self.names[self.names.len() - 1]
    }

    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let gap = random.choice([2, 20, 100, 600]).unwrap();
        let fault_rate = random.choice([0.05, 0.4, 0.9]).unwrap();
        let mut at = 0;
        let arrivals = (0..CALLS).map(|_| {
            at += gap * random.u64(..3) / 2;
            Arrival::draw(at, fault_rate, random)
        });
        let arrivals = arrivals.collect();
        let depth = random.usize(2..=3);
        let mut levels: Vec<_> = (0..depth).map(|_| TABLES.map(|it| table(random, it))).collect();
        let mut times: Vec<_> =
            (0..random.u8(..4)).map(|_| random.u64(1..=at.max(1))).chain([0]).collect();
        times.sort();
        let versions = times.into_iter().map(|at| {
            let (level, which) = (random.usize(..depth), random.usize(..TABLES.len()));
            levels[level][which] = table(random, TABLES[which]);
            let policy = |(level, tables): (usize, &[String; 10])| {
                format!("[resilience.policies.p{level}]\n{}\n", tables.join("\n"))
            };
            (at, levels.iter().enumerate().map(policy).collect())
        });
        let versions = versions.collect();
        let mut names: Vec<_> = (0..depth).map(|level| format!("p{level}")).collect();
        if random.u8(..3) == 0 {
            let inner = random.usize(1..depth);
            names[random.usize(..inner)] = names[inner].clone();
        }
        Self {
            versions,
            names,
            has_fallback: [(); 3].map(|()| random.u8(..4) == 0),
            arrivals,
            later_latency: random.choice([0.01, 0.5, 0.9]).unwrap(),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.names.join(" > "))?;
        self.versions.iter().try_for_each(|(at, policies)| writeln!(f, "from {at} ms:\n{policies}"))
    }
}

impl Arrival {
    fn draw(at: u64, fault_rate: f64, random: &mut Rng) -> Self {
        use Afterwards::{Fail, Stall, Succeed};
        use OnError::{Hide, PassOn, Respond, Swallow};
        use Work::{Get, KeyedPost, Post, Put, Statement, Transaction};
        let wrapping =
            random.choice([Wrapping::None, Wrapping::AsSource, Wrapping::Transparent]).unwrap();
        let work =
            random.choice([Get, Put, KeyedPost, Post, Transaction, Statement(wrapping)]).unwrap();
        let levels = [(); 3].map(|()| Level {
            way: random.choice([Way::Closure, Way::Client, Way::Route]).unwrap(),
            busy_for: seldom(random, 3),
            reads_body: random.bool(),
            on_error: random
                .choice([PassOn(wrapping), PassOn(wrapping), Hide, Hide, Respond, Respond, Swallow])
                .unwrap(),
            afterwards: random.choice([Succeed, Succeed, Succeed, Succeed, Fail, Stall]).unwrap(),
        });
        let fates = [(); 4].map(|()| {
            let faults =
                [End::Fault, End::Fault, End::AskToWait, End::Cut, End::Cut, End::BodyStalls];
            let end = if random.f64() < fault_rate { random.choice(faults) } else { None };
            Fate { takes: span(random), end: end.unwrap_or(End::Success) }
        });
        Self {
            at,
            work,
            is_behind_get: work.is_sql() || random.bool(),
            is_healthy: work != Transaction && random.u8(..3) == 0,
            levels,
            upload: (work != Get && !work.is_sql() && random.bool())
                .then(|| (seldom(random, 2), random.u8(..8) == 0)),
            read_pause: seldom(random, 3),
            leaves_after: (random.u8(..6) == 0).then(|| span(random)),
            fates,
        }
    }
}
