//! What hedges add to the worst case, and what `check` finds in their options.

use std::time::Duration;

use super::{Hedging, HedgingOptions};
use crate::layers::inspect::{Finding, FindingKind, Inspect, Scenario, UNBOUNDED};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

impl Inspect for Hedging {
    fn findings(hedging: &HedgingOptions, policy: &PolicyOptions, found: &mut Vec<Finding>) {
        let inside: Vec<_> =
            policy.order().into_iter().skip_while(|key| *key != "hedging").skip(1).collect();
        let no_waits = Scenario {
            policy,
            retry_after: Duration::ZERO,
            round_trip: Duration::ZERO,
            attempts: 0,
        };
        let longest = policy.total_timeout().min(policy.time_in(&inside, no_waits));
        let why = if hedging.max_attempts == 1 {
            "`max_attempts` counts the first attempt, and is 1".into()
        } else if policy.bulkhead.as_ref().is_some_and(|bulkhead| bulkhead.max_concurrency == 1) {
            "the bulkhead has one slot".into()
        } else if hedging.quantile.is_none() && hedging.delay >= longest {
            let [delay, longest] = [hedging.delay, longest].map(DurationText::print);
            format!("its delay is {delay}, and an attempt times out after {longest}")
        } else {
            return;
        };
        let message = format!("a hedge never fires beside a slow attempt: {why}");
        found.push(FindingKind::HedgeNeverFires.with(message));
    }

    fn most_attempts(hedging: &HedgingOptions, _: &PolicyOptions) -> u64 {
        hedging.max_attempts.into()
    }

    fn worst_case(hedging: &HedgingOptions, inner: Duration, case: Scenario<'_>) -> Duration {
        // A fault starts the next hedge, unless it asks for a wait. A learned delay may be any.
        let is_fixed = hedging.quantile.is_none() && case.retry_after.is_zero();
        let delay = if is_fixed { hedging.delay } else { UNBOUNDED };
        let between_starts = delay.min(inner.saturating_add(case.retry_after));
        between_starts.saturating_mul(hedging.max_attempts - 1).saturating_add(inner)
    }
}
