use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::adaptive::Ending;
use super::sampler::{self, Arrival, Sampler};
use super::slots::Slots;
use super::waiter::Waiter;
use super::{Bulkhead, Release, Shared};
use crate::engine::keyed::Entry;
use crate::engine::nesting::{self, Address, Loan};
use crate::engine::rules::Rules;
use crate::engine::{
    BodyEnd, Cancel, ExecutionPlan, GuardsBody, Has, Hold, Note, Orphan, Step, StepContext,
};
use crate::errors::outcome::{Outcome, Refusal};
use crate::options::Per;
use crate::telemetry::{Counted, Metric, OperationId, Reporter, Side};
use crate::util::time::nanos;

static RUNNING: Metric = Metric::new("resilience_bulkhead_running", "Calls that hold a slot.");

#[derive(Default)]
pub struct BulkheadStep<Inner> {
    inner: Inner,
    state: State,
    /// Nanoseconds spent in the queue.
    waited: u64,
    /// Set while a call runs under an adaptive limit.
    sampler: Option<Sampler>,
}

#[derive(Default)]
enum State {
    #[default]
    Outside,
    Queued(Box<Waiter>),
    Running(Slot),
    /// The slot is shared with attempts in the background, or with a call that has borrowed it.
    Shared(Box<SharedSlot>),
}

struct SharedSlot {
    hold: Hold,
    slots: Address,
    /// Whether it is the slot of the attempt that this call is made in.
    is_borrowed: bool,
}

/// One of the bulkhead's slots. It has no `Drop`, so every way out of the step must free it.
struct Slot {
    entry: Entry<Slots>,
    counted: Counted,
}

impl Slot {
    fn slots(&self, bulkhead: &Bulkhead) -> Address {
        Address::of(bulkhead.shared.slots_by_key.get(&self.entry))
    }

    #[inline(always)]
    fn free(&self, bulkhead: &Bulkhead, was_stream: bool, reporter: Reporter<'_>) {
        reporter.count_out(&RUNNING, self.counted);
        bulkhead.shared.slots_by_key.get(&self.entry).leave(&bulkhead.shared.limit, was_stream);
    }

    /// Only an adaptive limit tells streams from other calls. Returns whether this is one.
    fn begin_stream(&self, Bulkhead { options, shared }: &Bulkhead) -> bool {
        if options.adaptive {
            shared.slots_by_key.get(&self.entry).begin_stream(&shared.limit);
        }
        options.adaptive
    }

    fn into_owned<Set: Has<Bulkhead>>(self, call: &StepContext<'_, Set>) -> OwnedSlot<Set> {
        let (plan, operation) = (call.shared_plan.clone(), call.operation.clone());
        OwnedSlot { slot: self, is_stream: false.into(), plan, operation }
    }
}

/// A slot that may outlive its call, and that frees itself when it is dropped.
struct OwnedSlot<Set: Has<Bulkhead>> {
    slot: Slot,
    is_stream: AtomicBool,
    plan: Arc<ExecutionPlan<Set>>,
    operation: OperationId,
}

impl<Set: Has<Bulkhead>> Drop for OwnedSlot<Set> {
    fn drop(&mut self) {
        if let Some(bulkhead) = self.plan.strategies.get() {
            self.slot.free(
                bulkhead,
                *self.is_stream.get_mut(),
                self.plan.rules.reporter(&self.operation),
            );
        }
    }
}

