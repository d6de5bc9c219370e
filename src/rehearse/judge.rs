//! Holds a policy against the bare timeout, in one trouble.

use std::time::Duration;

use parking_lot::Mutex;

use super::contender::{Contender, repeats};
use super::simulator::{End, Trial, share};
use super::troubles::Scene;
use super::{Conditions, Figures, RehearsalError, Second, words};
use crate::layers::table::PolicyOptions;

/// It is harm to serve a smaller share of the calls than the bare timeout by more than this.
const MOST_SHORTFALL: f64 = 0.02;

/// It is harm to put more than this many times the bare timeout's load on an overloaded dependency.
const MOST_LOAD: f64 = 2.0;

pub struct Judge<'a> {
    pub scene: Scene,
    conditions: &'a Conditions,
    /// How each call of the window ended under the bare timeout.
    bare_ends: Vec<End>,
    pub bare: Figures,
    /// The search for advice comes back to policies that it has run.
    scored: Mutex<Vec<(PolicyOptions, Score)>>,
}

/// How a policy has done beside the bare timeout.
#[derive(Clone)]
pub struct Score {
    pub figures: Figures,
    /// How many fewer calls it served, in one run of the scene.
    pub calls_lost: f64,
    /// The same, as a share of all calls.
    shortfall: f64,
    /// Its load in multiples of the bare timeout's, if the dependency was overloaded.
    pub overload: Option<f64>,
    /// How most of the lost calls ended.
    pub usual_end: End,
    /// What became of those calls, as a part of a sentence.
    symptom: String,
}

impl<'a> Judge<'a> {
    pub fn new(
        scene: Scene,
        bare: &Contender,
        conditions: &'a Conditions,
    ) -> Result<Self, RehearsalError> {
        let trial = bare.play(&scene, conditions)?;
        let bare_ends = trial.begun(scene.window()).map(|call| call.end).collect();
        Ok(Self {
            bare: figures(&trial, &scene, conditions),
            scene,
            conditions,
            bare_ends,
            scored: Mutex::default(),
        })
    }

    pub fn score(&self, contender: &Contender) -> Result<Score, RehearsalError> {
        if let Some((_, score)) = self.scored.lock().iter().find(|it| it.0 == contender.options) {
            return Ok(score.clone());
        }
        let score = self.compare(&contender.play(&self.scene, self.conditions)?);
        self.scored.lock().push((contender.options.clone(), score.clone()));
        Ok(score)
    }

    fn compare(&self, trial: &Trial) -> Score {
        let figures = figures(trial, &self.scene, self.conditions);
        // Both have had the same arrivals, so their calls pair up.
        let pairs = || trial.begun(self.scene.window()).map(|call| call.end).zip(&self.bare_ends);
        let lost = |end| pairs().filter(|pair| *pair == (end, &End::Served)).count();
        let gained =
            pairs().filter(|(ours, bare)| *ours == End::Served && **bare != End::Served).count();

        let mut ends = vec![End::Failed, End::TimedOut, End::CircuitBroken, End::BulkheadRejected];
        // A rate limiter is there to refuse calls beyond the usual.
        if !self.scene.has_more_calls() {
            ends.push(End::RateLimited);
        }
        let counts: Vec<_> = ends.into_iter().map(|end| (end, lost(end))).collect();
        let net =
            counts.iter().map(|(_, count)| count).sum::<usize>().saturating_sub(gained) as f64;
        let usual_end =
            counts.iter().max_by_key(|(_, count)| *count).map_or(End::Failed, |it| it.0);

        let is_overloaded = self.scene.troubled_rate() > self.conditions.capacity;
        Score {
            calls_lost: net / repeats(self.conditions) as f64,
            shortfall: net / self.bare_ends.len().max(1) as f64,
            overload: is_overloaded.then(|| figures.load / self.bare.load.max(1.0)),
            symptom: self.symptom(trial, usual_end),
            usual_end,
            figures,
        }
    }

