//! Permits that come from the fleet's store. Unlike the local queue, it books turns ahead.

use std::hash::Hasher;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::ledger::Receipt;
use super::passage::{Passage, Spent, Stage};
use super::{RateLimiter, Terms};
use crate::engine::keyed::OVERFLOW;
use crate::engine::{Stack, StepContext};
use crate::store::{
    self, Action, Answer, Fleet, Holder, Limit, OnError, Permit, StoreReply, StoreRequest,
};
use crate::util::time::Moment;

/// What a caller is told to wait who is denied because the store is away.
const STORE_AWAY: Duration = Duration::from_secs(1);

/// For how long a refusal is believed that a settlement on another node could have undone.
const MAY_CHANGE: Duration = Duration::from_secs(1);

pub enum Asked {
    /// A plain limiter asks as every release does.
    Permit(Answer<Permit>),
    Ledger(Answer<StoreReply>),
}

impl Asked {
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<StoreReply>> {
        let statement = |is_granted, wait| StoreReply { is_granted, wait, ..StoreReply::default() };
        match self {
            Self::Ledger(answer) => answer.poll(cx),
            Self::Permit(answer) => answer.poll(cx).map(|permit| match permit? {
                Permit::Granted(wait) => Some(statement(true, wait)),
                Permit::Refused(wait) => Some(statement(false, wait)),
            }),
        }
    }
}

/// The store's last refusal. Calls that would get the same need not ask.
pub struct KnownSpent {
    limits: Arc<[Limit]>,
    cost: u32,
    heard: Moment,
    outages: u64,
    statement: StoreReply,
}

impl KnownSpent {
    fn repeat(
        &self,
        limits: &Arc<[Limit]>,
        cost: u32,
        latest: Moment,
        now: Moment,
    ) -> Option<StoreReply> {
        let is_cost = limits.get(self.statement.tightest).is_some_and(|limit| limit.is_cost);
        let still_holds = !is_cost || (cost >= self.cost && now < self.heard + MAY_CHANGE);
        (Arc::ptr_eq(limits, &self.limits)
            && still_holds
            && latest < self.heard + self.statement.wait)
            .then(|| {
                let (mut statement, passed) = (self.statement.clone(), now.since(self.heard));
                statement.wait = statement.wait.saturating_sub(passed);
                statement
                    .balances
                    .iter_mut()
                    .for_each(|it| it.reset = it.reset.saturating_sub(passed));
                statement
            })
    }
}

/// What the store has taken for a call, so that it can be corrected.
#[derive(Clone)]
pub struct Booking {
    fleet: Fleet,
    name: String,
    at: u64,
}

impl Booking {
    pub fn correct(&self, limits: &Arc<[Limit]>, (calls, cost): (i64, i64)) {
        if (calls, cost) != (0, 0) {
            let action = Action::Correct { at: self.at, calls, cost };
            self.fleet
                .update_ledger(self.name.clone(), StoreRequest { limits: limits.clone(), action });
        }
    }
}

impl RateLimiter {
    /// `max_keys` also bounds what this node adds to the store.
    pub(super) fn name_in_store<Set: Stack>(&self, call: &mut StepContext<'_, Set>) -> String {
        let (policy, terms) = (call.rules().identity.name(), &Terms(self, call.now()));
        let name = call.holder(&self.options.per).key(policy);
        if call.key(&self.options.per).is_ok_and(|key| self.quotas.find(key, terms).is_ok()) {
            return name;
        }
        let mut hasher = store::caller_hasher();
        hasher.write(name.as_bytes());
        Holder::Overflow(hasher.finish() % OVERFLOW as u64).key(policy)
    }

    pub(super) fn ask_store(
        &self,
        fleet: &Fleet,
        passage: &mut Passage,
        now: Moment,
    ) -> Result<Stage, Spent> {
        let (limits, cost, latest) =
            (self.plans.of(passage.charge.plan), passage.cost(), passage.latest);
        let known = self.quotas.get(&passage.entry).with(|ledger| {
            let known = ledger.more.as_ref()?.known_spent.as_ref()?;
            known.repeat(limits, cost, latest, now).filter(|_| known.outages == fleet.outages())
        });
        if let Some(statement) = known {
            return self.refuse(passage, statement);
        }
        let (name, max_wait) = (passage.name.clone().unwrap_or_default(), latest.since(now));
        Ok(Stage::Asked(if self.options.needs_a_ledger() {
            let action = Action::Take { cost, max_wait };
            Asked::Ledger(
                fleet.update_ledger(name, StoreRequest { limits: limits.clone(), action }),
            )
        } else {
            let Limit { most: max_requests, window, burst, .. } = limits[0];
            Asked::Permit(
                fleet.take_permit(name, store::Quota { max_requests, window, burst, max_wait }),
            )
        }))
    }

