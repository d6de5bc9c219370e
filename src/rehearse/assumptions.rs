//! What a rehearsal takes for granted, and what it is too short to show.

use super::troubles::RECOVERY;
use super::{Conditions, TroubleReport, words};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;

/// What holds for every policy.
pub fn general(conditions: &Conditions) -> Vec<String> {
    let dependency = if conditions.is_on_route { "The handler" } else { "The dependency" };
    let mut all = vec![
        "Calls arrive at random, at one process. All are GETs of one operation, and safe to retry.".into(),
        format!("{dependency} queues what is over its capacity, and finishes work whose caller has left."),
        "\"Served\" and p99 are of the trouble and the minute after it. Load is attempts for each call, in the trouble.".into(),
        "Not simulated: CPU and so `load_shedding`, bodies, and rules in code, such as predicates and fallbacks.".into(),
    ];
    if let runs @ 2.. = super::contender::repeats(conditions) {
        all.push(format!(
            "Each trouble ran {runs} times, and counts of calls are the average of a run."
        ));
    }
    all
}

/// Tells of calls that would fail, though that is no harm as a rehearsal counts it.
pub fn warnings(
    options: &PolicyOptions,
    troubles: &[TroubleReport],
    conditions: &Conditions,
) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(calm) = troubles.first().filter(|calm| calm.timeout.served < 0.98) {
        let share = words::share(1.0 - calm.timeout.served);
        notes.push(format!("The timeout ends {share} of ordinary calls. That is not counted as harm, since the bare timeout does the same."));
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
            notes.push(format!("At this rate, the quota for {window} is used up in {minutes} minutes. A rehearsal is too short to show that."));
        }
    }
    notes
}
