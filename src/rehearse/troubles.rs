//! The troubles of a rehearsal, each as a scene for the simulator.

use std::ops::Range;

use fastrand::Rng;
use serde::Serialize;
use tokio::task::JoinSet;

use super::Conditions;
use super::simulator::{self, Ailment, Dependency, End, FOR_EVER, Running, Shape, Trial};

/// How long calls are still counted after a trouble has ended, in seconds.
pub const RECOVERY: f64 = 60.0;

/// How many standard deviations the 99th percentile of a normal distribution is from its mean.
const Z_99: f64 = 2.326;

/// With fewer workers, calls would queue on an ordinary day and take longer than the user has said.
const FEWEST_WORKERS: f64 = 16.0;

/// What goes wrong in one part of a rehearsal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trouble {
    /// Nothing does.
    None,
    /// Every attempt gets a 503 for 3 s.
    Blip,
    /// Every attempt gets a 503 for a minute.
    Outage,
    /// No answer leaves for 5 s, and the work queues up.
    Stall,
    /// Three attempts in ten get a 503, for 30 s.
    SomeFail,
    /// One attempt in ten is never answered, for 30 s.
    SomeHang,
    /// Answers take five times as long for 30 s, at the usual capacity.
    Slower,
    /// Five times the usual calls come for 2 s.
    Burst,
    /// Twice as many calls come as the dependency can serve, for a minute.
    Overload,
    /// Every attempt gets a 429 for 10 s, which asks for a wait until then.
    Throttled,
    /// The endpoint with the most weight answers 500 for 30 s.
    BadReplica,
}

/// The words for a trouble.
pub struct Words {
    pub title: &'static str,
    /// How a sentence about it begins.
    pub opening: &'static str,
    pub description: &'static str,
}

impl Trouble {
    pub(super) const ALL: [Self; 11] = [
        Self::None,
        Self::Blip,
        Self::Outage,
        Self::Stall,
        Self::SomeFail,
        Self::SomeHang,
        Self::Slower,
        Self::Burst,
        Self::Overload,
        Self::Throttled,
        Self::BadReplica,
    ];

    pub(super) fn words(self) -> Words {
        let (title, opening, description) = match self {
            Self::None => ("none", "With no trouble at all", "An ordinary minute."),
            Self::Blip => ("a 3 s blip", "After a 3 s blip", "Every attempt gets a 503 for 3 s."),
            Self::Outage => {
                ("a 60 s outage", "After a 60 s outage", "Every attempt gets a 503 for a minute.")
            }
            Self::Stall => (
                "a 5 s stall",
                "After a 5 s stall",
                "No answer leaves for 5 s, and the work queues up.",
            ),
            Self::SomeFail => (
                "30% fail",
                "When 30% of attempts fail",
                "Three attempts in ten get a 503, for 30 s.",
            ),
            Self::SomeHang => (
                "10% hang",
                "When 10% of attempts hang",
                "One attempt in ten is never answered, for 30 s.",
            ),
            Self::Slower => (
                "5 times slower",
                "When answers are 5 times slower",
                "Answers take five times as long for 30 s, at the usual capacity.",
            ),
            Self::Burst => {
                ("a 2 s burst", "In a 2 s burst", "Five times the usual calls come for 2 s.")
            }
            Self::Overload => (
                "a 60 s overload",
                "In a 60 s overload",
                "Twice as many calls come as the dependency can serve, for a minute.",
            ),
            Self::Throttled => (
                "429s for 10 s",
                "After 10 s of 429s",
                "Every attempt gets a 429 for 10 s, which asks for a wait until then.",
            ),
            Self::BadReplica => (
                "a bad replica",
                "With one bad replica",
                "The endpoint with the most weight answers 500 for 30 s.",
            ),
        };
        Words { title, opening, description }
    }
}

/// One trouble at the size of the user's traffic.
pub struct Scene {
    pub(super) trouble: Trouble,
    /// The dependency, with its trouble.
    pub dependency: Dependency,
    /// Calls a second, outside the trouble and during it.
    rates: [f64; 2],
}

