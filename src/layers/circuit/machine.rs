//! A circuit's state machine. It is told the time, and holds no lock.

use std::time::Duration;

use super::CircuitBreakerOptions as Options;
use super::evidence::Evidence;
use crate::errors::verdict::Health;
use crate::telemetry::CircuitState;
use crate::util::time::Moment;

/// How long after its last fault, or its break's end, a circuit may be dropped for a newcomer.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(10 * 60);

/// The longest `retry_after` of a call that is refused while a probe runs.
const WHILE_PROBING: Duration = Duration::from_secs(1);

/// How long past its break a circuit counts as down, for readiness. It must lapse, since a process
/// that is not ready may get no calls to probe with.
const DOWN_PAST_BREAK: Duration = Duration::from_secs(15);

/// A probe that has run for twice as long as the last one took to fail, and this much more, is
/// likely to succeed.
const PROBE_MARGIN: Duration = Duration::from_millis(250);

/// Proof of admission. Its result counts only for as long as the state that issued it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub epoch: u64,
    pub is_probe: bool,
}

impl Ticket {
    /// The ticket of a call that a probe makes to the same circuit. Its fault reopens the circuit,
    /// but only the probe itself can close it.
    pub const INSIDE_PROBE: Self = Self { epoch: u64::MAX, is_probe: true };

    /// The ticket of a call that goes through [beside a probe](Machine::seems_back). Its result
    /// counts for nothing.
    pub const BESIDE_PROBE: Self = Self { epoch: 0, is_probe: false };
}

/// What an operator can have a circuit do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Isolate,
    Close,
    Reset,
}

#[derive(Debug)]
pub enum Phase {
    Closed(Evidence),
    Open {
        until: Moment,
    },
    HalfOpen {
        /// The epoch in which the phase began. Every later epoch belongs to a probe.
        since: u64,
        /// The epochs and starts of the probes that have a place, and how many have succeeded.
        running: Vec<(u64, Moment)>,
        passed: u32,
    },
    Isolated,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Closed(Evidence::default())
    }
}

#[derive(Debug, Default)]
pub struct Machine {
    pub phase: Phase,
    /// The epoch rises with every change of state and every probe.
    pub epoch: u64,
    /// How often the circuit has opened since it was last closed.
    pub breaks: u32,
    /// The time of the last fault, or the end of the last break.
    last_fault: Moment,
    /// Until this moment, a circuit that is open or half-open counts as down.
    down_until: Moment,
    /// When it last became half-open.
    probing_since: Moment,
    /// How long the last probe took to fail, if one has since the circuit was closed.
    probe_failed_after: Option<Duration>,
}

