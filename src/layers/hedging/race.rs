//! Races the lanes of a call whose first attempt is slow or has failed. A *lane* is one run of the
//! steps inside hedging, with its own bulkhead slot and its own retries.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Hedging;
use crate::engine::{Cancel, DeferredFault, Denial, Stack, Step, StepContext};
use crate::errors::FaultView;
use crate::errors::outcome::{Exhausted, Failure, Outcome};
use crate::errors::verdict::Resend;
use crate::telemetry::{Metric, event};
use crate::util::time::Moment;

pub static HEDGES: Metric = Metric::new("resilience_hedging_attempts_total", "Hedges started.");
pub static HEDGES_WON: Metric =
    Metric::new("resilience_hedging_successes_total", "Calls that a hedge won.");

struct OpenLane<Inner> {
    /// A hedge's steps. Those of the first lane stay in the hedging step.
    hedge: Option<Box<Inner>>,
    opened_at: Moment,
    /// Whether the lane got past the bulkhead and the breaker.
    ran: bool,
    /// The number of its latest attempt.
    attempt: Option<u32>,
}

impl<Inner> OpenLane<Inner> {
    fn steps<'a>(&'a mut self, first: &'a mut Inner) -> &'a mut Inner {
        self.hedge.as_deref_mut().unwrap_or(first)
    }
}

pub struct Race<Inner> {
    lanes: Vec<OpenLane<Inner>>,
    /// How many lanes were opened and not refused, and how many of them ran.
    opened: u32,
    ran: u32,
    /// Whether the last lane that was due could not be opened.
    is_cut_short: bool,
    /// Whether the budget has denied the lane that was to follow the last fault.
    is_over_budget: bool,
    /// Whether a fault has ruled out any further lane.
    is_closed: bool,
    /// When to open the next lane, if at all.
    next: Option<Moment>,
    /// The last fault, or else the first refusal.
    last_failure: Option<Outcome>,
    /// The one result that the breaker gets if no lane succeeds.
    deferred: Option<DeferredFault>,
}

impl<Inner> Race<Inner> {
    /// Starts the race once the first lane has `ended` or is due a hedge. Returns the outcome if
    /// that ends the call.
    #[inline(never)]
    pub fn begin<Set: Stack>(
        ended: Option<Outcome>,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
    ) -> Result<Box<Self>, Outcome> {
        let first = OpenLane {
            hedge: None,
            opened_at: call.history.started,
            ran: call.history.attempts > 0,
            attempt: call.history.attempts.checked_sub(1),
        };
        let mut race = Self {
            lanes: Vec::new(),
            opened: 1,
            ran: first.ran.into(),
            is_cut_short: false,
            is_over_budget: false,
            is_closed: false,
            next: Some(call.now()),
            last_failure: None,
            deferred: None,
        };
        match ended {
            Some(outcome) => race.lane_ended(&first, outcome, hedging, call).map_or(Ok(()), Err)?,
            None => race.lanes.push(first),
        }
        Ok(Box::new(race))
    }

