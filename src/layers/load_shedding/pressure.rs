//! Tells an overload from a stall or a burst, and decides which calls to shed. It is told the time.

use std::time::Duration;

use crate::options::Priority;
use crate::util::time::Moment;

/// A lag is an overload once it has made this many ticks and calls late, for this long. Chance does
/// not keep a server at half load busy for that many calls in a row, if they are of one size.
const LATE_TICKS: u32 = 3;
const LATE_CALLS: u32 = 40;
const LASTING: Duration = Duration::from_millis(300);

/// The backlog of a stall gets this many times the stall's length to clear. That is enough at up
/// to three quarters of full load.
const STALLS_TO_CATCH_UP: u32 = 4;

/// An overload is over when the runtime has kept up for this share of a span.
const SPAN: Duration = Duration::from_secs(1);
const KEPT_UP: f64 = 0.5;

/// The lag from which a call is shed, in multiples of `max_lag`, if 0, 1 or 2 lower priorities are
/// in use. The gaps let the lowest priority take the whole cut where that is enough.
const THRESHOLDS: [u32; 3] = [1, 4, 6];

pub struct Pressure {
    max_lag: Duration,
    state: State,
    /// When a call of each priority last came.
    seen: [Moment; Priority::ALL.len()],
}

enum State {
    Calm,
    /// The runtime is behind, and may yet catch up by itself.
    Behind(Episode),
    Shedding {
        since: Moment,
        kept_up: Duration,
    },
}

/// A stretch of time in which every tick was late.
struct Episode {
    began: Moment,
    ticks: u32,
    /// How late the last tick was.
    last_lag: Option<Duration>,
    calls: u32,
    /// When a tick or a call last ran.
    last_progress: Moment,
    /// The longest time in which neither did.
    stall: Duration,
    /// The sum of the lengths of the late calls' polls, in seconds, and of their squares.
    work: f64,
    work_squared: f64,
}

impl Episode {
    /// Returns whether the lag is the work of many polls, and not of a few long ones.
    ///
    /// This is Kish's effective sample size. Seven handlers that block for 100 ms count as seven,
    /// however many quick calls wait behind them, and chance often lines up seven.
    fn has_many_causes(&self, now: Moment) -> bool {
        let work = self.work.max(now.since(self.began).as_secs_f64());
        work * work >= f64::from(LATE_CALLS) * self.work_squared
    }

    fn has_lasted(&mut self, lag: Duration, now: Moment) -> bool {
        self.stall = self.stall.max(now.since(self.last_progress));
        self.last_progress = self.last_progress.max(now);
        // Ticks wait in the queue too, so they become rare while it grows.
        (self.ticks >= LATE_TICKS || self.last_lag.is_some_and(|last| lag > last))
            && self.calls >= LATE_CALLS
            && self.has_many_causes(now)
            && self.began + LASTING + self.stall.saturating_mul(STALLS_TO_CATCH_UP) <= now
    }
}

impl Pressure {
    pub fn new(max_lag: Duration) -> Self {
        Self { max_lag, state: State::Calm, seen: Default::default() }
    }

    /// Records that the timer fired `lag` late. `seen` says which priorities came since the last
    /// tick.
    pub fn tick(&mut self, lag: Duration, seen: [bool; Priority::ALL.len()], now: Moment) {
        self.seen.iter_mut().zip(seen).filter(|(_, seen)| *seen).for_each(|(at, _)| *at = now);
        let is_late = lag > self.max_lag;
        match &mut self.state {
            State::Shedding { since, kept_up } => {
                if lag <= self.max_lag / 4 {
                    *kept_up += self.max_lag / 4 + lag;
                }
                let span = now.since(*since);
                if span >= SPAN.max(self.max_lag.saturating_mul(20)) {
                    self.state = match *kept_up >= span.mul_f64(KEPT_UP) {
                        true => State::Calm,
                        false => State::Shedding { since: now, kept_up: Duration::ZERO },
                    };
                }
            }
            _ if is_late => self.record_lag(lag, now, |episode| {
                (episode.ticks, episode.last_lag) = (episode.ticks.saturating_add(1), Some(lag));
            }),
            _ => self.state = State::Calm,
        }
    }

    /// Returns whether to shed a call that has found the runtime more than `max_lag` behind.
    pub fn should_shed(&mut self, priority: Priority, lag: Duration, now: Moment) -> bool {
        self.record_lag(lag, now, |episode| episode.calls = episode.calls.saturating_add(1));
        let lower = self.seen[priority.rank() + 1..].iter().filter(|at| now <= **at + SPAN);
        self.is_overloaded()
            && priority != Priority::Critical
            && lag > self.max_lag.saturating_mul(THRESHOLDS[lower.count()])
    }

