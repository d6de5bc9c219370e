//! What a rehearsal takes for granted, and what it is too short to show.

use super::troubles::RECOVERY;
use super::{Conditions, TroubleReport, words};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

/// What holds for every policy.
pub fn general(conditions: &Conditions) -> Vec<String> {
    let dependency = if conditions.is_on_route { "The handler" } else { "The dependency" };
    vec![
        "Calls arrive at random, at one process. All are GETs of one operation, and safe to retry.".into(),
        format!("{dependency} queues what is over its capacity, and finishes work whose caller has left."),
        "\"Served\" and p99 are of the trouble and the minute after it. Load is attempts for each call, in the trouble.".into(),
        "Not simulated: CPU and so `load_shedding`, bodies, and rules in code, such as predicates and fallbacks.".into(),
    ]
}

/// Tells of calls that would fail without being a harm of the rehearsal.
pub fn unseen(
    options: &PolicyOptions,
    troubles: &[TroubleReport],
    conditions: &Conditions,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(calm) = troubles.first().filter(|calm| calm.timeout.served < 0.98) {
        let share = words::share(1.0 - calm.timeout.served);
        notes.push(format!("`timeout` is meant to end {share} of ordinary calls. The bare timeout does too, so that is no harm."));
    }
    let Some(limiter) = options.rate_limiter.as_ref().filter(|it| !it.dry_run) else {
        return notes;
    };
    let others =
        limiter.also.values().filter_map(|it| Some((it.max_requests.or(it.max_cost)?, it.window)));
    for (limit, window) in others.chain([(limiter.max_requests, limiter.window)]) {
        let lasts = f64::from(limit) / conditions.rate;
        if (RECOVERY..window.as_secs_f64()).contains(&lasts) {
            let (minutes, window) = (words::count(lasts / 60.0), DurationText::print(window));
            notes.push(format!("The rate does not last: it would use up the quota for {window} in {minutes} minutes."));
        }
    }
    notes
}