impl<Set: Has<Bulkhead>, Inner: Step<Set>> Step<Set> for BulkheadStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { state, waited, sampler, inner, .. } = self;
        let bulkhead = call.strategy();
        if let Some(bulkhead) = bulkhead
            && matches!(state, State::Outside | State::Queued(_))
        {
            if let Err(refusal) = ready!(state.poll_enter(bulkhead, waited, call, cx)) {
                // A fixed limit for each caller is that caller's quota.
                let per = &bulkhead.options.per;
                if !bulkhead.options.adaptive && !matches!(per, Per::Policy | Per::Operation) {
                    call.note_over_quota(per);
                }
                return Poll::Ready(call.refuse(refusal));
            }
            if bulkhead.options.adaptive && !state.is_borrowed() {
                *sampler = Sampler::start(bulkhead, call);
            }
        }
        match (bulkhead, &*state) {
            (Some(bulkhead), State::Running(slot)) => {
                call.lane.bulkhead = Some(slot.slots(bulkhead));
            }
            (_, State::Shared(slot)) => {
                (call.lane.bulkhead, call.lane.hold) = (Some(slot.slots), Some(slot.hold.clone()));
            }
            _ => {}
        }
        call.took = None;
        let polled = inner.poll(call, cx);
        let Some(bulkhead) = bulkhead else { return polled };
        (call.lane.bulkhead, call.lane.hold) = (None, None);
        if call.orphan == Orphan::Running && bulkhead.is_short_of_slots(call) {
            call.orphan = Orphan::InTheWay;
        }
        state.hand_over_loan(bulkhead, call);
        // Only the first attempt is measured. The wait for a retry is not the dependency's latency.
        if bulkhead.options.adaptive
            && (polled.is_ready() || call.took.is_some())
            && let Some(sampler) = sampler.take()
        {
            sampler.end(sampler::ending(&polled, call), bulkhead, call);
        }
        if let Poll::Ready(outcome) = &polled {
            if bulkhead.lasts_until_body_ends(outcome, call) {
                state.keep_for_body(bulkhead, call);
            }
            state.leave(bulkhead, call);
            *waited = 0;
        }
        polled
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { state, waited, inner, sampler, .. } = self;
        let why = match state {
            State::Queued(_) => Cancel::Neutral,
            _ => why.after_waiting(Duration::from_nanos(std::mem::take(waited))),
        };
        let why = inner.cancel(call, why);
        if let Some(bulkhead) = call.strategy() {
            state.hand_over_loan(bulkhead, call);
            if let Some(sampler) = sampler.take() {
                let ending = call.took.map_or(
                    Ending::Left(Duration::ZERO),
                    if why.blames() { Ending::TimedOut } else { Ending::Left },
                );
                sampler.end(ending, bulkhead, call);
            }
            state.leave(bulkhead, call);
        }
        why
    }
}

impl Bulkhead {
    fn full(&self, entry: &Entry<Slots>) -> Refusal {
        Refusal::Bulkhead { limit: self.shared.slots_by_key.get(entry).limit(&self.shared.limit) }
    }

    /// Returns whether the next call may need this one's slot. Under a fixed limit it always may.
    #[cold]
    fn is_short_of_slots<Set: Has<Self>>(&self, call: &StepContext<'_, Set>) -> bool {
        let Shared { slots_by_key, limit, .. } = &*self.shared;
        let (true, Ok(key)) = (self.options.adaptive, call.key(&self.options.per)) else {
            return true;
        };
        let entry = slots_by_key.find_or_share(key, self);
        let slots = slots_by_key.get(&entry);
        slots.cap().is_some() || slots.running() > slots.limit(limit) / 2
    }

    /// Whether the slot stays taken while the response streams. A hedged call's failed attempt
    /// frees it for the next.
    #[inline(always)]
    fn lasts_until_body_ends<Set: Has<Bulkhead>>(
        &self,
        outcome: &Outcome,
        call: &StepContext<'_, Set>,
    ) -> bool {
        // A body this small fits a socket's buffer, so the dependency is done with it. If it held the
        // slot, a caller who reads only after all of its calls have returned would wait for itself.
        const SMALL_BODY: u64 = 64 * 1024;

        let until_body_end = match self.options.release {
            Some(release) => release == Release::BodyEnd,
            None => call.facts.side == Side::Client,
        };
        until_body_end
            && call.request.streams(outcome)
            && call.request.content_length(outcome).is_none_or(|length| length > SMALL_BODY)
            && !(call.lane.is_hedged && outcome.is_fault())
    }
}

impl GuardsBody for Bulkhead {
    /// A note that holds an [`OwnedSlot`] frees it by being dropped.
    fn end(&self, note: Note, _: BodyEnd<'_>, rules: &Rules, operation: &OperationId) {
        if let Some(entry) = Entry::restore(note.entry) {
            let slot = Slot { entry, counted: Counted(note.number) };
            slot.free(self, self.options.adaptive, rules.reporter(operation));
        }
    }
}

impl State {
    #[inline(always)]
    fn poll_enter<Set: Has<Bulkhead>>(
        &mut self,
        bulkhead: &Bulkhead,
        waited: &mut u64,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        if let Self::Outside = self {
            let Shared { slots_by_key, limit, .. } = &*bulkhead.shared;
            let entry = slots_by_key.find_or_share(call.key(&bulkhead.options.per)?, bulkhead);
            let (slots, options) = (slots_by_key.get(&entry), &bulkhead.options);
            let address = Address::of(slots);
            let loan = if nesting::is_in_attempt() { Loan::of_enclosing(address) } else { None };
            if let Some(hold) = loan.as_ref().and_then(Loan::try_borrow) {
                *self = Self::borrowed(hold, address);
                return Poll::Ready(Ok(()));
            }
            let arrival =
                if options.adaptive { bulkhead.arrive(slots, call) } else { Arrival::Asks };
            let may_ask = arrival != Arrival::Refused;
            if may_ask
                && (slots.try_enter(limit) || (arrival == Arrival::Scouts && slots.try_pass(limit)))
            {
                self.run(entry, bulkhead, call);
                return Poll::Ready(Ok(()));
            }
            // An adaptive limit may hold calls back, and lets critical ones pass, by way of the queue.
            if !may_ask || (options.max_queued_actions == 0 && !options.adaptive) {
                return Poll::Ready(Err(bulkhead.full(&entry)));
            }
            *self = Self::Queued(Waiter::join(entry, loan, bulkhead, call, cx));
        }
        self.poll_queue(bulkhead, waited, call, cx)
    }

