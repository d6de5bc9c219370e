//! How timeouts limit the worst case, and what `check` finds in their options.

use std::time::Duration;

use super::{AttemptTimeout, Timeout, TimeoutOptions};
use crate::layers::inspect::{Assumptions, Finding, FindingKind, Inspect};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

impl Inspect for Timeout {
    fn worst_case(
        total: &TimeoutOptions,
        _: &PolicyOptions,
        inner: Duration,
        _: Assumptions,
    ) -> Duration {
        inner.min(total.timeout)
    }
}

impl Inspect for AttemptTimeout {
    fn findings(options: &PolicyOptions) -> impl IntoIterator<Item = Option<Finding>> {
        [FindingKind::AttemptTimeoutTooLong.with(attempt_timeout(options))]
    }

    fn worst_case(
        limit: &Duration,
        _: &PolicyOptions,
        inner: Duration,
        _: Assumptions,
    ) -> Duration {
        inner.min(*limit)
    }
}

fn attempt_timeout(options: &PolicyOptions) -> Option<String> {
    let (attempt, total) = (options.attempt_timeout?, options.timeout.as_ref()?.timeout);
    (attempt >= total).then(|| {
        format!(
            "the attempt timeout of {} never fires within the timeout of {}",
            DurationText::print(attempt),
            DurationText::print(total)
        )
    })
}