    #[inline(never)]
    pub fn poll<Set: Stack>(
        &mut self,
        first: &mut Inner,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome>
    where
        Inner: Step<Set>,
    {
        loop {
            if let Some(winner) = self.poll_lanes(first, hedging, call, cx) {
                if self.lanes.first().is_some_and(|lane| lane.hedge.is_none()) {
                    first.cancel(call, Cancel::Neutral);
                    hedging.learn(call);
                }
                self.cancel(first, call, Cancel::Neutral);
                return Poll::Ready(winner);
            }
            self.apply_server_pushback(first, hedging, call);

            // A failed response may hold the very connection that another attempt needs.
            let waits_alone = self.lanes.is_empty() && self.next.is_some_and(|at| at > call.now());
            if let Some(Outcome::Failed(failure)) = &mut self.last_failure
                && (waits_alone || self.lanes.iter().any(|lane| lane.ran))
            {
                failure.value = None;
            }
            match self.next {
                Some(at) if at > call.now() && call.may_wait(cx) => ready!(call.poll_until(at)),
                Some(_) => {}
                None if self.lanes.is_empty() => return self.give_up(call),
                None => return Poll::Pending,
            }
            self.open_lane(hedging, call);
        }
    }

    /// Polls every lane, until one has an outcome that ends the call.
    fn poll_lanes<Set: Stack>(
        &mut self,
        first: &mut Inner,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Option<Outcome>
    where
        Inner: Step<Set>,
    {
        let mut index = 0;
        while let Some(lane) = self.lanes.get_mut(index) {
            if !lane.ran && call.now() < call.history.not_before {
                index += 1;
                continue;
            }
            let had_transaction = call.history.has_transaction;
            // `ran` is set before the poll, so that an attempt which panics is not refunded.
            let had_run = std::mem::replace(&mut lane.ran, true);
            let (polled, begun) = call.poll_watching(lane.steps(first), cx);
            lane.ran = had_run || begun.number.is_some();
            lane.attempt = begun.number.or(lane.attempt);
            self.ran += u32::from(lane.ran && !had_run);
            // The lane that begins a write or a transaction goes on alone. A write may have begun
            // on another thread, and so in a lane other than the one that was just polled.
            let writer = call
                .writer()
                .and_then(|writer| self.lanes.iter().position(|lane| lane.attempt == Some(writer)));
            let began_transaction = call.history.has_transaction && !had_transaction;
            if let Some(alone) = writer.or(began_transaction.then_some(index)) {
                let is_dropped = alone != index;
                if is_dropped {
                    call.discard_outcome();
                }
                self.drop_lanes(first, call, |at, _| at != alone);
                index = 0;
                if is_dropped {
                    continue;
                }
            }
            let Poll::Ready(outcome) = polled else {
                index += 1;
                continue;
            };
            let lane = self.lanes.remove(index);
            if let Some(winner) = self.lane_ended(&lane, outcome, hedging, call) {
                return Some(winner);
            }
        }
        None
    }

    /// Handles a lane's outcome, and returns it if it ends the call.
    fn lane_ended<Set: Stack>(
        &mut self,
        lane: &OpenLane<Inner>,
        outcome: Outcome,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Outcome> {
        self.deferred = call.deferred.take().or(self.deferred.take());
        match outcome {
            Outcome::Refused(_) => {
                // Another lane would be refused too, so only a fault opens the next.
                self.next = None;
                self.refund_if_never_ran(lane, call);
                self.last_failure.get_or_insert(outcome);
            }
            Outcome::Failed(failure) if failure.verdict.fault && !call.is_in_doubt() => {
                self.next = self.after_fault(hedging, &failure, call);
                self.last_failure = Some(Outcome::Failed(failure));
            }
            winner => {
                match winner {
                    Outcome::Success if lane.hedge.is_some() => {
                        call.reporter().count(&HEDGES_WON);
                        event!(debug, call.reporter(), "a hedge won");
                    }
                    Outcome::Success => hedging.learn(call),
                    _ => {}
                }
                return Some(winner);
            }
        }
        None
    }

    /// Returns when to open the next lane after this fault, if at all.
    fn after_fault<Set: Stack>(
        &mut self,
        hedging: &Hedging,
        failure: &Failure,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Moment> {
        if failure.verdict.resend == Resend::Never && failure.verdict.nested.is_none() {
            hedging.forfeit_allowance(call);
        }
        // A request that provably never ran may be sent again, even if it may not be hedged.
        let may_hedge = hedging.applies(call) || failure.verdict.resend == Resend::Always;
        self.is_closed |=
            self.opened >= hedging.options.max_attempts || !may_hedge || !call.may_resend(failure);
        let at = call.next_start(Duration::ZERO)?;
        (!self.is_closed && call.rewind(!self.lanes.is_empty())).then_some(at)
    }

    /// Keeps lanes that have yet to run from starting while a server's wait lasts.
    fn apply_server_pushback<Set: Stack>(
        &mut self,
        first: &mut Inner,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
    ) where
        Inner: Step<Set>,
    {
        if call.now() >= call.history.not_before {
            return;
        }
        let opened = self.opened;
        self.drop_lanes(first, call, |_, lane| !lane.ran);
        let is_wanted = self.next.is_some() || (self.opened < opened && !self.is_closed);
        // A lane that is still open retries when the wait ends, and has its time before a hedge.
        let delay = if self.lanes.is_empty() { Duration::ZERO } else { hedging.delay(call) };
        self.next = match call.next_start(Duration::ZERO) {
            Some(at) if is_wanted => Some((at + delay).max(self.next.unwrap_or_default())),
            _ => None,
        };
    }

    fn open_lane<Set: Stack>(&mut self, hedging: &Hedging, call: &mut StepContext<'_, Set>)
    where
        Inner: Default,
    {
        self.next = None;
        let overlaps = !self.lanes.is_empty();
        let is_too_late = call.now() >= call.lane.deadline.at() || call.is_draining();
        if is_too_late || call.has_written() || (overlaps && !hedging.applies(call)) {
            return;
        }
        if overlaps && !hedging.take_allowance(call) {
            self.is_cut_short = true;
            return;
        }
        let prepared = call.prepare_another(overlaps);
        self.is_cut_short =
            prepared == Err(Denial::CannotReplay) || (overlaps && prepared.is_err());
        self.is_over_budget = !overlaps && prepared == Err(Denial::OverBudget);
        if prepared.is_err() {
            return;
        }
        call.reporter().count(&HEDGES);
        call.rules().identity.traffic.count(|tally| tally.hedges += 1);
        event!(debug, call.reporter(), "hedging");
        let hedge = Some(Box::default());
        self.lanes.push(OpenLane { hedge, opened_at: call.now(), ran: false, attempt: None });
        self.opened += 1;
        self.next = hedging.next_hedge(self.opened, call);
    }

    fn drop_lanes<Set: Stack>(
        &mut self,
        first: &mut Inner,
        call: &mut StepContext<'_, Set>,
        is_dropped: impl Fn(usize, &OpenLane<Inner>) -> bool,
    ) where
        Inner: Step<Set>,
    {
        for at in (0..self.lanes.len()).rev() {
            if is_dropped(at, &self.lanes[at]) {
                self.lanes[at].steps(first).cancel(call, Cancel::Neutral);
                let lane = self.lanes.remove(at);
                self.refund_if_never_ran(&lane, call);
            }
        }
    }

    /// Refunds the budget for a lane that never ran, and stops counting that lane.
    fn refund_if_never_ran<Set: Stack>(
        &mut self,
        lane: &OpenLane<Inner>,
        call: &mut StepContext<'_, Set>,
    ) {
        if !lane.ran {
            self.opened -= 1;
            if lane.hedge.is_some() {
                call.refund();
            }
        }
    }

    fn give_up<Set: Stack>(&mut self, call: &StepContext<'_, Set>) -> Poll<Outcome> {
        if let Some(Outcome::Failed(failure)) = &mut self.last_failure {
            // A nested give-up is passed on as it is, and is not counted.
            if failure.verdict.nested.is_none() {
                if let Some(record) = self.deferred.take() {
                    record(call.view(failure));
                }
                let exhausted = Exhausted::Hedges(call.history.attempts);
                if self.is_over_budget {
                    failure.exhausted.get_or_insert(exhausted);
                } else if self.ran > 1 && !self.is_cut_short && !call.has_written() {
                    failure.exhausted = Some(exhausted);
                }
            }
        }
        // The first lane always opens, so if no lane is left there is a failure.
        self.last_failure.take().map_or(Poll::Pending, Poll::Ready)
    }

    pub fn cancel<Set: Stack>(
        &mut self,
        first: &mut Inner,
        call: &mut StepContext<'_, Set>,
        why: Cancel,
    ) -> Cancel
    where
        Inner: Step<Set>,
    {
        // If an earlier lane has failed, the dependency is to blame for the time that was lost.
        let mut blame = if self.deferred.is_some() { why } else { Cancel::Neutral };
        for lane in &mut self.lanes {
            let why = why.after_running(call.now().since(lane.opened_at));
            let why = lane.steps(first).cancel(call, why);
            if why.blames() {
                blame = why;
            }
        }
        for lane in std::mem::take(&mut self.lanes) {
            self.refund_if_never_ran(&lane, call);
        }
        if let Some(record) = call.deferred.take().or(self.deferred.take())
            && blame.blames()
        {
            record(FaultView::TIMEOUT);
        }
        blame
    }
}
