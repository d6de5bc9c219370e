//! What a rehearsal has found, and how that is printed.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{Conditions, Trouble, words};
use crate::options::DurationText;

/// How one policy does in each trouble. It displays as `tower-policy rehearse` prints it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rehearsal {
    /// The policy's name.
    pub policy: String,
    /// The traffic that it had.
    pub traffic: Conditions,
    /// The bare timeout that ran beside it.
    #[serde(with = "DurationText")]
    pub timeout: Duration,
    /// The preset that ran beside it: `standard`, or on a route `server`.
    pub preset: &'static str,
    /// The figures of each trouble.
    pub troubles: Vec<TroubleReport>,
    /// Where the policy is worse than the bare timeout.
    pub harms: Vec<Harm>,
    /// The advice for all harms together, and for any that only show once those are mended.
    pub changes: Vec<Change>,
    /// The troubles in which the policy still does harm with those changes.
    pub harms_left: Vec<Trouble>,
    /// Calls that would fail without that being harm, as under a timeout that is too short.
    pub warnings: Vec<String>,
    /// What was assumed, and what was not simulated.
    pub assumptions: Vec<String>,
}

/// One trouble in a [`Rehearsal`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TroubleReport {
    /// Which it is.
    pub trouble: Trouble,
    /// The seconds of the timelines in which it begins and ends.
    pub during: [f64; 2],
    /// How the policy did.
    pub policy: Figures,
    /// How the bare timeout did.
    pub timeout: Figures,
    /// How the preset did.
    pub preset: Figures,
    /// How the policy did with the rehearsal's changes, if there are any.
    pub changed: Option<Figures>,
}

/// How a policy did in one trouble.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// The share of calls that were served, in the trouble and the minute after it.
    pub served: f64,
    /// The 99th percentile of those of them that were not refused.
    #[serde(with = "DurationText")]
    pub p99: Option<Duration>,
    /// The attempts that reached the dependency for each call, while the trouble lasted.
    pub load: f64,
    #[serde(skip)]
    pub(super) timeline: Vec<Second>,
}

/// What happened in one second, as an average of all the runs of a scene.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Second {
    pub served: f64,
    pub attempts: f64,
}

/// A trouble in which the policy serves over two points fewer calls than the bare timeout, or more
/// than doubles the load on an overloaded dependency.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Harm {
    /// The trouble.
    pub trouble: Trouble,
    /// The strategy that did it, by the name of its table.
    pub strategy: &'static str,
    /// How many fewer calls were served.
    pub calls_lost: f64,
    /// What happened, why, and what helps.
    pub message: String,
    /// A change that was run and has helped.
    pub advice: Option<Advice>,
}

/// A change of one or two keys, and what it makes of a [`Harm`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Advice {
    /// The keys.
    pub changes: Vec<Change>,
    /// How many fewer calls than under the bare timeout are then served.
    pub calls_lost: f64,
    /// How many attempts each call then makes.
    pub load: f64,
}

/// A new value for one key of a policy. It displays as a line of TOML.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The key's path, such as `circuit_breaker.break_duration`.
    pub key: String,
    /// Its value.
    pub value: Value,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}", self.key, self.value)
    }
}

impl Figures {
    /// The share served, the p99 and the load.
    pub(super) fn cells(&self) -> [String; 3] {
        let p99 = self.p99.map_or("-".into(), words::duration);
        [format!("{:.1}%", self.served * 100.0), p99, format!("{:.2}", self.load)]
    }
}

impl Rehearsal {
    pub(super) fn summary(&self) -> String {
        let Conditions { rate, latency, p99, capacity, is_on_route, .. } = self.traffic;
        let place = if is_on_route { "route" } else { "client" };
        let ([rate, capacity], [latency, p99]) =
            ([rate, capacity].map(words::count), [latency, p99].map(words::duration));
        format!("on a {place}: rate {rate}/s, latency {latency}, p99 {p99}, capacity {capacity}/s")
    }

    /// The names of the policy, the bare timeout and the preset.
    pub(super) fn columns(&self) -> [String; 3] {
        let timeout = format!("a timeout of {}", DurationText::print(self.timeout));
        ["this policy".into(), timeout, self.preset.into()]
    }

    pub(super) fn harm_in(&self, trouble: Trouble) -> Option<&Harm> {
        self.harms.iter().find(|harm| harm.trouble == trouble)
    }

    /// Says how to make each change. A file may have a table on one line, to which TOML lets no
    /// other line add a key.
    pub(super) fn steps(&self) -> impl Iterator<Item = String> {
        self.changes.iter().map(|change @ Change { key, value }| {
            let step = match key.split_once('.') {
                Some(("attempt_timeout", _)) => {
                    format!("In place of `attempt_timeout`, write `{change}`")
                }
                Some((table, key)) => format!("In `{table}`, set `{key} = {value}`"),
                None => format!("Set `{change}`"),
            };
            let mut advised =
                self.harms.iter().flat_map(|harm| &harm.advice).flat_map(|it| &it.changes);
            let why = if advised.any(|it| it == change) {
                ""
            } else {
                ", for harm that the advice above leaves"
            };
            format!("{step}{why}.")
        })
    }

    /// The sentence that leads to the changes.
    pub(super) fn verdict(&self) -> String {
        let left: Vec<_> = self.harms_left.iter().map(|trouble| trouble.words().title).collect();
        let cure = match (self.changes.is_empty(), left.is_empty()) {
            (true, true) => return "No harm.".into(),
            (true, false) => "No change that was tried helps.".into(),
            (false, true) => "With these changes there is none:".into(),
            (false, false) => {
                format!("Some is left ({}) even with these changes:", left.join(", "))
            }
        };
        format!("Harm in {} of {} troubles. {cure}", self.harms.len(), self.troubles.len())
    }
}

impl fmt::Display for Rehearsal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}, {}\n", self.policy.escape_debug(), self.summary())?;
        let [policy, timeout, preset] = self.columns();
        writeln!(f, "  {:15}{policy:>24}{timeout:>24}{preset:>24}", "")?;
        let group = |[served, p99, load]: [String; 3]| format!("{served:>10}{p99:>8}{load:>6}");
        writeln!(
            f,
            "  {:15}{}",
            "trouble",
            group(["served", "p99", "load"].map(Into::into)).repeat(3)
        )?;
        for TroubleReport { trouble, policy, timeout, preset, .. } in &self.troubles {
            let figures = [policy, timeout, preset].map(|figures| group(figures.cells())).concat();
            let mark = if self.harm_in(*trouble).is_some() { "  harm" } else { "" };
            writeln!(f, "  {:15}{figures}{mark}", trouble.words().title)?;
        }
        // What harms an ordinary day harms every other too.
        let everyday = self.harm_in(Trouble::None).map(|harm| harm.strategy);
        let (echoes, news): (Vec<_>, Vec<_>) = self
            .harms
            .iter()
            .partition(|harm| Some(harm.strategy) == everyday && harm.trouble != Trouble::None);
        for harm in news {
            write!(f, "\n  {}\n", harm.message.replacen(" The cause", "\n  The cause", 1))?;
            if harm.trouble == Trouble::None && !echoes.is_empty() {
                writeln!(
                    f,
                    "  It is also the cause of the harm in {} of the troubles.",
                    echoes.len()
                )?;
            }
        }
        writeln!(f, "\n  {}", self.verdict())?;
        self.steps().try_for_each(|step| writeln!(f, "  - {step}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "  Warning: {warning}"))?;
        writeln!(f, "\n  Assumed:")?;
        self.assumptions.iter().try_for_each(|assumption| writeln!(f, "  - {assumption}"))
    }
}