    fn refuse(&self, passage: &mut Passage, statement: StoreReply) -> Result<Stage, Spent> {
        let spent = (statement.tightest, statement.wait);
        self.write_headers(passage, statement.balances, Some(spent));
        Err(spent)
    }

    pub(super) fn obey<Set: Stack>(
        &self,
        statement: Option<StoreReply>,
        passage: &mut Passage,
        call: &mut StepContext<'_, Set>,
    ) -> Result<Stage, Spent> {
        let (now, limits, cost) = (call.now(), self.plans.of(passage.charge.plan), passage.cost());
        let quota = self.quotas.get(&passage.entry);
        let Some(statement) = statement else {
            call.reporter().store_failed();
            return match self.fleet.as_ref().map(|fleet| fleet.options.on_error) {
                Some(OnError::Allow) => Ok(Stage::Through),
                Some(OnError::Deny) => Err((0, STORE_AWAY)),
                Some(OnError::Local) | None => self.ask_ledger(passage, now),
            };
        };
        if !statement.is_granted {
            let known = KnownSpent {
                limits: limits.clone(),
                cost,
                heard: now,
                outages: self.fleet.as_ref().map_or(0, Fleet::outages),
                statement: statement.clone(),
            };
            // Keys without room share one entry here, and another in the store.
            if !passage.name.as_ref().is_some_and(|name| name.contains(":overflow:")) {
                quota.with(|ledger| ledger.more().known_spent = Some(Box::new(known)));
            }
            return self.refuse(passage, statement);
        }
        let at = now + statement.wait;
        // Should the store go, this node knows what it has spent.
        let receipt = quota.with(|ledger| {
            let fits = ledger.fit_behind_queue(limits, cost, now).at <= at;
            fits.then(|| ledger.take(limits, cost, at))
        });
        if self.options.needs_a_ledger() {
            let booking = |(fleet, name)| Booking { fleet, name, at: statement.at };
            passage.booking = self.fleet.clone().zip(passage.name.clone()).map(booking);
        }
        self.write_headers(passage, statement.balances, None);
        Ok(Stage::Booked(if self.options.dry_run { now } else { at }, receipt.unwrap_or_default()))
    }

    /// If this node has heard of a hold since the booking, the call books anew when that is over.
    pub(super) fn poll_booked<Set: Stack>(
        &self,
        at: Moment,
        receipt: Receipt,
        passage: &mut Passage,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<Stage, Spent>> {
        let (quota, now) = (self.quotas.get(&passage.entry), call.now());
        let follows = self.options.follow_server && !self.options.dry_run;
        let held_until =
            if follows { quota.with(|ledger| ledger.more().server.held_until()) } else { at };
        let turn = at.max(held_until);
        let is_too_late =
            held_until > passage.latest.max(at).max(now) || (now < turn && !call.may_wait(cx));
        if !is_too_late && now < turn {
            ready!(call.poll_until(turn));
        }
        if held_until <= at && !is_too_late {
            self.admit(passage, receipt);
            return Poll::Ready(Ok(Stage::Through));
        }
        self.cancel_booking(passage);
        passage.booking = None;
        Poll::Ready(if is_too_late { Err((0, turn.since(now))) } else { Ok(Stage::New) })
    }

    pub(super) fn cancel_booking(&self, passage: &Passage) {
        let Some(booking) = &passage.booking else { return };
        booking.correct(self.plans.of(passage.charge.plan), (-1, -i64::from(passage.cost())));
        self.quotas.get(&passage.entry).with(|ledger| ledger.more().known_spent = None);
    }

    pub(super) fn hold_in_store(&self, passage: &Passage, pause: Duration) {
        if let (Some(fleet), Some(name)) = (&self.fleet, &passage.name) {
            fleet.update_ledger(
                name.clone(),
                StoreRequest { limits: self.plans.base.clone(), action: Action::Hold(pause) },
            );
        }
    }
}