    #[cold]
    fn poll_queue<Set: Has<Bulkhead>>(
        &mut self,
        bulkhead: &Bulkhead,
        waited: &mut u64,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        let Self::Queued(waiter) = self else { return Poll::Ready(Ok(())) };
        if let Some(hold) = waiter.poll_loan(cx) {
            *waited = nanos(call.now().since(waiter.since));
            waiter.withdraw(bulkhead, call);
            *self =
                Self::borrowed(hold, Address::of(bulkhead.shared.slots_by_key.get(&waiter.entry)));
            return Poll::Ready(Ok(()));
        }
        if !ready!(waiter.poll(bulkhead, call, cx)) {
            let full = bulkhead.full(&waiter.entry);
            self.leave(bulkhead, call);
            return Poll::Ready(Err(full));
        }
        if let Self::Queued(waiter) = std::mem::take(self) {
            *waited = nanos(call.now().since(waiter.since));
            self.run(waiter.entry, bulkhead, call);
        }
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn run<Set: Has<Bulkhead>>(
        &mut self,
        entry: Entry<Slots>,
        bulkhead: &Bulkhead,
        call: &StepContext<'_, Set>,
    ) {
        let counted = call.reporter().count_in(&RUNNING, call.history.started);
        *self = Self::Running(Slot { entry, counted });
        if call.is_in_background() {
            self.share(bulkhead, call);
        }
    }

    fn borrowed(hold: Hold, slots: Address) -> Self {
        Self::Shared(Box::new(SharedSlot { hold, slots, is_borrowed: true }))
    }

    fn is_borrowed(&self) -> bool {
        matches!(self, Self::Shared(slot) if slot.is_borrowed)
    }

    /// Lets the slot outlive the call, and gives a share in it.
    #[cold]
    fn share<Set: Has<Bulkhead>>(
        &mut self,
        bulkhead: &Bulkhead,
        call: &StepContext<'_, Set>,
    ) -> Option<Hold> {
        *self = match std::mem::take(self) {
            Self::Running(slot) => {
                let slots = slot.slots(bulkhead);
                let hold = Arc::new(slot.into_owned(call));
                Self::Shared(Box::new(SharedSlot { hold, slots, is_borrowed: false }))
            }
            other => other,
        };
        let Self::Shared(slot) = self else { return None };
        Some(slot.hold.clone())
    }

    /// An inner call on another task may outlive the attempt whose slot it has borrowed.
    fn hand_over_loan<Set: Has<Bulkhead>>(
        &mut self,
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set>,
    ) {
        if let Some(loan) = call.unreturned_loan.take()
            && let Some(hold) = self.share(bulkhead, call)
        {
            loan.hand_over(hold);
        }
    }

    fn keep_for_body<Set: Has<Bulkhead>>(
        &mut self,
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set>,
    ) {
        let note = match std::mem::take(self) {
            Self::Running(slot) => {
                slot.begin_stream(bulkhead);
                Note { entry: slot.entry.erase(), number: slot.counted.0 }
            }
            // The lender may want its slot for another call before it reads this body.
            Self::Shared(slot) if slot.is_borrowed => return,
            Self::Shared(slot) => {
                if let Some(owned) = slot.hold.downcast_ref::<OwnedSlot<Set>>() {
                    owned.is_stream.store(owned.slot.begin_stream(bulkhead), Relaxed);
                }
                Note { entry: Entry::Held(slot.hold), number: 0 }
            }
            Self::Outside | Self::Queued(_) => return,
        };
        call.guard_body::<Bulkhead>(note);
    }

    #[inline(always)]
    fn leave<Set: Has<Bulkhead>>(&mut self, bulkhead: &Bulkhead, call: &mut StepContext<'_, Set>) {
        match std::mem::take(self) {
            Self::Running(slot) => slot.free(bulkhead, false, call.reporter()),
            Self::Queued(waiter) => waiter.leave(bulkhead, call),
            Self::Outside | Self::Shared(_) => {}
        }
    }
}
