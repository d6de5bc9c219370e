//! One call's wait for a slot.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::adaptive::Adaptive;
use super::queue::{Position, WaitState};
use super::slots::Slots;
use super::{Bulkhead, Shared};
use crate::engine::keyed::Entry;
use crate::engine::nesting::Loan;
use crate::engine::{Has, Hold, StepContext};
use crate::telemetry::{Counted, Metric};
use crate::util::time::Moment;

static QUEUED: Metric = Metric::new("resilience_bulkhead_queued", "Calls that wait for a slot.");

pub struct Waiter {
    pub entry: Entry<Slots>,
    pub since: Moment,
    position: Position,
    /// When it stops waiting.
    refused_at: Moment,
    counted: Counted,
    /// The wait for the slot of the attempt that this call is made in, which a sibling has now.
    loan: Option<LoanWait>,
}

type LoanWait = Pin<Box<dyn Future<Output = Option<Hold>> + Send + Sync>>;

impl Waiter {
    #[inline(never)]
    pub fn join<Set: Has<Bulkhead>>(
        entry: Entry<Slots>,
        loan: Option<Arc<Loan>>,
        Bulkhead { options, shared }: &Bulkhead,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Box<Self> {
        let (slots, since) = (shared.slots_by_key.get(&entry), call.now());
        let position = slots.enqueue(&shared.limit, options, (call.priority(), since), cx.waker());
        let counted = call.reporter().count_in(&QUEUED, since);
        let loan = loan.map(|loan| Box::pin(loan.borrow()) as LoanWait);
        let mut refused_at = options.queue_timeout.map_or(Moment::NEVER, |timeout| since + timeout);
        if options.adaptive && loan.is_none() {
            refused_at = refused_at.min(slots.refuses_at(since, call.lane.deadline.at()));
        }
        Box::new(Self { entry, since, position, refused_at, counted, loan })
    }

    /// Gives the enclosing attempt's slot, if it is this call's turn to have it.
    pub fn poll_loan(&mut self, cx: &mut Context<'_>) -> Option<Hold> {
        let Poll::Ready(hold) = self.loan.as_mut()?.as_mut().poll(cx) else { return None };
        self.loan = None;
        hold
    }

    /// Whether the call has got a slot. If so it no longer counts as waiting, and if not it has
    /// yet to [leave](Self::leave).
    pub fn poll<Set: Has<Bulkhead>>(
        &self,
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<bool> {
        let slots = bulkhead.shared.slots_by_key.get(&self.entry);
        loop {
            match slots.wait_state(self.position, cx.waker()) {
                (WaitState::Granted, _) => {
                    call.reporter().count_out(&QUEUED, self.counted);
                    return Poll::Ready(true);
                }
                // A call that waits for a loan needs no room in the queue.
                (WaitState::Refused, _) if self.loan.is_none() => return Poll::Ready(false),
                // A drain ends the wait. A call that only the adaptive limit has held back then runs.
                _ if !call.may_wait(cx) => {
                    let passes = slots.cap().is_some() && slots.try_pass(&bulkhead.shared.limit);
                    if passes {
                        self.withdraw(bulkhead, call);
                    }
                    return Poll::Ready(passes);
                }
                _ if self.refused_at <= call.now() => return Poll::Ready(false),
                // With no other traffic, nobody else would see that the trial's time is up.
                (_, Some(review_at)) if review_at < self.refused_at => {
                    ready!(call.poll_until(review_at));
                    let now = call.now().max(review_at);
                    let review = |adaptive: &mut Adaptive, load| adaptive.review(load, now);
                    let (_, changed) = slots.adapt(&bulkhead.shared.limit, now, review);
                    bulkhead.report(changed, call);
                }
                _ if self.refused_at == Moment::NEVER => return Poll::Pending,
                _ => return call.poll_until(self.refused_at).map(|()| false),
            }
        }
    }

    /// Leaves without a slot.
    pub fn leave<Set: Has<Bulkhead>>(&self, bulkhead: &Bulkhead, call: &mut StepContext<'_, Set>) {
        self.withdraw(bulkhead, call);
        let slots = bulkhead.shared.slots_by_key.get(&self.entry);
        bulkhead.notify(slots, call, |adaptive, _| adaptive.lost());
    }

    /// Gives up the place in the queue.
    pub fn withdraw<Set: Has<Bulkhead>>(&self, bulkhead: &Bulkhead, call: &StepContext<'_, Set>) {
        let Shared { slots_by_key, limit, .. } = &*bulkhead.shared;
        call.reporter().count_out(&QUEUED, self.counted);
        slots_by_key.get(&self.entry).withdraw(self.position, limit);
    }
}
