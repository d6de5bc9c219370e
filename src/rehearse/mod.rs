//! Shows what a policy does in an outage, before production does.
//!
//! A rehearsal runs the policy's real strategies on a paused clock, against a simulated dependency
//! that has one [`Trouble`] after another. Where the policy does worse than a bare timeout, it finds
//! the strategy that is the cause, and a change that helps.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_policy::{Registry, rehearse::Traffic};
//!
//! let registry = Registry::from_file("policies.toml")?;
//! let rehearsal = registry.rehearse("rates", Traffic::new(100, Duration::from_millis(80)))?;
//! assert!(rehearsal.harms.is_empty(), "{rehearsal}");
//! # Ok::<_, tower_policy::BoxError>(())
//! ```
//!
//! The command `tower-policy rehearse` does the same. [The manual](crate::manual::choosing) says how
//! to read the result.

mod advice;
mod assumptions;
mod candidates;
mod contender;
mod html;
mod judge;
mod report;
mod saved_status;
#[doc(hidden)]
pub mod simulator;
mod traffic;
mod troubles;
mod words;

use std::fmt;

use contender::Contender;
pub use html::html;
use judge::{Judge, Score};
use report::Second;
pub use report::{Advice, Change, Figures, Harm, Rehearsal, TroubleReport};
pub use saved_status::SavedStatus;
use simulator::in_parallel;
pub use traffic::{Conditions, Traffic};
use troubles::Scene;
pub use troubles::Trouble;

use crate::config::check::Report;
use crate::config::{Config, suggest};
use crate::options::canonical;
use crate::registry::Registry;

/// Mending one harm can bring out another, so the advice is worked out up to this many times.
const MOST_ROUNDS: usize = 6;

/// Why there was no rehearsal. The message has the cause, or the limit that was passed.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RehearsalError(String);

crate::util::debug::debug_as_display!(RehearsalError);

impl RehearsalError {
    fn of(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

impl Registry {
    /// [Rehearses](crate::rehearse) a policy, with the options that the code has defined.
    ///
    /// It blocks for some seconds. It changes nothing in this registry, runs none of its hooks or
    /// other code, and emits no log and no metric.
    ///
    /// # Errors
    ///
    /// If no policy of this name is defined, or the traffic is past a limit.
    pub fn rehearse(&self, policy: &str, traffic: Traffic) -> Result<Rehearsal, RehearsalError> {
        rehearse(&self.check(), policy, traffic)
    }
}

impl Config {
    /// [Rehearses](crate::rehearse) a policy. It connects to no store.
    ///
    /// # Errors
    ///
    /// If no policy of this name is defined, or the traffic is past a limit.
    pub fn rehearse(&self, policy: &str, traffic: Traffic) -> Result<Rehearsal, RehearsalError> {
        rehearse(&self.check(), policy, traffic)
    }
}

/// Reads a duration as a policy file has it, for the command's flags.
#[doc(hidden)]
pub fn parse_duration(text: &str) -> Result<std::time::Duration, String> {
    crate::options::DurationText::parse(text)
}

fn rehearse(all: &Report, name: &str, traffic: Traffic) -> Result<Rehearsal, RehearsalError> {
    let is_meant = |other: &str| canonical(other) == canonical(name);
    let Some(defined) = all.policies.iter().find(|policy| is_meant(&policy.name)) else {
        let nearest = suggest(name, all.policies.iter().map(|policy| policy.name.as_str()));
        return Err(RehearsalError(format!("there is no policy {name:?}; {nearest}")));
    };
    let mut conditions = traffic.check()?;
    conditions.is_on_route |= defined.options.load_shedding.is_some()
        || all.routes.iter().any(|route| is_meant(&route.policy));
    let mut assumptions = assumptions::general(&conditions);
    let policy = Contender::of(defined.options.clone(), &conditions, &mut assumptions)?;
    let preset_name = if conditions.is_on_route { "server" } else { "standard" };

    let judges = judges(&policy, &conditions)?;
    let (scores, of_preset) =
        (score(&policy, &judges)?, score(&policy.preset(preset_name)?, &judges)?);
    let harms = advice::harms(&policy, &judges, &scores, &conditions)?;
    let (changes, mended) = mend(&policy, &judges, &harms, &conditions)?;

    let last = judges.iter().zip(mended.as_ref().unwrap_or(&scores));
    let harms_left =
        last.filter(|(_, score)| score.is_harm()).map(|(judge, _)| judge.scene.trouble).collect();
    let troubles = judges.iter().enumerate().map(|(at, judge)| TroubleReport {
        trouble: judge.scene.trouble,
        during: [judge.scene.dependency.during.start, judge.scene.dependency.during.end],
        policy: scores[at].figures.clone(),
        timeout: judge.bare.clone(),
        preset: of_preset[at].figures.clone(),
        changed: mended.as_ref().map(|scores| scores[at].figures.clone()),
    });
    let troubles: Vec<_> = troubles.collect();
    let warnings = assumptions::warnings(&policy.options, &troubles, &conditions);
    Ok(Rehearsal {
        policy: defined.name.clone(),
        traffic: conditions,
        timeout: policy.timeout(),
        preset: preset_name,
        troubles,
        harms,
        changes,
        harms_left,
        warnings,
        assumptions,
    })
}

/// Runs the bare timeout in each trouble that applies to the policy.
fn judges<'a>(
    policy: &Contender,
    conditions: &'a Conditions,
) -> Result<Vec<Judge<'a>>, RehearsalError> {
    let replicas = policy.options.endpoints.as_ref().map(|endpoints| endpoints.urls.len());
    let mut troubles = Trouble::ALL.to_vec();
    troubles.retain(|trouble| *trouble != Trouble::BadReplica || replicas.is_some());
    let judge = |trouble: &Trouble| {
        Judge::new(
            Scene::new(*trouble, conditions, replicas.unwrap_or(1)),
            &policy.bare(),
            conditions,
        )
    };
    in_parallel(&troubles, judge).into_iter().collect()
}

fn score(policy: &Contender, judges: &[Judge<'_>]) -> Result<Vec<Score>, RehearsalError> {
    // The later troubles have the most calls, and should not be left to run alone at the end.
    let last_first: Vec<_> = judges.iter().rev().collect();
    in_parallel(&last_first, |judge| judge.score(policy)).into_iter().rev().collect()
}

/// Takes all the advice, and rehearses again. Returns the changes, and the scores with them.
fn mend(
    policy: &Contender,
    judges: &[Judge<'_>],
    harms: &[Harm],
    conditions: &Conditions,
) -> Result<(Vec<Change>, Option<Vec<Score>>), RehearsalError> {
    let (mut changes, mut scores, mut harms) = (Vec::new(), None, harms.to_vec());
    for round in 1..=MOST_ROUNDS {
        let mut more: Vec<Change> = changes.clone();
        for change in harms.iter().flat_map(|harm| &harm.advice).flat_map(|it| &it.changes) {
            // A table that is turned off needs none of its keys.
            let table = change.key.strip_suffix(".enabled").unwrap_or(&change.key);
            more.retain(|old| !old.key.starts_with(table));
            more.push(change.clone());
        }
        let Some(changed) = policy.with(&more).filter(|_| more != changes) else { break };
        let new = scores.insert(score(&changed, judges)?);
        changes = more;
        if round < MOST_ROUNDS {
            harms = advice::harms(&changed, judges, new, conditions)?;
        }
    }
    Ok((changes, scores))
}
