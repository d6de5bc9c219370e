//! Reports each call to the adaptive limit.

use std::sync::atomic::Ordering;
use std::time::Duration;

use http::StatusCode;

use super::Bulkhead;
use super::adaptive::{Adaptive, Bounds, Cohort, Ending, Load};
use super::slots::Slots;
use crate::engine::keyed::Entry;
use crate::engine::{Has, StepContext};
use crate::errors::outcome::Outcome;
use crate::errors::verdict::Health;
use crate::errors::{Fault, grpc};
use crate::options::{Per, Priority};
use crate::telemetry::{Metric, OperationId, event};

static LIMIT: Metric = Metric::new("resilience_bulkhead_limit", "Where an adaptive limit stands.");

/// The adaptive limit scales its waits to this if the policy sets no timeout.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

impl Bulkhead {
    /// Returns whether a call that has just arrived may ask for a slot.
    #[inline(never)]
    pub(super) fn may_request_slot<Set: Has<Bulkhead>>(
        &self,
        slots: &Slots,
        call: &mut StepContext<'_, Set>,
    ) -> bool {
        let is_hedge = std::mem::replace(&mut call.own::<Bulkhead>().has_asked_for_slot, true);
        let (now, deadline) = (call.now(), call.lane.deadline);
        if !slots.is_check_due(now) {
            return true;
        }
        let is_ours = !deadline.is_none() && !deadline.is_callers();
        let bounds = Bounds {
            timeout: if is_ours { deadline.budget() } else { USUAL_TIMEOUT },
            min: self.options.min_concurrency.unwrap_or(1),
            max: self.options.max_concurrency,
        };
        let passes = self.notify(slots, call, |adaptive, load| adaptive.arrive(bounds, load, now));
        call.priority() == Priority::Critical
            || (passes != Some(false) && !(is_hedge && slots.cap().is_some()))
    }

    pub(super) fn notify<Set: Has<Bulkhead>, R>(
        &self,
        slots: &Slots,
        call: &StepContext<'_, Set>,
        record: impl FnOnce(&mut Adaptive, Load) -> R,
    ) -> Option<R> {
        // A call keeps the options that it began with, which a reload may have replaced.
        self.shared.is_adaptive.load(Ordering::SeqCst).then(|| {
            let (answer, changed) = slots.adapt(&self.shared.limit, record);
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
pub fn ending<Set: Has<Bulkhead>>(outcome: &Outcome, call: &StepContext<'_, Set>) -> Ending {
    let failure = match outcome {
        Outcome::Failed(failure) if failure.verdict.nested.is_none() => failure,
        Outcome::Success if !call.request.was_turned_away() => {
            return call.took.map_or(Ending::Other, Ending::Served);
        }
        _ => return Ending::Other,
    };
    let verdict = &failure.verdict;
    let says_too_many = verdict.status == Some(StatusCode::TOO_MANY_REQUESTS)
        || verdict.grpc == Some(grpc::RESOURCE_EXHAUSTED);
    match failure.fault {
        Fault::Timeout { .. } if verdict.health == Health::Bad => timed_out(call),
        _ if says_too_many && verdict.fault => Ending::TooMany,
        _ => Ending::Other,
    }
}

pub fn timed_out<Set: Has<Bulkhead>>(call: &StepContext<'_, Set>) -> Ending {
    call.took.map_or(Ending::Other, Ending::TimedOut)
}
