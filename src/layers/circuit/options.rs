use std::time::Duration;

use crate::engine::keyed::DEFAULT_MAX_KEYS;
use crate::options::{self, Check, Counts, DurationText, InvalidOption, Per, options};

options! {
    /// The `circuit_breaker` table.
    pub struct CircuitBreakerOptions {
        /// How many faults with no success between them open the circuit. Default: 5.
        failure_threshold: u32 = 5,
        /// How long it stays open before a probe may go through. Default: 30 s.
        #[serde(with = "DurationText")]
        break_duration: Duration = Duration::from_secs(30),
        /// What is admitted and counted. Default: calls.
        counts: Counts = Counts::Calls,
        /// Whether each cause, such as an error code or a status, has a streak of its own.
        /// Default: false.
        by_cause: bool = false,
        /// Opens at this share of faults among recent results, in place of the threshold.
        /// Default: none.
        failure_ratio: Option<f64> = None,
        /// How far back `failure_ratio` looks. Default: 30 s.
        #[serde(with = "DurationText")]
        sampling_duration: Duration = Duration::from_secs(30),
        /// How many results it needs in that time. Default: 20.
        minimum_throughput: u32 = 20,
        /// Beside `failure_ratio`, for traffic that is too thin for it: `failure_threshold` faults
        /// with no success between them open the circuit too, once they span this long.
        /// Default: none.
        #[serde(with = "DurationText")]
        streak_duration: Option<Duration> = None,
        /// A success whose attempt took this long counts as a fault. Default: none.
        #[serde(with = "DurationText")]
        slow_call_duration: Option<Duration> = None,
        /// How many probes go through after a break. All must succeed. Default: 1.
        probes: u32 = 1,
        /// The break doubles with each failed probe, up to this. Default: it does not grow.
        #[serde(with = "DurationText")]
        max_break_duration: Option<Duration> = None,
        /// Who shares a circuit. Default: each operation has its own.
        per: Per = Per::Operation,
        /// How many circuits are kept. Default: 100,000.
        max_keys: u32 = DEFAULT_MAX_KEYS,
        /// Whether all nodes that use the same store open, probe and close as one. Default: false.
        shared: bool = false,
        /// How many nodes must have opened by themselves before the others do. Default: 1.
        quorum: u32 = 1,
    }
}

impl Check for CircuitBreakerOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        options::at_least_one("failure_threshold", self.failure_threshold)?;
        options::span("break_duration", self.break_duration)?;
        if let Some(ratio) = self.failure_ratio {
            let cure = "must be more than 0 and at most 1";
            options::require(ratio > 0.0 && ratio <= 1.0, "failure_ratio", ratio, cure)?;
            let cure = "counts streaks, which `failure_ratio` replaces; keep one of the two";
            options::require(!self.by_cause, "by_cause", true, cure)?;
        }
        options::span("sampling_duration", self.sampling_duration)?;
        options::at_least_one("minimum_throughput", self.minimum_throughput)?;
        options::span("streak_duration", self.streak_duration)?;
        options::span("slow_call_duration", self.slow_call_duration)?;
        options::within("probes", self.probes, 1..=100)?;
        if let Some(longest) = self.max_break_duration {
            let cure = format_args!("must be at least `break_duration`, {:?}", self.break_duration);
            options::require(longest >= self.break_duration, "max_break_duration", longest, cure)?;
            options::span("max_break_duration", longest)?;
        }
        options::within("quorum", self.quorum, 1..=1_000)?;
        let cure = "needs `shared = true`";
        options::require(self.shared || self.quorum == 1, "quorum", self.quorum, cure)?;
        options::at_least_one("max_keys", self.max_keys)
    }
}
