use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use crate::errors::{FaultView, Origin};

/// What a hook is told.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub(super) origin: &'a Origin,
    pub(super) fault: Option<FaultView<'a>>,
    pub(super) attempt: Option<u32>,
    pub(super) duration: Option<Duration>,
}

impl<'a> Event<'a> {
    /// The policy's name.
    pub fn policy(&self) -> &'a str {
        self.origin.policy()
    }

    /// The operation, if the call or circuit has one.
    pub fn operation(&self) -> Option<&'a str> {
        self.origin.operation()
    }

    /// The fault behind a retry, a break, a timeout or a fallback. A rejection has none.
    pub fn fault(&self) -> Option<FaultView<'a>> {
        self.fault
    }

    /// For a retry, its number, from 1.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt
    }

    /// The wait before a retry, the length of a break, or the limit of a timeout.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }
}

/// The moments that a hook can be attached to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    Retry,
    Break,
    HalfOpen,
    Reset,
    Timeout,
    Fallback,
}

impl Hook {
    /// The builder's method that attaches one.
    pub fn method(self) -> &'static str {
        match self {
            Self::Retry => "on_retry",
            Self::Break => "on_break",
            Self::HalfOpen => "on_half_open",
            Self::Reset => "on_reset",
            Self::Timeout => "on_timeout",
            Self::Fallback => "on_fallback",
        }
    }
}

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Hooks(Vec<(Hook, Listener)>);

impl Hooks {
    pub fn add(&mut self, hook: Hook, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) {
        self.0.push((hook, Arc::new(listener)));
    }

    pub(super) fn run(&self, hook: Hook, event: &Event<'_>) {
        for (_, listener) in self.0.iter().filter(|(wanted, _)| *wanted == hook) {
            if catch_unwind(AssertUnwindSafe(|| listener(event))).is_err() {
                tracing::error!(policy = event.policy(), ?hook, "a hook panicked");
            }
        }
    }
}
