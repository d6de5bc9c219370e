//! A policy's last minute by the second, and its last quarter of an hour by ten seconds.
//!
//! It is told the time, as whole seconds since it began. Only spans in which something happened
//! are kept, in memory that is set aside at the start.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use super::Tally;
use crate::util::time::Latencies;

const MINUTE: u64 = 60;
const PERIOD: u64 = 10;
/// The period that is under way is one of these, so that they cover a full 15 minutes.
const PERIODS: u64 = 91;
const PERIODS_IN_A_MINUTE: usize = (MINUTE / PERIOD) as usize;

/// The calls that ended within one second.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Second {
    /// All of them.
    pub calls: u64,
    /// Those that ended in the dependency's own error or failed response.
    pub failures: u64,
    /// Those that the policy gave up on, whether or not a fallback then ran.
    pub give_ups: u64,
    /// The median time of those that were admitted, in milliseconds, to within a tenth.
    pub p50_ms: Option<f64>,
    /// Their 99th percentile.
    pub p99_ms: Option<f64>,
}

/// What happened from the second `start` on.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub start: u64,
    pub tally: Tally,
    /// The median and the 99th percentile, in milliseconds.
    pub quantiles: [Option<f64>; 2],
}

#[derive(Clone)]
pub struct Timeline {
    current: Span,
    current_latencies: Latencies,
    seconds: VecDeque<Span>,
    periods: VecDeque<Span>,
    /// The latencies of the newest periods, each with its period's start.
    period_latencies: VecDeque<(u64, Latencies)>,
    troubled_since: Option<u64>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            current: Span::default(),
            current_latencies: Latencies::default(),
            seconds: VecDeque::with_capacity(MINUTE as usize + 1),
            periods: VecDeque::with_capacity(PERIODS as usize),
            period_latencies: VecDeque::with_capacity(PERIODS_IN_A_MINUTE),
            troubled_since: None,
        }
    }
}

impl Timeline {
    /// The tally of the second `now`. A thread that read the clock a little earlier than another
    /// gets that one's second.
    pub fn at(&mut self, now: u64) -> &mut Tally {
        if now > self.current.start {
            self.end_second();
            self.current.start = now;
        }
        &mut self.current.tally
    }

    pub fn time(&mut self, took: Duration) {
        self.current_latencies.record(took);
    }

    /// Takes in the second that is under way, for a copy that is about to be read.
    pub fn finish(mut self, now: u64) -> Finished {
        self.at(now);
        self.end_second();
        self.update_trouble();
        Finished(self)
    }

    fn end_second(&mut self) {
        let (start, tally) = (self.current.start, std::mem::take(&mut self.current.tally));
        if tally == Tally::default() {
            return;
        }
        // A silence ends the trouble, unless nothing has worked before it either.
        let last = self.seconds.back();
        if last.is_some_and(|it| it.start + MINUTE <= start && it.tally.successes > 0) {
            self.troubled_since = None;
        }
        let latencies = std::mem::take(&mut self.current_latencies);
        let second = Span { start, tally, quantiles: quantiles(&latencies) };
        push(&mut self.seconds, second, MINUTE as usize + 1);
        self.add_to_period(second, &latencies);
        self.update_trouble();
    }

    fn add_to_period(&mut self, second: Span, latencies: &Latencies) {
        let start = second.start - second.start % PERIOD;
        if self.periods.back().is_none_or(|period| period.start != start) {
            push(&mut self.periods, Span { start, ..Span::default() }, PERIODS as usize);
            push(&mut self.period_latencies, (start, Latencies::default()), PERIODS_IN_A_MINUTE);
        }
        if let (Some(period), Some((_, all))) =
            (self.periods.back_mut(), self.period_latencies.back_mut())
        {
            all.merge(latencies);
            period.tally += second.tally;
            period.quantiles = quantiles(all);
        }
    }

    fn update_trouble(&mut self) {
        self.troubled_since = if self.total(MINUTE).is_troubled() {
            let went_wrong =
                |second: &&Span| second.tally.is_troubled() || second.tally.is_mostly_lost();
            let first = || self.last(MINUTE).find(went_wrong).unwrap_or(&self.current).start;
            Some(self.troubled_since.unwrap_or_else(first))
        } else {
            None
        };
    }

    /// Returns the last `seconds` seconds, including the current one.
    fn last(&self, seconds: u64) -> impl Iterator<Item = &Span> {
        self.seconds.iter().filter(move |second| second.start + seconds > self.current.start)
    }

    fn total(&self, seconds: u64) -> Tally {
        let mut total = Tally::default();
        self.last(seconds).for_each(|second| total += second.tally);
        total
    }
}

/// A timeline up to one moment.
pub struct Finished(Timeline);

impl Finished {
    /// Up to 60 whole seconds, oldest first.
    pub fn seconds(&self) -> Vec<Second> {
        let now = self.0.current.start;
        let second = |start| {
            let Span { tally, quantiles: [p50_ms, p99_ms], .. } =
                self.0.seconds.iter().find(|it| it.start == start).copied().unwrap_or_default();
            let Tally { calls, failures, give_ups, .. } = tally;
            Second { calls, failures, give_ups, p50_ms, p99_ms }
        };
        (now.saturating_sub(MINUTE)..now).map(second).collect()
    }

    pub fn periods(&self) -> impl Iterator<Item = Span> {
        let is_recent = |period: &Span| period.start + PERIODS * PERIOD > self.0.current.start;
        self.0.periods.iter().copied().filter(is_recent)
    }

    /// Sums up the last minute. The quantiles are those of the periods that lie wholly within it.
    pub fn last_minute(&self) -> Span {
        let start = (self.0.current.start + 1).saturating_sub(MINUTE);
        let mut all = Latencies::default();
        for (_, latencies) in self.0.period_latencies.iter().filter(|(at, _)| *at >= start) {
            all.merge(latencies);
        }
        Span { start, tally: self.0.total(MINUTE), quantiles: quantiles(&all) }
    }

    /// The second in which the present trouble began.
    pub fn troubled_since(&self) -> Option<u64> {
        self.0.troubled_since
    }

    /// The newest calls: those of the last 10 s, or else of the minute.
    pub fn newest(&self) -> Tally {
        let newest = self.0.total(PERIOD);
        if newest.admitted() > 0 { newest } else { self.0.total(MINUTE) }
    }

    /// Whether most of the newest calls are lost.
    pub fn is_failing(&self) -> bool {
        self.0.troubled_since.is_some() && self.newest().is_mostly_lost()
    }
}

fn push<T>(queue: &mut VecDeque<T>, item: T, most: usize) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

fn quantiles(latencies: &Latencies) -> [Option<f64>; 2] {
    [0.5, 0.99].map(|share| Some(latencies.quantile(share)?.as_micros() as f64 / 1e3))
}
