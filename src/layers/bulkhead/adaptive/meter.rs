//! Measures latency, with its standard error.
//!
//! Latencies are averaged as logarithms, so that a few very slow calls do not decide.

use std::num::NonZeroU32;
use std::time::Duration;

use super::Ending;
use crate::util::time::Moment;

/// Below this, differences are the scheduler's and not the dependency's.
const SHORTEST: Duration = Duration::from_millis(1);

/// A measurement needs one of these pairs of answers and time. The second is for thin traffic.
const ENOUGH: [(u32, Duration); 2] = [(16, Duration::from_millis(10)), (6, Duration::from_secs(1))];

/// A cohort is sized for about this standard error, within these bounds.
const PRECISION: f64 = 0.07;
const SMALLEST: f64 = 16.0;
const LARGEST: f64 = 400.0;

/// When calls are scarce, a cohort closes with as few as this.
const FEWEST: u32 = 5;

/// Calls that take this many times as long as the rest of their cohort are not waited for.
const STRAGGLING: f64 = 4.0;

#[derive(Clone, Copy, Default)]
pub struct Meter {
    pub count: u32,
    seconds: f64,
    /// The sum of the latencies' logarithms, and below it the sum of their squares.
    sum: f64,
    squares: f64,
}

impl Meter {
    #[inline]
    pub fn record(&mut self, took: Duration) {
        let seconds = took.max(SHORTEST).as_secs_f64();
        let log = seconds.ln();
        self.count = self.count.saturating_add(1);
        self.seconds += seconds;
        self.sum += log;
        self.squares += log * log;
    }

    #[inline]
    pub fn is_enough(&self, began: Moment, now: Moment) -> bool {
        ENOUGH.into_iter().any(|(answers, span)| self.count >= answers && began + span <= now)
    }

