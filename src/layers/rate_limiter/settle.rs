//! What follows an admission: a settlement, the server's reply, or the caller's leaving.

use std::sync::Arc;

use http::StatusCode;

use super::admission::{Admission, Stage};
use super::ledger::Receipt;
use super::server::Reply;
use super::{RateLimiter, replies};
use crate::engine::{Cancel, Has, StepContext};
use crate::errors::grpc::RESOURCE_EXHAUSTED;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Health, Verdict};
use crate::telemetry::event;
use crate::util::time::Moment;

impl RateLimiter {
    /// Records the admission, and lets `Cost::settle` correct an estimated cost from now on.
    pub(super) fn admit(&self, admission: &mut Admission, receipt: Receipt) {
        admission.sent = receipt.sent;
        let Some(cost) = admission.charge.cost.as_ref().filter(|cost| cost.is_estimate()) else {
            return;
        };
        let (quotas, entry) = (self.quotas.clone(), admission.entry.clone());
        let limits = admission.limits(self).clone();
        let (estimate, booking) = (cost.amount, admission.booking.clone());
        cost.on_settle(Arc::as_ptr(&self.quotas).addr(), move |actual| {
            let (change, now) = ((0, i64::from(actual) - i64::from(estimate)), Moment::now());
            quotas.get(&entry).with(|ledger| {
                ledger.correct(&limits, change, receipt.at, now);
                ledger.extras().cached_rejection = None;
                ledger.serve(now);
            });
            booking.inspect(|booking| booking.correct(&limits, change));
        });
    }

    pub(super) fn finish<Set: Has<RateLimiter>>(
        &self,
        mut admission: Admission,
        outcome: &mut Outcome,
        call: &mut StepContext<'_, Set>,
    ) {
        if admission.follows_server {
            self.follow(&admission, outcome, call);
        }
        call.add_response_headers(Some(outcome), admission.headers.take());
    }

    fn follow<Set: Has<RateLimiter>>(
        &self,
        admission: &Admission,
        outcome: &Outcome,
        call: &mut StepContext<'_, Set>,
    ) {
        let headers = call.request.headers(outcome);
        let mut reply = headers.map(replies::read).unwrap_or_default();
        if let Outcome::Failed(failure) = outcome {
            reply.hold = failure.verdict.retry_after.filter(|_| says_too_many(&failure.verdict));
        }
        if self.fleet.is_some() {
            // No node knows how much of a remainder the others have used.
            reply = Reply { hold: reply.pause(), ..Default::default() };
        }
        let now = call.now();
        let is_current = self.quotas.get(&admission.entry).with(|ledger| {
            let is_current =
                ledger.extras().server.record(reply, admission.sent, self.longest_hold, now);
            ledger.serve(now);
            is_current
        });
        if let Some(pause) = reply.pause().filter(|pause| is_current && !pause.is_zero()) {
            event!(debug, call.reporter(), ?pause, "the server asks for a pause");
            self.hold_in_store(admission, pause.min(self.longest_hold));
        }
    }

    /// Cancels a call, and returns the reason for the inner steps. The dependency is not blamed for
    /// the time that the call waited here.
    pub(super) fn abandon<Set: Has<RateLimiter>>(
        &self,
        mut admission: Admission,
        why: Cancel,
        call: &mut StepContext<'_, Set>,
    ) -> Cancel {
        let (limits, cost, now) = (admission.limits(self), admission.cost(), call.now());
        // The response to a timeout carries the quota headers too.
        call.add_response_headers(None, admission.headers.take());
        let quota = self.quotas.get(&admission.entry);
        match admission.stage {
            Stage::Admitted => return why.after_waiting(admission.waited),
            Stage::Queued(id, _) => quota.with(|ledger| ledger.leave(id, limits, cost, now)),
            Stage::Booked(..) => self.cancel_booking(&admission),
            Stage::New
            | Stage::AwaitingSlot(..)
            | Stage::AwaitingStore { .. }
            | Stage::Keyless(_) => {}
        }
        // Only an attempt that may wait has set the flag, so a hedge that may not leaves it alone.
        if admission.latest > admission.since {
            call.own::<RateLimiter>().awaits_permit = false;
        }
        Cancel::Neutral
    }
}

/// Returns whether a fault means "too many requests". A user's classifier, which has no status,
/// says so with a neutral verdict.
fn says_too_many(verdict: &Verdict) -> bool {
    match (verdict.status, verdict.grpc) {
        _ if verdict.nested.is_some() => false,
        (_, Some(code)) => code == RESOURCE_EXHAUSTED,
        (Some(status), None) => status == StatusCode::TOO_MANY_REQUESTS,
        (None, None) => verdict.health == Health::Neutral,
    }
}
