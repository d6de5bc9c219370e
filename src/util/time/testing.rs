//! Short ways to write times in unit tests.

use std::time::Duration;

use super::Moment;

pub fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn at(seconds: u64) -> Moment {
    Moment::default() + secs(seconds)
}

/// Counts from well after a default moment, so that one of those lies long ago.
pub fn at_millis(count: u64) -> Moment {
    at(1_000) + millis(count)
}
