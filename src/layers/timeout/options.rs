use std::time::Duration;

use crate::options::{self, Check, DurationText, InvalidOption, choices, options};

options! {
    /// The `timeout` table. `timeout = "10s"` is short for it.
    pub struct TimeoutOptions {
        /// The time for the whole call. Default: 30 s.
        #[serde(with = "DurationText")]
        timeout: Duration = Duration::from_secs(30),
        /// What becomes of the running attempt. Default: optimistic.
        timeout_type: TimeoutType = TimeoutType::Optimistic,
        /// Whether the time also covers reading the response's body. Default: false, so that only a
        /// body of known length ends, once it has kept its reader waiting for that long.
        include_body: bool = false,
    }
}

choices! {
    /// What becomes of the attempt that is running when the time is up.
    pub enum TimeoutType {
        /// It is dropped.
        Optimistic,
        /// It finishes in the background and keeps its bulkhead slot. On a multi-thread runtime
        /// attempts are polled on threads of the policy's own, so that the answer is on time even
        /// if an attempt blocks.
        Pessimistic,
    }
}

impl Check for TimeoutOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        options::span("timeout", self.timeout)
    }
}

/// An attempt timeout is a bare duration.
impl Check for Duration {
    fn check(&self) -> Result<(), InvalidOption> {
        options::span("attempt_timeout", *self)
    }

    fn is_table(&self) -> bool {
        false
    }
}
