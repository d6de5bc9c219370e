//! What load shedding tells the snapshot.

use serde::Serialize;

use super::{LoadShedding, gauge};
use crate::engine::rules::Rules;
use crate::layers::inspect::{Inspect, PolicyStatus};
use crate::util::time::Calendar;

/// Load shedding in a [`Snapshot`](crate::status::Snapshot).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SheddingStatus {
    /// How far the runtime is behind, in milliseconds. It is measured only while calls come.
    pub lag_ms: Option<f64>,
    /// Whether the lag has lasted, so that calls are shed.
    pub is_overloaded: bool,
}

impl Inspect for LoadShedding {
    fn observe(&self, _: &Rules, calendar: Calendar, status: &mut PolicyStatus) {
        let (lag, is_overloaded) = gauge::read(self.options.max_lag, calendar.now);
        let lag_ms = lag.map(|lag| lag.as_secs_f64() * 1e3);
        status.load_shedding = Some(SheddingStatus { lag_ms, is_overloaded });
    }
}
