//! Reloads, status, control, the check of a configuration, and fleets.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

mod admin;
mod check;
#[cfg(feature = "cli")]
mod command;
mod control;
mod dashboard;
#[cfg(feature = "redis-tls")]
mod fleet;
mod health;
mod metrics;
// It needs Chromium, so it asks for a feature that a plain `cargo test` does not have.
#[cfg(feature = "cli")]
mod page;
mod prometheus;
#[cfg(feature = "cli")]
mod rehearse;
mod reload;
mod watch;

mod prelude {
    pub use tower_policy::{CircuitState, Config, ControlError, Registry};

    pub use crate::support::dependency::Act::{self, Fail, Hang, Succeed};
    pub use crate::support::dependency::{Dependency, FAIL, OK};
    pub use crate::support::{BREAKER, abandon, begin, code, eventually, registry, retries, secs};

    pub const BROKEN: &str = "CIRCUIT_BROKEN";

    pub fn text(tables: &str) -> String {
        format!("[resilience.policies.p]\n{tables}")
    }

    pub fn config(tables: &str) -> Config {
        Config::from_toml(&text(tables)).unwrap()
    }
}
