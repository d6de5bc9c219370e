//! Finds an attempt its endpoint.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Endpoints;
use super::estimate::Sample;
use super::pool::{Lease, NextChoice};
use super::step::State;
use super::waits::following;
use crate::engine::rules::Rules;
use crate::engine::{Has, StepContext};
use crate::errors::BoxError;
use crate::errors::outcome::Refusal;
use crate::errors::redact::Redacted;
use crate::errors::verdict::Health;
use crate::layers::server_limits::Position;
use crate::options::Endpoint;
use crate::telemetry::Warning;
use crate::util::time::Moment;

/// For how many endpoints one attempt tries to get a client.
const MOST_PICKS: usize = 4;

enum Pick {
    /// It has a position if the pool is to hear what the answer says of waits and quotas.
    Made(Lease, Endpoint, Option<Position>),
    AwaitsAddresses,
    /// Every endpoint that is left has asked this call to wait.
    NotBefore(Moment),
    /// No endpoint has quota for this attempt before this moment.
    NoQuota(Moment),
    AllIsolated,
}

impl Endpoints {
    /// Puts the attempt's endpoint in the lane.
    #[inline(never)]
    pub(super) fn poll_pick<Set: Has<Endpoints>>(
        &self,
        state: &mut State,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        if let State::Picked(lease) = state {
            call.lane.endpoint = self.shared.change(|pool| pool.endpoint(lease.id));
            return Poll::Ready(Ok(()));
        }
        if let Some(host) = call.protocol().host() {
            self.hosts.admit(host, call.rules())?;
        }
        if let Some((lease, endpoint)) = self.pick_at_once(call)
            && self.aim(lease, endpoint, state, call)
        {
            return Poll::Ready(Ok(()));
        }
        self.poll_pick_slowly(state, call, cx)
    }

    /// Picks for a first attempt that has no rest, quota, look-up or health check to mind.
    #[inline]
    fn pick_at_once<Set: Has<Self>>(
        &self,
        call: &mut StepContext<'_, Set>,
    ) -> Option<(Lease, Endpoint)> {
        let is_plain = self.health_check.is_none() && following(call.rules()).is_none();
        if !is_plain || !call.own::<Self>().is_before_first() {
            return None;
        }
        if let Some(look_ups) = &self.look_ups {
            look_ups.keep_running();
        }
        // The request would be gone by the time that its answer asks for a wait.
        if !call.protocol().keeps_head() {
            self.caller(call);
        }
        let now = call.now();
        self.shared.change(|pool| {
            if pool.awaits_addresses || !pool.rests.is_empty() {
                return None;
            }
            let lease = pool.pick(None, true, now)?;
            Some((lease, pool.endpoint(lease.id)?))
        })
    }

    #[inline(never)]
    fn poll_pick_slowly<Set: Has<Self>>(
        &self,
        state: &mut State,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        for _ in 0..MOST_PICKS {
            *state = State::Waiting;
            let (polled, now) = (self.poll_lease(call, cx), call.now());
            let Poll::Ready(picked) = polled else {
                call.own::<Self>().tried().waits.waiting_since.get_or_insert(now);
                return Poll::Pending;
            };
            if let Some(waits) = call.own::<Self>().waits() {
                waits.waited += now.since(waits.waiting_since.take().unwrap_or(now));
            }
            Self::leave_line(call);
            *state = State::Idle;
            let (lease, endpoint) = picked?;
            if self.aim(lease, endpoint, state, call) {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Ready(Err(Refusal::MissingClient))
    }

    /// Returns whether there is a client for the endpoint. If there is none, the lease has ended.
    #[inline(always)]
    fn aim<Set: Has<Self>>(
        &self,
        lease: Lease,
        endpoint: Endpoint,
        state: &mut State,
        call: &mut StepContext<'_, Set>,
    ) -> bool {
        call.own::<Self>().add(lease.id);
        // The user's function may run next, and a panic in it must find the lease.
        *state = State::Picked(lease);
        let Err(why) = call.request.aim(&endpoint) else {
            call.lane.endpoint = Some(endpoint);
            return true;
        };
        *state = State::Idle;
        // It is no fault of the endpoint's, but a reason to prefer the others.
        self.end(lease, Sample::Fault(Duration::ZERO), Health::Neutral, call.now(), |_| ());
        warn_of_no_client(&endpoint, &why, call.rules());
        false
    }

    fn poll_lease<Set: Has<Endpoints>>(
        &self,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<(Lease, Endpoint), Refusal>> {
        let now = call.now();
        self.look_ups.iter().for_each(|look_ups| look_ups.keep_running());
        let health_check = self.health_check.as_ref();
        let is_checked = health_check.is_some_and(|is_well| self.check_health(is_well, now));
        let asking = self.asking(call);
        ready!(self.poll_turn(asking, call, cx))?;
        let latest = if asking.charge.is_some() { Self::latest(call) } else { now };
        let tried = call.own::<Self>().so_far();
        let pick = self.shared.change(|pool| {
            if pool.awaits_addresses {
                self.shared.waiting.lock().push(cx.waker().clone());
                return Pick::AwaitsAddresses;
            }
            if let Some(NextChoice::Wait(until)) = tried.map(|tried| pool.next_choice(tried))
                && now < until
            {
                return Pick::NotBefore(until);
            }
            let has_waits = asking.charge.is_some() || !pool.rests.is_empty();
            let lease = match has_waits {
                false => pool.pick(tried, !is_checked, now),
                true => match pool.pick_for(asking, tried, !is_checked, latest, now) {
                    Ok(lease) => lease,
                    Err(until) => return Pick::NoQuota(until),
                },
            };
            let made = lease.and_then(|lease| {
                let position = if has_waits { pool.send(asking, lease.id, now) } else { None };
                Some(Pick::Made(lease, pool.endpoint(lease.id)?, position))
            });
            made.unwrap_or(Pick::AllIsolated)
        });
        match pick {
            Pick::Made(lease, endpoint, position) => {
                if let Some(position) = position {
                    call.own::<Self>().tried().waits.positions.push((lease.id, position));
                }
                Poll::Ready(Ok((lease, endpoint)))
            }
            Pick::NoQuota(until) => self.poll_quota(until, asking, call, cx).map(Err),
            Pick::AwaitsAddresses => {
                self.shared.start_look_ups();
                Poll::Pending
            }
            Pick::NotBefore(until) if until < call.lane.deadline.at() && call.may_wait(cx) => {
                Self::leave_line(call);
                ready!(call.poll_until(until));
                crate::util::yield_now(cx);
                Poll::Pending
            }
            Pick::NotBefore(_) | Pick::AllIsolated => {
                Poll::Ready(Err(Refusal::Circuit { retry_after: None }))
            }
        }
    }
}

#[cold]
fn warn_of_no_client(endpoint: &Endpoint, why: &BoxError, rules: &Rules) {
    if rules.identity.first_time(Warning::MissingClient) {
        let (policy, why) = (rules.identity.name(), Redacted(why));
        tracing::error!(policy, %endpoint, "there is no client for this endpoint: {why}");
    }
}
