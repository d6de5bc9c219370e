//! One call's wait for a slot.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::adaptive::Adaptive;
use super::compartment::Compartment;
use super::queue::{Place, Turn};
use super::{Bulkhead, Shared};
use crate::engine::keyed::Entry;
use crate::engine::nesting::Loan;
use crate::engine::{Hold, Invoker, StepContext};
use crate::telemetry::{Counted, Metric};
use crate::util::time::Moment;

static QUEUED: Metric = Metric::new("resilience_bulkhead_queued", "Calls that wait for a slot.");

pub struct Waiter {
    pub entry: Entry<Compartment>,
    pub since: Moment,
    place: Place,
    counted: Counted,
    /// The wait for the slot of the attempt that this call is made in, which a sibling has now.
    loan: Option<LoanWait>,
}

type LoanWait = Pin<Box<dyn Future<Output = Option<Hold>> + Send + Sync>>;

impl Waiter {
    #[inline(never)]
    pub fn join<Set, Inv: Invoker>(
        entry: Entry<Compartment>,
        loan: Option<Arc<Loan>>,
        Bulkhead { options, shared }: &Bulkhead,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &Context<'_>,
    ) -> Box<Self> {
        let (compartment, since) = (shared.compartments.get(&entry), call.now());
        let place =
            compartment.enqueue(&shared.limit, options, (call.priority(), since), cx.waker());
        let counted = call.reporter().count_in(&QUEUED, since);
        let loan = loan.map(|loan| Box::pin(loan.borrow()) as LoanWait);
        Box::new(Self { entry, since, place, counted, loan })
    }

    /// Gives the enclosing attempt's slot, if it is this call's turn to have it.
    pub fn poll_loan(&mut self, cx: &mut Context<'_>) -> Option<Hold> {
        let Poll::Ready(hold) = self.loan.as_mut()?.as_mut().poll(cx) else { return None };
        self.loan = None;
        hold
    }

    /// Whether the call has got a slot. If so it no longer counts as waiting, and if not it has
    /// yet to [leave](Self::leave).
    pub fn poll<Set, Inv: Invoker>(
        &self,
        bulkhead: &Bulkhead,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &Context<'_>,
    ) -> Poll<bool> {
        let compartment = bulkhead.shared.compartments.get(&self.entry);
        loop {
            match compartment.turn(self.place, cx.waker()) {
                (Turn::Granted, _) => {
                    call.reporter().count_out(&QUEUED, self.counted);
                    return Poll::Ready(true);
                }
                // A call that waits for a loan needs no room in the queue.
                (Turn::Refused, _) if self.loan.is_none() => return Poll::Ready(false),
                _ if !call.may_wait(cx) => return Poll::Ready(false),
                // With no other traffic, nobody else would see that the hold's time is up.
                (_, Some(held_until)) => {
                    ready!(call.poll_until(held_until));
                    let now = call.now().max(held_until);
                    let review = |adaptive: &mut Adaptive, load| adaptive.review(load, now);
                    let (_, changed) = compartment.adapt(&bulkhead.shared.limit, review);
                    bulkhead.report(changed, call);
                }
                (_, None) => {
                    let Some(patience) = bulkhead.options.queue_timeout else {
                        return Poll::Pending;
                    };
                    if patience.is_zero() {
                        return Poll::Ready(false);
                    }
                    return call.poll_until(self.since + patience).map(|()| false);
                }
            }
        }
    }

    /// Leaves without a slot.
    #[inline(never)]
    pub fn leave<Set, Inv: Invoker>(&self, bulkhead: &Bulkhead, call: &StepContext<'_, Set, Inv>) {
        self.withdraw(bulkhead, call);
        let compartment = bulkhead.shared.compartments.get(&self.entry);
        bulkhead.tell(compartment, call, |adaptive, _| adaptive.lost());
    }

    /// Gives up the place in the queue.
    pub fn withdraw<Set, Inv: Invoker>(
        &self,
        bulkhead: &Bulkhead,
        call: &StepContext<'_, Set, Inv>,
    ) {
        let Shared { compartments, limit, .. } = &*bulkhead.shared;
        call.reporter().count_out(&QUEUED, self.counted);
        compartments.get(&self.entry).withdraw(self.place, limit);
    }
}
