//! What follows an admission: a settlement, the server's reply, or the caller's leaving.

use std::sync::Arc;

use http::StatusCode;

use super::ledger::Receipt;
use super::passage::{Passage, Stage};
use super::server::Reply;
use super::{RateLimiter, replies};
use crate::engine::{Cancel, Has, StepContext};
use crate::errors::grpc::RESOURCE_EXHAUSTED;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Health, Verdict};
use crate::telemetry::event;
use crate::util::time::Moment;

impl RateLimiter {
    /// Lets an estimate be settled from now on.
    pub(super) fn admit(&self, passage: &mut Passage, receipt: Receipt) {
        passage.sent = receipt.sent;
        let Some(cost) = passage.charge.cost.as_ref().filter(|cost| cost.is_estimate()) else {
            return;
        };
        let (quotas, entry) = (self.quotas.clone(), passage.entry.clone());
        let limits = self.plans.of(passage.charge.plan).clone();
        let (estimate, booking) = (cost.amount, passage.booking.clone());
        cost.on_settle(Arc::as_ptr(&self.quotas).addr(), move |actual| {
            let (change, now) = ((0, i64::from(actual) - i64::from(estimate)), Moment::now());
            quotas.get(&entry).with(|ledger| {
                ledger.correct(&limits, change, receipt.at, now);
                ledger.more().known_spent = None;
                ledger.serve(now);
            });
            booking.inspect(|booking| booking.correct(&limits, change));
        });
    }

    #[inline(never)]
    pub(super) fn finish<Set: Has<RateLimiter>>(
        &self,
        mut passage: Passage,
        outcome: &mut Outcome,
        call: &mut StepContext<'_, Set>,
    ) {
        if passage.follows {
            self.follow(&passage, outcome, call);
        }
        call.tell_caller(Some(outcome), passage.headers.take());
    }

    fn follow<Set: Has<RateLimiter>>(
        &self,
        passage: &Passage,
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
        let is_news = self.quotas.get(&passage.entry).with(|ledger| {
            let is_news = ledger.more().server.hear(reply, passage.sent, self.longest_hold, now);
            ledger.serve(now);
            is_news
        });
        if let Some(pause) = reply.pause().filter(|pause| is_news && !pause.is_zero()) {
            event!(debug, call.reporter(), ?pause, "the server asks for a pause");
            self.hold_in_store(passage, pause.min(self.longest_hold));
        }
    }

    /// The time in the limiter's queue is not the dependency's.
    pub(super) fn abandon<Set: Has<RateLimiter>>(
        &self,
        mut passage: Passage,
        why: Cancel,
        call: &mut StepContext<'_, Set>,
    ) -> Cancel {
        let (limits, cost, now) = (self.plans.of(passage.charge.plan), passage.cost(), call.now());
        // A timeout's answer has the headers too.
        call.tell_caller(None, passage.headers.take());
        match passage.stage {
            Stage::Through => return why.after_waiting(passage.waited),
            Stage::Queued(place, _) => self
                .quotas
                .get(&passage.entry)
                .with(|ledger| ledger.leave(place, limits, cost, now)),
            Stage::Booked(..) => self.cancel_booking(&passage),
            Stage::New | Stage::Asked(_) | Stage::Keyless(_) => {}
        }
        call.own::<RateLimiter>().awaits_permit &= passage.latest <= passage.since;
        Cancel::Neutral
    }
}

/// A verdict of the user's own says so by being neutral.
fn says_too_many(verdict: &Verdict) -> bool {
    match (verdict.status, verdict.grpc) {
        _ if verdict.nested.is_some() => false,
        (_, Some(code)) => code == RESOURCE_EXHAUSTED,
        (Some(status), None) => status == StatusCode::TOO_MANY_REQUESTS,
        (None, None) => verdict.health == Health::Neutral,
    }
}
