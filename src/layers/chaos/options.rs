use std::time::Duration;

use crate::options::{self, Check, DurationText, InvalidOption, options};

options! {
    /// The `chaos` table.
    pub struct ChaosOptions {
        /// The share of attempts that fail without reaching the dependency. Default: 0.
        fault_rate: f64 = 0.0,
        /// The share of attempts that are delayed first. Default: 0.
        latency_rate: f64 = 0.0,
        /// How long they are delayed. Default: 1 s.
        #[serde(with = "DurationText")]
        latency: Duration = Duration::from_secs(1),
        /// Makes the draws repeatable. Default: none.
        seed: Option<u64> = None,
    }
}

impl Check for ChaosOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        options::within("fault_rate", self.fault_rate, 0.0..=1.0)?;
        options::within("latency_rate", self.latency_rate, 0.0..=1.0)?;
        let has_effect = self.latency_rate == 0.0 || !self.latency.is_zero();
        let cure = "must be more than zero where `latency_rate` is";
        options::require(has_effect, "latency", self.latency, cure)?;
        options::wait("latency", self.latency)
    }
}
