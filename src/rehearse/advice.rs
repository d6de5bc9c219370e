//! Finds the strategy behind each harm by turning strategies off, and its cure by running candidates.

use super::candidates::{self, Candidate};
use super::contender::Contender;
use super::judge::{Judge, Score};
use super::simulator::{End, in_parallel};
use super::{Advice, Conditions, Harm, RehearsalError};
use crate::layers::TimeoutType;
use crate::layers::table::PolicyOptions;

/// A candidate must leave a harm this far below its limit, so that it also holds for other arrivals.
const MARGIN: f64 = 0.2;

/// A strategy whose absence lessens a harm by less than this share of it is not its cause.
const LEAST_GAIN: f64 = 0.1;

/// A harm that the search is working on.
struct Case<'a> {
    judge: &'a Judge<'a>,
    score: &'a Score,
    strategy: &'static str,
    /// The severity with that strategy turned off.
    without: f64,
}

impl Case<'_> {
    fn is_helped_by(&self, severity: f64) -> bool {
        severity <= 1.0 || severity < self.score.severity() * (1.0 - LEAST_GAIN)
    }

    /// Returns whether little of this strategy's part in the harm is left. Another may have a part too.
    fn is_cured_by(&self, score: &Score) -> bool {
        let enough = (1.0 - MARGIN).max(self.without + MARGIN);
        score.severity() <= enough && self.is_helped_by(score.severity())
    }
}

/// Explains each of the scores that is a harm. There is a score for each judge.
pub fn harms(
    policy: &Contender,
    judges: &[Judge<'_>],
    scores: &[Score],
    conditions: &Conditions,
) -> Result<Vec<Harm>, RehearsalError> {
    let harmed: Vec<_> = judges.iter().zip(scores).filter(|(_, score)| score.is_harm()).collect();
    let cases = in_parallel(&harmed, |(judge, score)| blame(policy, judge, score));
    let cases = cases.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mut harms = Vec::new();
    for strategy in policy.options.order() {
        // Harms that stay without the strategy may need a cure of another kind.
        let own = cases.iter().filter(|case| case.strategy == strategy);
        for group in <[Vec<_>; 2]>::from(own.partition(|case| case.is_helped_by(case.without))) {
            if !group.is_empty() {
                harms.extend(cure(
                    policy,
                    group,
                    candidates::of(strategy, &policy.options, conditions),
                )?);
            }
        }
    }
    harms.sort_by_key(|harm| harm.trouble as u8);
    Ok(harms)
}

/// Finds the strategy without which the harm is least.
fn blame<'a>(
    policy: &Contender,
    judge: &'a Judge<'a>,
    score: &'a Score,
) -> Result<Case<'a>, RehearsalError> {
    let strategies = suspects(&policy.options, score);
    let strategy = strategies.first().copied().unwrap_or("timeout");
    let mut best = Case { judge, score, strategy, without: score.severity() };
    for strategy in strategies {
        let Some(changed) = policy.with(&candidates::off(strategy)) else { continue };
        let without = judge.score(&changed)?.severity();
        if without <= 1.0 || without < best.without * (1.0 - LEAST_GAIN) {
            best = Case { strategy, without, ..best };
        }
        if without <= 1.0 {
            break;
        }
    }
    Ok(best)
}

/// Returns the strategies that may be the cause. Of two that share the blame, the first gets it.
fn suspects(options: &PolicyOptions, score: &Score) -> Vec<&'static str> {
    // An attempt that goes on after its timeout keeps its slot.
    let is_pessimistic =
        options.timeout.as_ref().is_some_and(|it| it.timeout_type == TimeoutType::Pessimistic);
    let likeliest: &[&str] = match score.usual_end {
        _ if !score.loses_calls() => &["retry"],
        End::CircuitBroken => &["circuit_breaker"],
        End::BulkheadRejected => &["timeout", "bulkhead"],
        End::RateLimited => &["rate_limiter"],
        End::TimedOut => &["attempt_timeout"],
        End::Failed | End::Served => &["chaos", "endpoints", "retry"],
    };
    let mut strategies = options.order();
    // What the bare timeout has too is not the cause.
    let in_bare = if options.timeout.is_some() { "timeout" } else { "attempt_timeout" };
    strategies.retain(|strategy| *strategy != in_bare || is_pessimistic);
    strategies.sort_by_key(|strategy| {
        likeliest.iter().position(|it| it == strategy).unwrap_or(usize::MAX)
    });
    strategies
}

/// Finds the first candidate that cures all these harms of one strategy, so that the user has one
/// change to make.
fn cure(
    policy: &Contender,
    mut cases: Vec<&Case<'_>>,
    candidates: Vec<Candidate>,
) -> Result<Vec<Harm>, RehearsalError> {
    let changed = candidates.into_iter().filter_map(|keys| Some((policy.with(&keys)?, keys)));
    'candidates: for (changed, keys) in changed.filter(|(it, _)| it.options != policy.options) {
        let mut harms = Vec::new();
        // Most candidates fail, and on the case that the last one failed on. So that comes first.
        for start in (0..cases.len()).step_by(2) {
            let pair = &cases[start..cases.len().min(start + 2)];
            for (at, score) in (start..).zip(in_parallel(pair, |case| case.judge.score(&changed))) {
                let score = score?;
                if !cases[at].is_cured_by(&score) {
                    cases[..=at].rotate_right(1);
                    continue 'candidates;
                }
                harms.push(harm(cases[at], Some((&keys, &score))));
            }
        }
        return Ok(harms);
    }
    Ok(cases.into_iter().map(|case| harm(case, None)).collect())
}

fn harm(case: &Case<'_>, cure: Option<(&Candidate, &Score)>) -> Harm {
    let Case { judge, score, strategy, .. } = *case;
    let result = cure.map_or(
        "No change of one or two keys that was tried helps".into(),
        |(keys, changed)| {
            let keys: Vec<_> = keys.iter().map(|change| format!("`{change}`")).collect();
            format!("With {}, {}", keys.join(" and "), score.describe_after(changed))
        },
    );
    let opening = judge.scene.trouble.words().opening;
    Harm {
        trouble: judge.scene.trouble,
        strategy,
        calls_lost: score.calls_lost,
        message: format!("{opening}, {}. The cause is `{strategy}`. {result}.", score.describe()),
        advice: cure.map(|(keys, changed)| Advice {
            changes: keys.clone(),
            calls_lost: changed.calls_lost,
            load: changed.figures.load,
        }),
    }
}
