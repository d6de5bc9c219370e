//! Permits that come from this process's own ledger.

use std::task::{Context, Poll, ready};

use super::RateLimiter;
use super::ledger::{Fit, Receipt};
use super::passage::{Passage, Spent, Stage};
use super::queue::{Place, Turn};
use crate::engine::{Stack, StepContext};
use crate::util::time::Moment;

impl RateLimiter {
    pub(super) fn ask_ledger(&self, passage: &mut Passage, now: Moment) -> Result<Stage, Spent> {
        let (plan, cost, latest) = (passage.charge.plan, passage.cost(), passage.latest.max(now));
        let limits = self.plans.of(plan);
        let asked = self.quotas.get(&passage.entry).with(|ledger| {
            if self.options.follow_server {
                ledger.more();
            }
            ledger.serve(now);
            match ledger.fit_behind_queue(limits, cost, now) {
                fit if fit.at > latest => Err(fit),
                fit if fit.at <= now || self.options.dry_run => {
                    Ok(Ok(ledger.take(limits, cost, fit.at)))
                }
                fit => Ok(Err(Stage::Queued(ledger.join(limits.clone(), cost, fit.at, now), fit))),
            }
        });
        match asked {
            Ok(Ok(receipt)) => Ok(self.admit_locally(passage, receipt, now)),
            Ok(Err(queued)) => Ok(queued),
            Err(fit) => self.refuse_locally(passage, (fit.tightest, fit.at.since(now)), now),
        }
    }

    pub(super) fn poll_queue<Set: Stack>(
        &self,
        place: Place,
        expected: Fit,
        passage: &mut Passage,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<Stage, Spent>> {
        let (now, latest, cost) = (call.now(), passage.latest, passage.cost());
        let (quota, limits) = (self.quotas.get(&passage.entry), self.plans.of(passage.charge.plan));
        let look_again = match quota.with(|ledger| ledger.turn(place, cx.waker(), now)) {
            Turn::Now(receipt) => {
                return Poll::Ready(Ok(self.admit_locally(passage, receipt, now)));
            }
            Turn::First(fit) => fit.at,
            // The first in line wakes the next, unless nobody polls it.
            Turn::Behind if now < expected.at => expected.at,
            Turn::Behind => latest,
        };
        if now < look_again && look_again <= latest && call.may_wait(cx) {
            ready!(call.poll_until(look_again));
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let fit = quota.with(|ledger| {
            ledger.leave(place, limits, cost, now);
            ledger.fit_behind_queue(limits, cost, now)
        });
        Poll::Ready(self.refuse_locally(passage, (fit.tightest, fit.at.since(now)), now))
    }

    fn admit_locally(&self, passage: &mut Passage, receipt: Receipt, now: Moment) -> Stage {
        self.write_local_headers(passage, None, now);
        self.admit(passage, receipt);
        Stage::Through
    }

    pub(super) fn refuse_locally(
        &self,
        passage: &mut Passage,
        spent: Spent,
        now: Moment,
    ) -> Result<Stage, Spent> {
        self.write_local_headers(passage, Some(spent), now);
        Err(spent)
    }

    fn write_local_headers(&self, passage: &mut Passage, spent: Option<Spent>, now: Moment) {
        if self.options.headers.is_some() {
            let limits = self.plans.of(passage.charge.plan);
            let balances =
                self.quotas.get(&passage.entry).with(|ledger| ledger.balances(limits, now));
            self.write_headers(passage, balances, spent);
        }
    }
}