    pub fn latency(&self) -> Option<Latency> {
        (self.count > 0).then(|| {
            let (count, log) = (f64::from(self.count), self.sum / f64::from(self.count));
            let variance = (self.squares - self.sum * log).max(0.0) / (count - 1.0).max(1.0);
            // A variance from few calls is itself uncertain, so the divisor is less than the count.
            Latency {
                log,
                variance,
                variance_of_mean: variance / (count - 2.0).max(1.0),
                mean: self.seconds / count,
            }
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Latency {
    /// The mean logarithm of the seconds.
    pub log: f64,
    /// The variance of one call's logarithm.
    pub variance: f64,
    /// The variance of `log`, which is the square of its standard error.
    pub variance_of_mean: f64,
    /// The plain mean, in seconds, which Little's law needs.
    pub mean: f64,
}

impl Latency {
    pub fn seconds(self) -> f64 {
        self.log.exp()
    }

    /// Returns how many times as long as `other` this is.
    pub fn times(self, other: Self) -> f64 {
        (self.log - other.log).exp()
    }

    /// Returns whether it is more than `factor` times `other`, and two standard errors above it.
    pub fn exceeds(self, other: Self, factor: f64) -> bool {
        self.is_above(other, factor, 2.0)
    }

    pub fn is_like(self, other: Self, factor: f64) -> bool {
        !self.exceeds(other, factor) && !other.exceeds(self, factor)
    }

    /// Like [`exceeds`](Self::exceeds), with three standard errors, since calls are refused on it.
    pub fn surely_exceeds(self, other: Self, factor: f64) -> bool {
        self.is_above(other, factor, 3.0)
    }

    fn is_above(self, other: Self, factor: f64, errors: f64) -> bool {
        self.log - other.log
            > factor.ln().max(errors * (self.variance_of_mean + other.variance_of_mean).sqrt())
    }

    /// Averages in a newer measurement, weighted by inverse variance. One that is clearly quicker
    /// replaces this one, which must then have included a queue.
    pub fn updated(self, newer: Self) -> Self {
        let share = self.variance_of_mean
            / (self.variance_of_mean + newer.variance_of_mean).max(f64::MIN_POSITIVE);
        if self.exceeds(newer, 1.25) { newer } else { self.towards(newer, share.max(0.1)) }
    }

    /// Moves `share` of the way towards `other`.
    pub fn towards(self, other: Self, share: f64) -> Self {
        let mix = |own: f64, others: f64| own + (others - own) * share;
        let variance_of_mean =
            self.variance_of_mean * (1.0 - share).powi(2) + other.variance_of_mean * share.powi(2);
        Self {
            log: mix(self.log, other.log),
            variance: mix(self.variance, other.variance),
            variance_of_mean,
            mean: mix(self.mean, other.mean),
        }
    }
}

/// Names the calls that began under one setting of the limit. They are judged together once they
/// have ended, since the first calls to end after any change are just the quick ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cohort(NonZeroU32);

impl Cohort {
    /// Takes its number from the clock, so that running calls of an earlier search do not match it.
    pub fn first(now: Moment) -> Self {
        Self(NonZeroU32::MIN.saturating_add((now.bits() >> 10) as u32 >> 1))
    }

    pub fn next(self) -> Self {
        Self(self.0.checked_add(1).unwrap_or(NonZeroU32::MIN))
    }
}

/// What a cohort has shown.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub latency: Latency,
    /// How many calls ran at once.
    pub working: f64,
    /// Whether most of its calls timed out, so that the true latency is unknown.
    pub is_cut_off: bool,
    /// Whether none of it was answered.
    pub is_silent: bool,
}

impl Reading {
    /// Returns the answers a second, by Little's law.
    pub fn rate(self) -> f64 {
        self.working / self.latency.mean
    }

    pub fn of(latency: Latency, working: f64) -> Self {
        Self { latency, working, is_cut_off: false, is_silent: false }
    }
}

/// Gathers the latencies of one cohort. The calls that belong to it are its members.
pub struct Measurement {
    cohort: Cohort,
    size: u32,
    /// The variance that earlier calls lead one to expect.
    variance: f64,
    closes: Option<Moment>,
    /// When the first and the last member began.
    began: Option<(Moment, Moment)>,
    is_closed: bool,
    members: u32,
    running: u32,
    timeouts: u32,
    working: f64,
    meter: Meter,
}

impl Measurement {
    /// The more `variance` is expected, the larger the cohort. With `closes`, it takes members
    /// until that moment, whatever its size.
    pub fn new(cohort: Cohort, variance: f64, limit: f64, closes: Option<Moment>) -> Self {
        Self {
            cohort,
            // A cohort smaller than the limit could consist of a single wave of calls.
            size: (variance / PRECISION.powi(2)).clamp(SMALLEST, LARGEST).max(limit) as u32,
            variance,
            closes,
            began: None,
            is_closed: false,
            members: 0,
            running: 0,
            timeouts: 0,
            working: 0.0,
            meter: Meter::default(),
        }
    }

    pub fn cohort(&self) -> Cohort {
        self.cohort
    }

    pub fn admit(&mut self, working: u32, now: Moment) -> Option<Cohort> {
        (!self.is_closed).then(|| {
            self.began = Some((self.began.map_or(now, |(first, _)| first), now));
            self.members += 1;
            self.running += 1;
            self.working += (f64::from(working) - self.working) / f64::from(self.members);
            self.cohort
        })
    }

    pub fn record(&mut self, cohort: Cohort, ending: Ending) {
        if cohort == self.cohort {
            self.running = self.running.saturating_sub(1);
            self.timeouts += u32::from(matches!(ending, Ending::TimedOut(_)));
            if let Ending::Served(took) | Ending::TimedOut(took) = ending {
                self.meter.record(took);
            }
        }
    }

    /// Returns the result once the cohort is closed and most of it has ended. In thin traffic it
    /// closes `max_intake` after its first member began.
    pub fn read(&mut self, max_intake: Duration, now: Moment) -> Option<Reading> {
        // A member that has ended without a latency, as a failure does, is of no use.
        let ((first, last), useful) = (self.began?, self.meter.count + self.running);
        self.is_closed = match self.closes {
            Some(closes) => useful >= FEWEST && closes <= now,
            None => useful >= self.size || (useful >= FEWEST && first + max_intake <= now),
        };
        if !self.is_closed || self.running * 2 > useful {
            return None;
        }
        let (waited, mean) = (now.since(last), self.meter.latency()?.mean);
        let enough = if self.running * 10 > useful { STRAGGLING } else { 1.0 };
        if self.running > 0 && waited.as_secs_f64() < enough * mean {
            return None;
        }
        let mut meter = self.meter;
        // Leaving out the calls that still run would bias the result towards the quick ones.
        (0..self.running).for_each(|_| meter.record(waited.saturating_mul(2)));
        let is_cut_off = self.timeouts * 2 > useful;
        let mut latency = meter.latency()?;
        // A few calls may be alike by chance, and would then pass for a precise measurement.
        latency.variance_of_mean =
            latency.variance_of_mean.max(self.variance / f64::from(meter.count));
        Some(Reading {
            latency,
            working: self.working,
            is_cut_off,
            is_silent: self.timeouts == self.meter.count,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Moment {
        Moment::default() + Duration::from_millis(millis)
    }

    fn of(log: f64, variance_of_mean: f64) -> Latency {
        Latency { log, variance: 2.0 * variance_of_mean, variance_of_mean, mean: 3.0 * log }
    }

    #[track_caller]
    fn assert_near<const N: usize>(actual: [f64; N], expected: [f64; N]) {
        assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{actual:?}");
    }

    #[test]
    fn it_gives_the_geometric_mean_and_the_variance_of_the_logarithms() {
        let mut meter = Meter::default();
        assert!(meter.latency().is_none());
        [0, 10, 100, 1_000, 10_000]
            .map(Duration::from_millis)
            .into_iter()
            .for_each(|it| meter.record(it));
        let (latency, variance) = (meter.latency().unwrap(), 2.5 * 10f64.ln().powi(2));
        assert_near([latency.seconds(), latency.mean], [0.1, 2.2222]);
        assert_near([latency.variance, latency.variance_of_mean], [variance, variance / 3.0]);
        assert_near(
            [Reading::of(latency, 4.4444).rate(), of(3.0, 0.0).times(of(1.0, 0.0)).ln()],
            [2.0; 2],
        );
    }

    #[test]
    fn few_answers_need_a_long_time_to_be_enough() {
        let is_enough = |count, millis: u64| {
            Meter { count, ..Meter::default() }.is_enough(at(5), at(5 + millis))
        };
        assert!(is_enough(16, 10) && is_enough(6, 1_000));
        assert!(!is_enough(16, 9) && !is_enough(15, 999) && !is_enough(5, 9_000));
    }

    #[test]
    fn one_exceeds_another_by_the_factor_and_beyond_chance() {
        // The standard error of a difference is 0.5.
        let (low, above) = (of(1.0, 0.09), |gap: f64| of(1.0 + gap, 0.16));
        assert!(above(1.01).exceeds(low, 2.0) && !above(0.99).exceeds(low, 2.0));
        assert!(above(1.51).surely_exceeds(low, 2.0) && !above(1.49).surely_exceeds(low, 2.0));
        assert!(!above(2.0).exceeds(low, 8.0) && above(0.99).is_like(low, 2.0));
        assert!(!above(1.01).is_like(low, 2.0) && !low.is_like(above(1.01), 2.0));
        assert!(!of(1.0, 0.0).exceeds(of(1.0, 0.0), 1.0));
    }

    #[test]
    fn an_update_goes_by_certainty_unless_the_newer_is_clearly_quicker() {
        let Latency { log, variance, variance_of_mean, mean } = of(1.0, 0.1).updated(of(3.0, 0.3));
        assert_near([log, variance, variance_of_mean, mean], [1.5, 0.3, 0.075, 4.5]);
        assert_near(
            [of(1.0, 0.0).updated(of(3.0, 0.3)).log, of(9.0, 0.1).updated(of(3.0, 0.3)).log],
            [1.2, 3.0],
        );
    }

    /// Admits `members` at 100 ms, of whom some end so.
    fn measurement(members: u32, ended: &[(u32, Ending)], closes: Option<Moment>) -> Measurement {
        let cohort = Cohort::first(at(0));
        let mut measurement = Measurement::new(cohort, 0.0, 20.0, closes);
        (0..members).for_each(|number| _ = measurement.admit(10 + 2 * (number % 2), at(100)));
        measurement.record(cohort.next(), Ending::TimedOut(Duration::MAX));
        ended
            .iter()
            .for_each(|(count, how)| (0..*count).for_each(|_| measurement.record(cohort, *how)));
        measurement
    }

    /// An eighth of a second, which adds up without rounding.
    const TOOK: Duration = Duration::from_millis(125);
    const MAX_INTAKE: Duration = Duration::from_secs(1);

    /// The first millisecond at which it can be read.
    fn first_reading(mut measurement: Measurement) -> Option<(u64, Reading)> {
        (100..3_000).find_map(|millis| Some((millis, measurement.read(MAX_INTAKE, at(millis))?)))
    }

    #[test]
    fn a_cohort_is_read_once_it_is_full_or_its_intake_is_over_and_most_of_it_has_ended() {
        let when = |members, ended, closes| {
            first_reading(measurement(members, &[(ended, Ending::Served(TOOK))], closes))
                .map(|it| it.0)
        };
        assert_eq!(
            [when(20, 20, None), when(19, 19, None), when(4, 4, None)],
            [Some(100), Some(1_100), None]
        );
        assert_eq!([when(20, 20, Some(at(700))), when(4, 4, Some(at(700)))], [Some(700), None]);
        // A tenth is waited for as long as the others took, and more for four times that.
        assert_eq!([18, 10, 9].map(|ended| when(20, ended, None)), [Some(225), Some(600), None]);
    }

    #[test]
    fn calls_that_are_alike_by_chance_are_no_more_precise_than_earlier_ones_let_one_expect() {
        let alike = measurement(20, &[(20, Ending::Served(TOOK))], None);
        let (_, reading) = first_reading(Measurement { variance: 0.5, ..alike }).unwrap();
        assert_near([reading.latency.variance_of_mean], [0.5 / 20.0]);
    }

    #[test]
    fn a_reading_counts_stragglers_as_slow_and_knows_when_timeouts_cut_it_off() {
        let read = |ended: &[_]| first_reading(measurement(20, ended, None)).unwrap().1;
        let reading = read(&[(10, Ending::Served(TOOK))]);
        // The other ten have run for 500 ms, and count for twice that.
        assert_near([reading.latency.mean, reading.working], [(0.125 + 1.0) / 2.0, 11.0]);
        let is_cut_off = |count| {
            read(&[(count, Ending::TimedOut(TOOK)), (20 - count, Ending::Served(TOOK))]).is_cut_off
        };
        assert!(is_cut_off(11) && !is_cut_off(10));
    }

    #[test]
    fn searches_that_begin_between_microseconds_and_half_an_hour_apart_have_different_cohorts() {
        let first = |nanos| Cohort::first(at(0) + Duration::from_nanos(nanos));
        assert!((11..=41).all(|power| first(1 << power) != first(0)));
    }
}
