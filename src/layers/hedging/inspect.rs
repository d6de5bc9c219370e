//! What hedges add to the worst case, and what `check` finds in their options.

use std::time::Duration;

use super::{Hedging, HedgingOptions};
use crate::layers::inspect::{Assumptions, Finding, FindingKind, Inspect, UNBOUNDED};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

impl Inspect for Hedging {
    fn findings(options: &PolicyOptions) -> impl IntoIterator<Item = Option<Finding>> {
        [FindingKind::HedgeNeverFires.with(hedge(options))]
    }

    fn most_attempts(hedging: &HedgingOptions, _: &PolicyOptions) -> u64 {
        hedging.max_attempts.into()
    }

    fn worst_case(
        hedging: &HedgingOptions,
        _: &PolicyOptions,
        inner: Duration,
        assumed: Assumptions,
    ) -> Duration {
        // A fault starts the next hedge, unless it asks for a wait. A learned delay may be any.
        let is_fixed = hedging.quantile.is_none() && assumed.retry_after.is_zero();
        let delay = if is_fixed { hedging.delay } else { UNBOUNDED };
        let between_starts = delay.min(inner.saturating_add(assumed.retry_after));
        between_starts.saturating_mul(hedging.max_attempts - 1).saturating_add(inner)
    }
}

fn hedge(options: &PolicyOptions) -> Option<String> {
    let hedging = options.hedging.as_ref()?;
    let inside: Vec<_> =
        options.order().into_iter().skip_while(|key| *key != "hedging").skip(1).collect();
    let longest = options.total_timeout().min(options.time_in(&inside, Assumptions::default()));
    let why = if hedging.max_attempts == 1 {
        "`max_attempts` counts the first attempt, and is 1".into()
    } else if options.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.max_concurrency == 1) {
        "the bulkhead has one slot".into()
    } else if hedging.quantile.is_none() && hedging.delay >= longest {
        format!(
            "its delay is {}, and an attempt times out after {}",
            DurationText::print(hedging.delay),
            DurationText::print(longest)
        )
    } else {
        return None;
    };
    Some(format!("a hedge never fires beside a slow attempt: {why}"))
}