impl Scene {
    /// `replicas` are those that a call goes to at random if its policy has no endpoints.
    pub fn new(trouble: Trouble, conditions: &Conditions, replicas: usize) -> Self {
        use simulator::Trouble as Model;

        let Conditions { rate, capacity, .. } = *conditions;
        let (model, seconds, troubled_rate) = match trouble {
            Trouble::None => (Model::None, 0.0, rate),
            Trouble::Blip => (Model::Flaps(FOR_EVER, FOR_EVER), 3.0, rate),
            Trouble::Outage => (Model::Flaps(FOR_EVER, FOR_EVER), 60.0, rate),
            Trouble::Stall => (Model::Pauses(5.0, FOR_EVER), 5.0, rate),
            Trouble::SomeFail => (Model::Fails(0.3), 30.0, rate),
            Trouble::SomeHang => (Model::Hangs(0.1), 30.0, rate),
            Trouble::Slower => (Model::Delays(5.0), 30.0, rate),
            Trouble::Burst => (Model::None, 2.0, 5.0 * rate),
            Trouble::Overload => (Model::None, 60.0, 2.0 * capacity),
            Trouble::Throttled => (Model::Throttles, 10.0, rate),
            Trouble::BadReplica => (Model::Replica(replicas, Ailment::Fails), 30.0, rate),
        };
        // The policy first sees some ordinary calls, from which hedging and the adaptive limit learn.
        let start = (100.0 / rate).clamp(10.0, 60.0).round();
        let mut dependency = healthy(conditions);
        (dependency.trouble, dependency.during) = (model, start..start + seconds);

        Self { trouble, dependency, rates: [rate, troubled_rate] }
    }

    /// The time in which calls count: the trouble, and the recovery after it.
    pub fn window(&self) -> Range<f64> {
        self.dependency.during.start..self.dependency.during.end + RECOVERY
    }

    /// Whether more calls come during the trouble than usually do.
    pub fn has_more_calls(&self) -> bool {
        self.rates[1] > self.rates[0]
    }

    pub(super) fn troubled_rate(&self) -> f64 {
        self.rates[1]
    }

    /// Makes the scene's calls, and waits for all of them to end.
    pub async fn play<F: Future<Output = End> + Send + 'static>(
        &self,
        running: &Running,
        seed: u64,
        call: impl Fn() -> F,
    ) -> Trial {
        let arrivals = simulator::arrivals(self.rates, self.dependency.during.clone(), 1, seed);
        let mut callers = JoinSet::new();
        for (due, client) in arrivals.take_while(|(due, _)| *due < self.window().end) {
            if running.now() < due {
                running.at(due).await;
                while callers.try_join_next().is_some() {}
            }
            callers.spawn(running.record(client, "/", call()));
        }
        callers.join_all().await;
        running.finish()
    }
}

/// A dependency with log-normal latency, and with the workers that its capacity takes.
fn healthy(conditions: &Conditions) -> Dependency {
    let median = conditions.latency.as_secs_f64();
    let sigma = (conditions.p99.as_secs_f64() / median).ln() / Z_99;
    let mut dependency = Dependency {
        mean: median * (sigma * sigma / 2.0).exp(),
        shape: Shape::LogNormal(sigma),
        workers: 0,
        occupancy: 1.0,
        hits: 0.0,
        trouble: simulator::Trouble::None,
        during: 0.0..0.0,
    };
    // The model cuts off the far tail, which lowers the mean.
    let mut random = Rng::with_seed(0);
    let mean = (0..10_000).map(|_| dependency.work(&mut random)).sum::<f64>() / 1e4;
    let busy = conditions.capacity * mean;
    let workers = busy.ceil().max(FEWEST_WORKERS);
    (dependency.workers, dependency.occupancy) = (workers as usize, workers / busy);
    dependency
}
