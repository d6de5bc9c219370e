//! The builder's methods for the breaker.

use crate::engine::rules::{Builder, IntoPredicate};
use crate::telemetry::{Event, Hook};

const LAYER: &str = "a `CircuitBreakerLayer`";

impl<O> Builder<O> {
    /// Has the breaker ignore the faults for which every predicate that fits returns false.
    pub fn break_if<M>(mut self, predicate: impl IntoPredicate<M>) -> Self {
        self.code.break_if.add(predicate);
        self.called("break_if", LAYER)
    }

    /// Runs when a circuit opens.
    pub fn on_break(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::Break, LAYER, hook)
    }

    /// Runs when a circuit admits its first probe after a break.
    pub fn on_half_open(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::HalfOpen, LAYER, hook)
    }

    /// Runs when a circuit closes.
    pub fn on_reset(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::Reset, LAYER, hook)
    }
}