    /// Says for how long most calls were lost in this way, or else how many were.
    fn symptom(&self, trial: &Trial, end: End) -> String {
        let window = self.scene.window();
        let calls = || {
            let pairs = trial.begun(window.clone()).zip(&self.bare_ends);
            pairs.map(|(call, bare)| {
                (call.began - window.start, (call.end, *bare) == (end, End::Served))
            })
        };
        // For each second: the calls that were lost so, less all others.
        let mut balance = vec![0; (window.end - window.start) as usize];
        for (began, is_lost) in calls() {
            if let Some(second) = balance.get_mut(began as usize) {
                *second += if is_lost { 1 } else { -1 };
            }
        }
        let seconds = balance.iter().filter(|second| **second > 0).count();
        let share = share(calls().map(|(_, is_lost)| is_lost));
        let calls = if seconds > 1 {
            "most calls".into()
        } else {
            format!("{} of the calls", words::share(share))
        };
        let what = match end {
            End::CircuitBroken if seconds > 1 => "the circuit stays open".into(),
            End::CircuitBroken => format!("the circuit refuses {calls}"),
            End::BulkheadRejected => format!("the bulkhead refuses {calls}"),
            End::RateLimited => format!("the rate limiter refuses {calls}"),
            End::TimedOut => format!("{calls} time out"),
            End::Failed | End::Served => format!("{calls} end in an error"),
        };
        match seconds {
            0 | 1 => what,
            _ if balance.iter().rev().take(5).all(|second| *second > 0) => {
                format!("{what} until the rehearsal ends")
            }
            _ => format!("{what} for {seconds} s"),
        }
    }
}

impl Score {
    /// Harm begins above 1.
    pub fn severity(&self) -> f64 {
        let load = self.overload.map_or(0.0, |load| (load - 1.0) / (MOST_LOAD - 1.0));
        (self.shortfall / MOST_SHORTFALL).max(load)
    }

    pub fn is_harm(&self) -> bool {
        self.severity() > 1.0
    }

    pub fn loses_calls(&self) -> bool {
        self.shortfall > MOST_SHORTFALL
    }

    fn harmful_load(&self) -> Option<f64> {
        self.overload.filter(|load| *load > MOST_LOAD)
    }

    /// Says what has happened, to follow a trouble's opening words.
    pub fn describe(&self) -> String {
        let load =
            self.harmful_load().map(|load| format!("the dependency gets {load:.1} times the load"));
        let calls = self.loses_calls().then(|| {
            let (count, fail) = (words::count(self.calls_lost), ["calls fail", "call fails"]);
            format!(
                "{}, and {count} {} that would have been served",
                self.symptom,
                fail[usize::from(count == "1")]
            )
        });
        load.into_iter().chain(calls).collect::<Vec<_>>().join(", ")
    }

    /// Says what a change has made of that.
    pub fn describe_after(&self, changed: &Self) -> String {
        let load = self
            .harmful_load()
            .and(changed.overload)
            .map(|load| format!("it gets {load:.1} times the load"));
        let calls = self.loses_calls().then(|| match words::count(changed.calls_lost).as_str() {
            "0" => "none do".into(),
            "1" => "1 does".into(),
            count => format!("{count} do"),
        });
        load.into_iter().chain(calls).collect::<Vec<_>>().join(" and ")
    }
}

fn figures(trial: &Trial, scene: &Scene, conditions: &Conditions) -> Figures {
    let window = scene.window();
    let mut timeline = vec![Second::default(); window.end as usize];
    let each = 1.0 / repeats(conditions) as f64;
    for call in trial.calls.iter().filter(|call| call.end == End::Served) {
        if let Some(second) = timeline.get_mut((call.began + call.took) as usize) {
            second.served += each;
        }
    }
    for attempt in &trial.attempts {
        if let Some(second) = timeline.get_mut(attempt.arrived as usize) {
            second.attempts += each;
        }
    }
    let during = &scene.dependency.during;
    let load = trial.load(if during.is_empty() { window.clone() } else { during.clone() });
    Figures {
        served: trial.served(window.clone()),
        p99: Duration::try_from_secs_f64(trial.p99(window)).ok(),
        load: if load.is_finite() { load } else { 0.0 },
        timeline,
    }
}
