//! Reports each call to the adaptive limit.

use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::Duration;

use super::Bulkhead;
use super::adaptive::{Adaptive, Bounds, Cohort, Ending, Load};
use super::slots::Slots;
use crate::engine::keyed::Entry;
use crate::engine::{Has, StepContext};
use crate::errors::Fault;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::Health;
use crate::options::{Per, Priority};
use crate::telemetry::{Metric, OperationId, event};

static LIMIT: Metric = Metric::new("resilience_bulkhead_limit", "Where an adaptive limit stands.");

/// The adaptive limit scales its waits to this if the policy sets no timeout.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

/// What a call that has just arrived does about a slot.
#[derive(PartialEq)]
pub enum Arrival {
    Asks,
    /// It passes the cap and the queue, to find out whether the dependency has stalled.
    Scouts,
    /// It is a hedge, for which there is no room under a cap.
    Refused,
}

impl Bulkhead {
    /// Tells the adaptive limit of a call that has just arrived.
    #[inline(never)]
    pub(super) fn arrive<Set: Has<Bulkhead>>(
        &self,
        slots: &Slots,
        call: &mut StepContext<'_, Set>,
    ) -> Arrival {
        let is_hedge = std::mem::replace(&mut call.own::<Bulkhead>().has_asked_for_slot, true);
        let (now, deadline) = (call.now(), call.lane.deadline);
        if !slots.is_check_due(now) {
            return Arrival::Asks;
        }
        let is_ours = !deadline.is_none() && !deadline.is_callers();
        let timeout = if is_ours { deadline.budget() } else { USUAL_TIMEOUT };
        let (allowed, attempt) = match deadline.is_none() {
            // Without a deadline, no wait can make a call fail.
            true => (USUAL_TIMEOUT, Duration::ZERO),
            false => (
                deadline.at().since(now),
                call.rules().needs.attempt_limit.unwrap_or(Duration::MAX),
            ),
        };
        let bounds = Bounds {
            timeout,
            allowed,
            attempt,
            min: self.options.min_concurrency.unwrap_or(1),
            max: self.options.max_concurrency,
        };
        let is_upload = call.facts.has_long_upload;
        let is_scout = self
            .notify(slots, call, |adaptive, load| adaptive.arrive(bounds, is_upload, load, now));
        if is_scout == Some(true) {
            Arrival::Scouts
        } else if is_hedge && slots.cap().is_some() && call.priority() != Priority::Critical {
            Arrival::Refused
        } else {
            Arrival::Asks
        }
    }

    pub(super) fn notify<Set: Has<Bulkhead>, R>(
        &self,
        slots: &Slots,
        call: &mut StepContext<'_, Set>,
        record: impl FnOnce(&mut Adaptive, Load) -> R,
    ) -> Option<R> {
        // A call keeps the options that it began with, which a reload may have replaced.
        self.shared.is_adaptive.load(Ordering::SeqCst).then(|| {
            let (answer, changed) = slots.adapt(&self.shared.limit, call.now(), record);
            self.report(changed, call);
            answer
        })
    }

    pub(super) fn report<Set: Has<Bulkhead>>(
        &self,
        changed: Option<u32>,
        call: &StepContext<'_, Set>,
    ) {
        if let Some(limit) = changed {
            let is_own = self.options.per == Per::Operation;
            let reporter =
                call.rules().reporter(if is_own { call.operation } else { &OperationId::Whole });
            reporter.set(&LIMIT, limit);
            event!(debug, reporter, limit, "the bulkhead adapts");
        }
    }
}

/// A call that runs under an adaptive limit.
pub struct Sampler {
    entry: Entry<Slots>,
    cohort: Option<Cohort>,
}

impl Sampler {
    #[inline(never)]
    pub fn start<Set: Has<Bulkhead>>(
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Self> {
        let slots_by_key = &bulkhead.shared.slots_by_key;
        let entry = slots_by_key.find_or_share(call.key(&bulkhead.options.per).ok()?, bulkhead);
        let (slots, now) = (slots_by_key.get(&entry), call.now());
        let cohort = slots.cap().and_then(|_| {
            bulkhead.notify(slots, call, |adaptive, load| adaptive.admit(load, now))?
        });
        Some(Self { entry, cohort })
    }

    pub fn end<Set: Has<Bulkhead>>(
        &self,
        ending: Ending,
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set>,
    ) {
        let (slots, now) = (bulkhead.shared.slots_by_key.get(&self.entry), call.now());
        bulkhead.notify(slots, call, |adaptive, load| adaptive.end(self.cohort, ending, load, now));
    }
}

/// A quick failure or a 401 says nothing of how long the work takes.
pub fn ending<Set: Has<Bulkhead>>(polled: &Poll<Outcome>, call: &StepContext<'_, Set>) -> Ending {
    let Poll::Ready(outcome) = polled else {
        let timed_out = call
            .took
            .filter(|took| call.rules().needs.attempt_limit.is_some_and(|limit| *took >= limit));
        return timed_out.map_or(Ending::Other, Ending::TimedOut);
    };
    let failure = match outcome {
        Outcome::Failed(failure) if failure.verdict.nested.is_none() => failure,
        Outcome::Success if !call.request.was_turned_away() => {
            return call.took.map_or(Ending::Other, Ending::Served);
        }
        _ => return Ending::Other,
    };

    match failure.fault {
        Fault::Timeout { .. } if failure.verdict.health == Health::Bad => {
            call.took.map_or(Ending::Other, Ending::TimedOut)
        }

        _ => Ending::Other,
    }
}
