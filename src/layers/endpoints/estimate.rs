//! What an attempt at one endpoint is likely to cost. It is told the time.
//!
//! Latencies are kept as logarithms to base 2, so that one very slow call does not decide.

use std::time::Duration;

use crate::util::time::Moment;

/// Below this, differences are the scheduler's and not the endpoint's.
const SHORTEST: Duration = Duration::from_millis(1);

/// A fault counts as a call that took 2⁴ times what is typical of all endpoints.
const PENALTY: f32 = 4.0;

/// The cost of an endpoint that is passed over halves in so many rounds, and also in so many seconds.
const HALVES_IN: (f32, f32) = (32.0, 10.0);

/// A sample weighs at least this much, and replaces an estimate that is so many rounds old.
const LEAST_WEIGHT: f32 = 0.2;
const STALE_ROUNDS: f32 = 16.0;

/// The time, on the clock and in rounds. In one round the policy makes as many picks as it has
/// endpoints in use.
#[derive(Clone, Copy, Default)]
pub struct Age {
    pub now: Moment,
    pub rounds: f64,
}

#[derive(Clone, Copy)]
pub enum Sample {
    Answer(Duration),
    /// The attempt was dropped or turned away, so an answer would have taken no less.
    AtLeast(Duration),
    Fault(Duration),
}

#[derive(Default)]
pub struct Estimate {
    log: Option<f32>,
    /// The round of its last sample, and when it last began or ended a call.
    sampled: f64,
    used: Age,
    /// Whether its last sample was no answer.
    is_unproven: bool,
    /// The attempts that wait for a reply, and the responses whose bodies are still open.
    pub in_flight: u32,
    pub streams: u32,
    /// When the first call since its last answer began. Older ones may just be long.
    silent_since: Moment,
}

pub fn log(time: Duration) -> f32 {
    if time <= SHORTEST { 0.0 } else { (time.as_secs_f32() * 1e3).log2() }
}

impl Estimate {
    pub fn latency(&self) -> Option<Duration> {
        Duration::try_from_secs_f32(self.log?.exp2() / 1e3).ok()
    }

    pub fn load(&self) -> u32 {
        self.in_flight.saturating_add(self.streams)
    }

    /// The logarithm of latency times calls. `typical` stands in for a latency that is unknown, and
    /// `busiest` for the calls of an endpoint that has few only because it does not serve them.
    pub fn cost(&self, typical: f32, busiest: u32, age: Age) -> f32 {
        let mut cost = self.log.unwrap_or(typical);
        if self.in_flight > 0 {
            // One that hangs shows it long before its first timeout.
            cost = cost.max(log(age.now.since(self.silent_since)));
        }
        let calls = if self.is_unproven { busiest } else { self.load() };
        if calls > 0 {
            cost += (calls as f32 + 1.0).log2();
        }
        let seconds = age.now.bits().saturating_sub(self.used.now.bits()) as f32 * 1e-9;
        cost - (age.rounds - self.used.rounds) as f32 / HALVES_IN.0 - seconds * (1.0 / HALVES_IN.1)
    }

    pub fn start_afresh(&mut self, age: Age) {
        (self.log, self.sampled, self.used, self.is_unproven) = (None, age.rounds, age, false);
    }

    pub fn begin(&mut self, age: Age) {
        if self.in_flight == 0 || self.silent_since == Moment::NEVER {
            self.silent_since = age.now;
        }
        self.used = age;
        self.in_flight += 1;
    }

