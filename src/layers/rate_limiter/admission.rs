//! The state machine that takes one call from asking for a permit to holding one.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::headers::Balances;
use super::ledger::{Fit, Ledger, Receipt};
use super::queue::WaiterId;
use super::quota::Quota;
use super::settle::tell_caller;
use super::shared::Booking;
use super::{QuotaEviction, RateLimiter, StepRole};
use crate::engine::keyed::Entry;
use crate::engine::{Has, StepContext};
use crate::errors::outcome::Refusal;
use crate::layers::server_limits::{Position, Segment};
use crate::options::{Charge, Cost, Priority};
use crate::store::{Answer, Limit, PendingSlot, Remaining, Slot, StoreReply};
use crate::telemetry::{Metric, Warning, event};
use crate::util::time::Moment;

pub static DRY_RUNS: Metric =
    Metric::new("resilience_rate_limit_dry_run_total", "Calls that a dry run would have rejected.");

pub struct Admission {
    pub entry: Entry<Quota>,
    pub charge: Charge,
    pub priority: Priority,
    pub stage: Stage,
    pub follows_server: bool,
    pub since: Moment,
    /// The call is rejected if its permit would come later than this.
    pub latest: Moment,
    pub waited: Duration,
    pub position: Position,
    /// The key's name in the store, if there is a store.
    pub name: Option<String>,
    /// What the call has taken in this process's ledger.
    pub receipt: Option<Receipt>,
    pub booking: Option<Booking>,
    /// What the caller is to be told in headers.
    pub balances: Option<Balances>,
    /// Whether the call was refused because the store was out of reach, and not for its quota.
    pub lacks_store: bool,
}

pub enum Stage {
    New,
    /// The server allows this call nothing until this moment. It holds no place in any queue.
    Paused(Moment),
    /// The key has too many requests in flight to the store. The call waits until this moment.
    AwaitingSlot(PendingSlot, Moment),
    AwaitingStore {
        asked: Answer<StoreReply>,
        /// The call keeps its slot until it has cached any rejection, which the next call reuses.
        _slot: Slot,
    },
    /// The call is in the local queue. The `Fit` is the turn that it expected when it joined.
    Queued(WaiterId, Fit),
    /// The store has booked a permit for this moment.
    Booked(Moment),
    Admitted,
    /// The call lacks what `per` needs for a key, or its cost can never fit.
    Refused(Refusal),
}

/// The index of the limit that rejects a call, and the wait that the caller is told.
pub type Rejection = (usize, Duration);

pub type Transition = Result<Stage, Rejection>;

impl Admission {
    pub fn limits<'a>(&self, limiter: &'a RateLimiter) -> &'a Arc<[Limit]> {
        limiter.plans.of(self.charge.plan)
    }

    pub fn cost(&self) -> u32 {
        amount(&self.charge)
    }
}

pub fn amount(charge: &Charge) -> u32 {
    charge.cost.as_ref().map_or(1, |cost| cost.amount)
}

impl RateLimiter {
    /// Returns true if the call is admitted with no wait and nothing to settle. Otherwise it sets
    /// `admission`, which the step must poll.
    #[inline(always)]
    pub(super) fn try_admit<Set: Has<RateLimiter>>(
        &self,
        role: StepRole,
        admission: &mut Option<Box<Admission>>,
        call: &mut StepContext<'_, Set>,
    ) -> bool {
        let now = call.now();
        let entry = call.key(&self.options.per);
        let entry = entry.map(|key| self.quotas.find_or_share(key, &QuotaEviction(self, now)));
        if self.has_fast_path
            && let Ok(entry) = &entry
            && self.quotas.get(entry).try_take(self.options.max_requests, now)
        {
            return true;
        }
        *admission = self.begin(role, entry, call);
        admission.is_none()
    }

    pub(super) fn charge<Set: Has<RateLimiter>>(&self, call: &StepContext<'_, Set>) -> Charge {
        if self.reads_charge { call.protocol().charge() } else { Charge::default() }
    }

