//! What the bulkhead tells `check` and the snapshot.

use std::time::Duration;

use serde::Serialize;

use super::{Bulkhead, BulkheadOptions};
use crate::engine::rules::Rules;
use crate::layers::inspect::{Inspect, PolicyStatus, Scenario, UNBOUNDED};
use crate::util::time::Calendar;

/// A bulkhead in a [`Snapshot`](crate::status::Snapshot), with all its keys together.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BulkheadStatus {
    /// The calls that hold a slot.
    pub running: u64,
    /// The calls that wait for one.
    pub queued: u64,
}

impl Inspect for Bulkhead {
    fn worst_case(bulkhead: &BulkheadOptions, inner: Duration, _: Scenario<'_>) -> Duration {
        if bulkhead.adaptive || bulkhead.max_queued_actions > 0 {
            inner.saturating_add(bulkhead.queue_timeout.unwrap_or(UNBOUNDED))
        } else {
            inner
        }
    }

    fn observe(&self, _: &Rules, _: Calendar, status: &mut PolicyStatus) {
        let total = status.bulkhead.insert(BulkheadStatus { running: 0, queued: 0 });
        self.shared.slots_by_key.for_each(|slots| {
            total.running += u64::from(slots.running());
            total.queued += slots.queued() as u64;
        });
    }
}