impl Machine {
    pub fn state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed(_) => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen { .. } => CircuitState::HalfOpen,
            Phase::Isolated => CircuitState::Isolated,
        }
    }

    /// What is left of the break, if there is one.
    pub fn pause(&self, now: Moment) -> Option<Duration> {
        match self.phase {
            Phase::Open { until } if now < until => Some(until.since(now)),
            _ => None,
        }
    }

    /// Returns a refused call's wait, which is short during a probe since that may end at once.
    pub fn retry_after(&self, options: &Options, now: Moment) -> Option<Duration> {
        match self.phase {
            Phase::Isolated => None,
            _ => self.pause(now).or(Some(options.break_duration.min(WHILE_PROBING))),
        }
    }

    /// Whether the break is over, and no probe has yet decided.
    pub fn awaits_probe(&self, now: Moment) -> bool {
        matches!(self.phase, Phase::Open { .. } | Phase::HalfOpen { .. })
            && self.pause(now).is_none()
    }

    /// Returns whether the dependency works, or `None` if it did not and that news is too old.
    pub fn is_up(&self, now: Moment) -> Option<bool> {
        match self.phase {
            Phase::Closed(_) | Phase::HalfOpen { passed: 1.., .. } => Some(true),
            Phase::Isolated => Some(false),
            Phase::Open { .. } | Phase::HalfOpen { .. } => (now < self.down_until).then_some(false),
        }
    }

    /// Keeps a circuit down while a probe has its place, or a dependency that hangs would look
    /// ready between one timeout and the next.
    pub fn stay_down(&mut self, probe_lasts: Duration, now: Moment) {
        if now < self.down_until {
            self.down_until = self.down_until.max(now + probe_lasts + DOWN_PAST_BREAK);
        }
    }

    pub fn is_probing(&self) -> bool {
        matches!(&self.phase, Phase::HalfOpen { running, .. } if !running.is_empty())
    }

    /// Returns whether a probe has long outlasted the last one that failed. If the 503s came at once
    /// and an answer takes 8 s, waiting for that answer would add 8 s to the outage.
    pub fn seems_back(&self, now: Moment) -> bool {
        let outlasts =
            |failed: Duration| self.probing_since + failed + failed + PROBE_MARGIN <= now;
        self.is_probing() && self.probe_failed_after.is_some_and(outlasts)
    }

    pub fn admit(&mut self, options: &Options, now: Moment) -> Option<Ticket> {
        let breaks = self.breaks;
        match &mut self.phase {
            Phase::Closed(_) => Some(Ticket { epoch: self.epoch, is_probe: false }),
            Phase::Isolated => None,
            Phase::Open { until } if now < *until => None,
            Phase::Open { .. } => {
                self.probing_since = now;
                self.enter(Phase::HalfOpen {
                    since: self.epoch + 1,
                    running: Vec::new(),
                    passed: 0,
                });
                self.admit(options, now)
            }
            Phase::HalfOpen { running, passed, .. } => {
                let last_break = break_after(breaks.saturating_sub(1), options);
                // A reload may have lowered `probes` to what has passed already.
                if running.len() >= options.probes.saturating_sub(*passed).max(1) as usize {
                    let oldest =
                        running.iter().position(|(_, since)| *since + last_break <= now)?;
                    running.remove(oldest);
                }
                self.epoch += 1;
                running.push((self.epoch, now));
                self.stay_down(last_break, now);
                Some(Ticket { epoch: self.epoch, is_probe: true })
            }
        }
    }

    pub fn record(
        &mut self,
        ticket: Ticket,
        health: Health,
        cause: u64,
        options: &Options,
        now: Moment,
    ) {
        match &mut self.phase {
            Phase::Closed(evidence) if ticket.epoch == self.epoch => match health {
                Health::Good => evidence.success(options, now),
                Health::Bad if evidence.fault(cause, options, now) => self.open(options, now),
                Health::Bad => self.last_fault = now,
                Health::Neutral => {}
            },
            // A probe that has lost its place counts too, or a dependency that has become slower
            // than the break would never get its circuit back.
            Phase::HalfOpen { since, running, passed } if ticket.epoch > *since => {
                running.retain(|(epoch, _)| *epoch != ticket.epoch);
                match health {
                    Health::Good if *passed + 1 >= options.probes => self.reset(),
                    Health::Good => *passed += 1,
                    Health::Bad => {
                        self.probe_failed_after = Some(now.since(self.probing_since));
                        self.open(options, now);
                    }
                    Health::Neutral => {}
                }
            }
            _ => {}
        }
    }

    /// Returns how long a closed circuit has gone without a success, if it knows.
    pub fn silence(&self, now: Moment) -> Option<Duration> {
        let Phase::Closed(evidence) = &self.phase else { return None };
        Some(now.since(evidence.last_success()?))
    }

    /// Whether it is closed and has no fault to forget.
    pub fn is_clean(&self) -> bool {
        matches!(&self.phase, Phase::Closed(evidence) if evidence.has_no_faults())
    }

    pub fn is_idle(&self, now: Moment) -> bool {
        self.is_clean()
            || (self.last_fault + FORGOTTEN_AFTER <= now && self.state() != CircuitState::Isolated)
    }

    fn open(&mut self, options: &Options, now: Moment) {
        self.open_until(now + break_after(self.breaks, options), self.breaks.saturating_add(1));
    }

    pub fn repeat_break(&mut self, options: &Options, now: Moment) {
        self.open_until(now + break_after(self.breaks.saturating_sub(1), options), self.breaks);
    }

    pub fn open_until(&mut self, until: Moment, breaks: u32) {
        (self.breaks, self.last_fault) = (breaks, until);
        self.down_until = until + DOWN_PAST_BREAK;
        self.enter(Phase::Open { until });
    }

    pub fn apply(&mut self, order: Order) {
        match order {
            Order::Isolate => self.isolate(),
            Order::Close => self.close(),
            Order::Reset => self.reset(),
        }
    }

    pub fn isolate(&mut self) {
        self.enter(Phase::Isolated);
    }

    /// Closes the circuit. If it reopens before a probe has succeeded, the break keeps growing.
    pub fn close(&mut self) {
        if self.state() != CircuitState::Closed {
            self.enter(Phase::default());
        }
    }

    pub fn reset(&mut self) {
        (self.breaks, self.probe_failed_after) = (0, None);
        self.enter(Phase::default());
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.epoch += 1;
    }
}

/// The length of the break that follows so many others.
fn break_after(breaks: u32, options: &Options) -> Duration {
    let doubled = options.break_duration.saturating_mul(2u32.saturating_pow(breaks));
    doubled.min(options.max_break_duration.unwrap_or(options.break_duration))
}

#[cfg(test)]
pub mod tests {
    use CircuitState::{Closed, HalfOpen, Isolated, Open};
    use Health::{Bad, Good, Neutral};

    use super::*;
    use crate::util::time::testing::{at, secs};