    fn begin<Set: Has<RateLimiter>>(
        &self,
        role: StepRole,
        entry: Result<Entry<Quota>, Refusal>,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Box<Admission>> {
        let (now, charge) = (call.now(), self.charge(call));
        if charge.plan.is_some_and(|plan| self.plans.find(plan).is_none()) {
            self.warn_of_plan(call);
        }
        let limits = self.plans.of(charge.plan);
        if limits.is_empty() && !self.options.follow_server {
            return None;
        }
        let is_simple =
            self.fleet.is_none() && self.options.headers.is_none() && !self.options.follow_server;
        if is_simple
            && !charge.cost.as_ref().is_some_and(Cost::is_estimate)
            && let Ok(entry) = &entry
        {
            let take = |ledger: &mut Ledger| {
                !ledger.has_queue() && ledger.try_take(limits, amount(&charge), now, now).is_some()
            };
            if self.quotas.get(entry).with(take) {
                return None;
            }
        }
        // A permit that came after the caller's deadline would be wasted.
        let deadline = call.lane.deadline.min(call.facts.deadline).at();
        let latest =
            (now + self.options.max_wait).min(Moment::from_bits(deadline.bits() - 1)).max(now);
        let (entry, mut stage) = match entry {
            Ok(entry) => (entry, Stage::New),
            Err(refusal) => (Entry::Whole, Stage::Refused(refusal)),
        };
        let mut position = Position::default();
        if self.options.follow_server {
            position.segment = Segment::of(call);
        }
        if !role.takes_permit {
            position =
                self.quotas.get(&entry).with(|it| it.extras().server.position(position.segment));
            stage = Stage::Admitted;
        }
        Some(Box::new(Admission {
            name: self.fleet.as_ref().map(|_| self.name_in_store(call)),
            entry,
            charge,
            priority: call.priority(),
            stage,
            follows_server: role.follows_server && !call.rules().needs.has_endpoints,
            since: now,
            // A hedge is of no use while the attempt before it still waits for its own permit.
            latest: if call.own::<RateLimiter>().awaits_permit { now } else { latest },
            waited: Duration::ZERO,
            position,
            receipt: None,
            booking: None,
            balances: None,
            lacks_store: false,
        }))
    }

    /// The warning omits the plan's name, since that may have come from a caller.
    #[cold]
    fn warn_of_plan<Set: Has<RateLimiter>>(&self, call: &StepContext<'_, Set>) {
        let known = self.options.plans.keys();
        let message =
            format_args!("a call is on a plan other than {known:?}, so it gets the base limits");
        call.rules().identity.warn_once(Warning::UnknownPlan, message);
    }

    pub(super) fn poll_admit<Set: Has<RateLimiter>>(
        &self,
        slot: &mut Option<Box<Admission>>,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        let Some(admission) = slot else { return Poll::Ready(Ok(())) };
        let may_wait = admission.latest > admission.since;
        let polled = self.poll_stages(admission, call, cx);
        if may_wait {
            call.own::<RateLimiter>().awaits_permit = polled.is_pending();
        }
        let refused = ready!(polled).err();
        // A dry run goes on as admitted. A real refusal drops the admission below.
        (admission.stage, admission.waited) = (Stage::Admitted, call.now().since(admission.since));
        match refused {
            Some(_) if self.options.dry_run => {
                call.reporter().count(&DRY_RUNS);
                event!(debug, call.reporter(), "a dry run would have rejected this call");
            }
            Some(refusal) => {
                if !admission.lacks_store && !matches!(refusal, Refusal::MissingPeer) {
                    call.note_over_quota(&self.options.per);
                }
                tell_caller(admission, None, call);
                *slot = None;
                return Poll::Ready(Err(refusal));
            }
            None => {}
        }
        Poll::Ready(Ok(()))
    }

    fn poll_stages<Set: Has<RateLimiter>>(
        &self,
        admission: &mut Admission,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        loop {
            let now = call.now();
            let next = match &mut admission.stage {
                Stage::Admitted => return Poll::Ready(Ok(())),
                Stage::Refused(refusal) => return Poll::Ready(Err(*refusal)),
                Stage::New => self.ask(admission, now),
                &mut Stage::Paused(until) if until <= admission.latest && call.may_wait(cx) => {
                    ready!(call.poll_until(until));
                    call.forget_time();
                    Ok(Stage::New)
                }
                &mut Stage::Paused(until) => Err((0, until.since(now))),
                Stage::AwaitingSlot(pending, until) => match (pending.poll(cx), &self.fleet) {
                    (Poll::Ready(slot), Some(fleet)) => self.ask_store(fleet, slot, admission, now),
                    _ => {
                        ready!(call.poll_until(*until));
                        self.apply_store_reply(None, admission, call)
                    }
                },
                Stage::AwaitingStore { asked, .. } => {
                    let reply = ready!(asked.poll(cx));
                    // The store's wait starts with its reply, so the clock is read again.
                    call.forget_time();
                    self.apply_store_reply(reply, admission, call)
                }
                &mut Stage::Queued(id, expected) => {
                    ready!(self.poll_queue(id, expected, admission, call, cx))
                }
                &mut Stage::Booked(at) => ready!(self.poll_booked(at, admission, call, cx)),
            };
            match next {
                Ok(stage) => admission.stage = stage,
                Err((index, retry_after)) => {
                    let limits = admission.limits(self);
                    let &Limit { most: limit, window, .. } =
                        limits.get(index).unwrap_or(&self.plans.base[0]);
                    return Poll::Ready(Err(Refusal::RateLimit { limit, window, retry_after }));
                }
            }
        }
    }

    fn ask(&self, admission: &mut Admission, now: Moment) -> Transition {
        let (limits, cost) = (admission.limits(self), admission.cost());
        if let Some(index) = limits.iter().position(|limit| limit.is_cost && cost > limit.most) {
            // With a store, this node does not know the remaining quota, so it writes no headers.
            if self.fleet.is_none() {
                self.note_local_balances(admission, None, now);
            }
            if let Some(balances) = &mut admission.balances {
                balances.refused_by = Some(index);
            }
            return Ok(Stage::Refused(Refusal::CostAboveLimit { cost, limit: limits[index].most }));
        }
        if let Some(until) = self.pause_of_path(admission, now) {
            return Ok(Stage::Paused(until));
        }
        match &self.fleet {
            Some(fleet) => self.ask_store(fleet, None, admission, now),
            None => self.ask_ledger(admission, now),
        }
    }

    pub(super) fn note_balances(
        &self,
        admission: &mut Admission,
        mut left: Vec<Remaining>,
        rejection: Option<Rejection>,
    ) {
        let Some(style) = self.options.headers else { return };
        if let Some((index, wait)) = rejection
            && let Some(left) = left.get_mut(index)
        {
            left.reset = wait;
        }
        let (limits, refused_by) = (admission.limits(self).clone(), rejection.map(|it| it.0));
        admission.balances = Some(Balances { style, limits, left, refused_by });
    }
}