    /// `typical` is moved along by each answer.
    #[inline]
    pub fn end(&mut self, sample: Sample, typical: &mut Option<f32>, age: Age) {
        self.in_flight = self.in_flight.saturating_sub(1);
        let weight = ((age.rounds - self.sampled) as f32 / STALE_ROUNDS).clamp(LEAST_WEIGHT, 1.0);
        let towards =
            |new: f32, weight: f32| self.log.map_or(new, |old| old + (new - old) * weight);
        let usual = typical.unwrap_or_default();
        let known = self.log.unwrap_or(usual);
        self.log = Some(match sample {
            Sample::Answer(took) => {
                let new = log(took);
                *typical = Some(typical.map_or(new, |old| old + (new - old) / 32.0));
                self.silent_since = Moment::NEVER;
                towards(new, weight)
            }
            Sample::AtLeast(took) => known.max(towards(log(took), weight.max(0.5))),
            Sample::Fault(took) => {
                known.max(towards(log(took).max(usual + PENALTY), weight.max(0.5)))
            }
        });
        (self.sampled, self.used, self.is_unproven) =
            (age.rounds, age, !matches!(sample, Sample::Answer(_)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::testing::millis;

    fn age(now: u64, rounds: f64) -> Age {
        Age { now: Moment::default() + millis(now), rounds }
    }

    #[track_caller]
    fn assert_near(actual: f32, expected: f32) {
        assert!((actual - expected).abs() < 1e-3, "{actual}");
    }

    /// One whose latency is 2³ ms, as of 1 s and round 4.
    fn known() -> Estimate {
        let mut estimate = Estimate::default();
        estimate.end(Sample::Answer(millis(8)), &mut None, age(1_000, 4.0));
        estimate
    }

    #[test]
    fn an_answer_moves_it_by_its_weight_and_anything_else_can_only_raise_it() {
        let after = |sample, rounds| {
            let (mut estimate, mut typical) = (known(), Some(2.0));
            estimate.end(sample, &mut typical, age(1_000, rounds));
            (log(estimate.latency().unwrap()), typical.unwrap())
        };
        let cases = [
            (Sample::Answer(millis(256)), 4.0, (4.0, 2.1875)),
            (Sample::Answer(millis(256)), 12.0, (5.5, 2.1875)),
            (Sample::Answer(millis(0)), 99.0, (0.0, 1.9375)),
            (Sample::AtLeast(millis(2)), 4.0, (3.0, 2.0)),
            (Sample::AtLeast(millis(32)), 4.0, (4.0, 2.0)),
            (Sample::Fault(millis(0)), 4.0, (4.5, 2.0)),
            (Sample::Fault(millis(512)), 4.0, (6.0, 2.0)),
        ];
        for (sample, rounds, (own, typical)) in cases {
            assert_near(after(sample, rounds).0, own);
            assert_near(after(sample, rounds).1, typical);
        }
    }

    #[test]
    fn the_cost_rises_with_calls_and_with_silence_and_fades_while_it_is_passed_over() {
        let mut estimate = known();
        assert_near(estimate.cost(9.0, 7, age(1_000, 4.0)), 3.0);
        assert_near(estimate.cost(9.0, 7, age(6_000, 68.0)), 0.5);
        estimate.begin(age(2_000, 4.0));
        (0..2).for_each(|_| estimate.begin(age(2_064, 4.0)));
        assert_near(estimate.cost(9.0, 7, age(2_064, 4.0)), 6.0 + 2.0);

        // After an answer, the calls that began before it may just be long.
        estimate.end(Sample::Answer(millis(8)), &mut None, age(3_000, 4.0));
        estimate.begin(age(4_000, 4.0));
        assert_near(estimate.cost(9.0, 7, age(4_000, 4.0)), 3.0 + 2.0);
        estimate.end(Sample::AtLeast(millis(1)), &mut None, age(4_000, 4.0));
        assert_near(estimate.cost(9.0, 7, age(4_000, 4.0)), 3.0 + 3.0);
    }

    #[test]
    fn one_that_starts_afresh_costs_what_is_typical() {
        let mut estimate = known();
        estimate.start_afresh(age(9_000, 50.0));
        assert_near(estimate.cost(9.0, 7, age(9_000, 50.0)), 9.0);
        assert_eq!(estimate.latency(), None);
    }

    #[test]
    fn a_silence_counts_from_its_first_call_and_only_while_one_runs() {
        let mut estimate = Estimate::default();
        assert_near(estimate.cost(2.0, 7, age(5_000, 0.0)), 2.0 - 0.5);
        estimate.begin(age(5_000, 0.0));
        assert_near(estimate.cost(2.0, 7, age(5_000, 0.0)), 2.0 + 1.0);
    }
}
