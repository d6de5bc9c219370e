//! How timeouts limit the worst case, and what `check` finds in their options.

use std::time::Duration;

use super::{AttemptTimeout, Timeout, TimeoutOptions};
use crate::layers::inspect::{Finding, FindingKind, Inspect, Scenario};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

impl Inspect for Timeout {
    fn worst_case(total: &TimeoutOptions, inner: Duration, _: Scenario<'_>) -> Duration {
        inner.min(total.timeout)
    }
}

impl Inspect for AttemptTimeout {
    fn findings(&attempt: &Duration, policy: &PolicyOptions, found: &mut Vec<Finding>) {
        if let Some(total) = policy.timeout.as_ref().filter(|total| attempt >= total.timeout) {
            let [attempt, total] = [attempt, total.timeout].map(DurationText::print);
            found.push(FindingKind::AttemptTimeoutTooLong.with(format!(
                "the attempt timeout of {attempt} never fires within the timeout of {total}"
            )));
        }
    }

    fn worst_case(limit: &Duration, inner: Duration, _: Scenario<'_>) -> Duration {
        inner.min(*limit)
    }
}