    /// Records that one poll of a late call has kept its thread for this long.
    pub fn record_poll(&mut self, length: Duration) {
        if let State::Behind(episode) = &mut self.state {
            episode.work += length.as_secs_f64();
            episode.work_squared += length.as_secs_f64().powi(2);
        }
    }

    pub fn is_overloaded(&self) -> bool {
        matches!(self.state, State::Shedding { .. })
    }

    fn record_lag(&mut self, lag: Duration, now: Moment, count: impl FnOnce(&mut Episode)) {
        if let State::Calm = self.state {
            // The first tick or call after a stall finds a lag as long as the stall.
            let episode = Episode {
                began: now,
                ticks: 0,
                last_lag: None,
                calls: 0,
                last_progress: now,
                stall: lag,
                work: 0.0,
                work_squared: 0.0,
            };
            self.state = State::Behind(episode);
        }
        if let State::Behind(episode) = &mut self.state {
            count(episode);
            if episode.has_lasted(lag, now) {
                self.state = State::Shedding { since: now, kept_up: Duration::ZERO };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::Priority::{Background, Critical, Low, Normal};
    use crate::util::time::testing::{at_millis as at, millis};

    const NOBODY: [bool; 4] = [false; 4];

    /// When it first sheds, with a call and a tick each so many milliseconds, and the lag by then.
    fn first_shed(calls: usize, ticks: u64, lag: impl Fn(u64) -> u64) -> (Pressure, Option<u64>) {
        let mut pressure = Pressure::new(millis(20));
        let first = (0..3_000).step_by(calls).find(|now| {
            if now % ticks == 0 {
                pressure.tick(millis(lag(*now)), NOBODY, at(*now));
            }
            lag(*now) > 20 && pressure.should_shed(Normal, millis(lag(*now)), at(*now))
        });
        (pressure, first)
    }

    #[test]
    fn a_lag_must_outlast_four_stalls_and_make_enough_calls_and_ticks_late() {
        assert_eq!(first_shed(1, 10, |_| 30).1, Some(420));
        assert_eq!(first_shed(1, 10, |now| if now == 0 { 500 } else { 30 }).1, Some(2_300));
        assert_eq!(first_shed(20, 20, |_| 30).1, Some(780));
        assert_eq!(first_shed(1, 1_000, |_| 30).1, Some(2_000));
        assert_eq!(first_shed(1, 1_000, |now| 30 + now / 100).1, Some(420));
        assert_eq!(first_shed(1, 10, |now| if now % 400 == 0 { 20 } else { 30 }).1, None);
    }

    #[test]
    fn quick_calls_behind_long_polls_do_not_hasten_the_verdict() {
        // Each poll has 20 quick calls behind it. Short polls are judged as if none were timed.
        for (poll, expected) in [(5, 420), (110, 4_400), (300, 12_000)] {
            let mut pressure = Pressure::new(millis(20));
            let first = (0..20_000).step_by(poll as usize).find(|now| {
                pressure.tick(millis(30), NOBODY, at(*now));
                let is_shed = (0..20).any(|_| pressure.should_shed(Normal, millis(30), at(*now)));
                pressure.record_poll(millis(poll));
                is_shed
            });
            assert!((expected..=expected + poll).contains(&first.unwrap()), "{poll}: {first:?}");
        }
    }

    #[test]
    fn the_lowest_priority_in_use_goes_first_and_critical_never() {
        let mut pressure = first_shed(1, 10, |_| 30).0;
        pressure.tick(millis(30), [true; 4], at(500));
        let mut least_lag = |priority, now| {
            (0..999).find(|lag| pressure.should_shed(priority, millis(*lag), at(now)))
        };
        let all = [Background, Low, Normal, Critical];
        assert_eq!(all.map(|it| least_lag(it, 1_500)), [Some(21), Some(81), Some(121), None]);
        assert_eq!(least_lag(Normal, 1_501), Some(21));
    }

    #[test]
    fn an_overload_ends_after_a_second_in_half_of_which_the_runtime_kept_up() {
        // Each tick that is on time stands for 5 ms and its own lag.
        for (lag, every, expected) in
            [(0, 10, Some(1_420)), (0, 20, None), (5, 20, Some(1_420)), (6, 10, None)]
        {
            let mut pressure = first_shed(1, 10, |_| 30).0;
            let ended = (420 + every..4_000).step_by(every as usize).find(|now| {
                pressure.tick(millis(lag), NOBODY, at(*now));
                !pressure.is_overloaded()
            });
            assert_eq!(ended, expected, "{lag} {every}");
        }
    }
}