    /// It opens on one fault, for 10 s.
    pub fn options() -> Options {
        Options::default().failure_threshold(1).break_duration(secs(10))
    }

    pub fn call(
        machine: &mut Machine,
        health: Health,
        options: &Options,
        now: u64,
    ) -> CircuitState {
        let ticket = machine.admit(options, at(now)).unwrap();
        machine.record(ticket, health, 0, options, at(now));
        machine.state()
    }

    #[test]
    fn the_break_doubles_up_to_its_limit_and_starts_over_after_a_success() {
        let (mut machine, options, mut now) =
            (Machine::default(), options().max_break_duration(Some(secs(30))), 0);
        for (health, pause) in [(Bad, 10), (Bad, 20), (Bad, 30), (Good, 0), (Bad, 10)] {
            call(&mut machine, health, &options, now);
            assert_eq!(machine.pause(at(now)).unwrap_or_default(), secs(pause));
            now += pause;
            assert_eq!(machine.admit(&options, at(now - 1)).is_none(), health == Bad);
            assert_eq!(
                (
                    machine.pause(at(now)),
                    machine.awaits_probe(at(now)),
                    machine.awaits_probe(at(now - 1))
                ),
                (None, health == Bad, false)
            );
        }
    }

    #[test]
    fn a_probe_keeps_its_place_for_as_long_as_the_break_before_it() {
        let (mut machine, options) =
            (Machine::default(), options().max_break_duration(Some(secs(30))));
        assert_eq!([0, 10].map(|now| call(&mut machine, Bad, &options, now)), [Open; 2]);
        let admitted = [30, 49, 50].map(|now| machine.admit(&options, at(now)).is_some());
        assert_eq!(admitted, [true, false, true]);
    }

    #[test]
    fn so_many_probes_run_and_all_must_succeed() {
        let (mut machine, options) = (Machine::default(), options().probes(3));
        call(&mut machine, Bad, &options, 0);
        assert_eq!(
            [Good, Neutral].map(|health| call(&mut machine, health, &options, 10)),
            [HalfOpen; 2]
        );
        assert!(!machine.is_probing());
        let [Some(first), Some(second), None] = [(); 3].map(|()| machine.admit(&options, at(10)))
        else {
            panic!("not two more probes")
        };
        assert!(machine.is_probing() && first.is_probe);
        let states = [second, first].map(|ticket| {
            machine.record(ticket, Good, 0, &options, at(11));
            machine.state()
        });
        assert_eq!(states, [HalfOpen, Closed]);
    }

    #[test]
    fn a_result_counts_only_in_the_state_that_admitted_it() {
        let (mut machine, options) = (Machine::default(), options());
        let early = machine.admit(&options, at(0)).unwrap();
        call(&mut machine, Bad, &options, 0);
        let [Some(stuck), None, Some(probe)] =
            [10, 19, 20].map(|now| machine.admit(&options, at(now)))
        else {
            panic!("the probe did not lose its place at 20")
        };
        let states =
            [(early, Good), (stuck, Good), (early, Bad), (probe, Bad)].map(|(ticket, health)| {
                machine.record(ticket, health, 0, &options, at(21));
                machine.state()
            });
        assert_eq!(states, [HalfOpen, Closed, Closed, Closed]);
    }

    #[test]
    fn it_may_be_forgotten_ten_minutes_after_its_last_trouble_unless_it_is_isolated() {
        let (mut machine, options) = (Machine::default(), options().failure_threshold(2));
        assert!(machine.is_idle(at(0)));
        for (state, idle_from) in [(Closed, 605), (Open, 615)] {
            assert_eq!(call(&mut machine, Bad, &options, 5), state);
            assert_eq!(
                [idle_from - 1, idle_from].map(|now| machine.is_idle(at(now))),
                [false, true]
            );
        }
        machine.isolate();
        assert_eq!(
            (machine.state(), machine.is_idle(at(9_999)), machine.admit(&options, at(9_999))),
            (Isolated, false, None)
        );
        machine.close();
        assert_eq!((machine.is_clean(), machine.breaks), (true, 1));
    }

    #[test]
    fn a_refused_call_hears_of_the_break_or_the_probe_and_of_no_end_to_an_isolation() {
        let (mut machine, options) =
            (Machine::default(), options().max_break_duration(Some(secs(99))));
        assert_eq!([0, 10].map(|now| call(&mut machine, Bad, &options, now)), [Open; 2]);
        machine.repeat_break(&options, at(30));
        let waits = [35, 50].map(|now| machine.retry_after(&options, at(now)));
        assert_eq!(waits, [Some(secs(15)), Some(WHILE_PROBING)]);
        machine.apply(Order::Isolate);
        assert_eq!(machine.retry_after(&options, at(35)), None);
    }
}
