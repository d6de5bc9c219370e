//! The builder's methods for the timeouts.

use std::time::Duration;

use crate::engine::rules::Builder;
use crate::layers::builder::PolicyBuilder;
use crate::telemetry::{Event, Hook};

const LAYER: &str = "a `TimeoutLayer`";

impl PolicyBuilder {
    /// Limits the time of a whole call.
    pub fn timeout(self, limit: Duration) -> Self {
        self.options(|options| options.timeout.get_or_insert_default().timeout = limit)
    }

    /// Limits the time of one attempt.
    pub fn attempt_timeout(self, limit: Duration) -> Self {
        self.options(|options| options.attempt_timeout = Some(limit))
    }
}

impl<O> Builder<O> {
    /// Runs when a call or an attempt runs out of time.
    pub fn on_timeout(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::Timeout, LAYER, hook)
    }
}
