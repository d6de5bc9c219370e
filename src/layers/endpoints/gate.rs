//! Has a call wait for any endpoint's quota where it waits for the rate limiter: before its timeout
//! begins, and before it takes a slot in the bulkhead.

use std::task::{Context, Poll, ready};

use super::Endpoints;
use super::waits::following;
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::{Outcome, Refusal};

/// It takes no quota. The attempt does that as it picks its endpoint, nearly always in the same poll.
#[derive(Default)]
pub struct QuotaGate<Inner> {
    inner: Inner,
}

/// Returns the endpoints, if calls wait for them here.
#[inline]
fn gated<'a, Set: Has<Endpoints>>(call: &StepContext<'a, Set>) -> Option<&'a Endpoints> {
    let endpoints = call.strategy()?;
    let waits_here = following(call.rules()).is_some_and(|limiter| limiter.counts_calls);
    (waits_here && !call.facts.sees_commit).then_some(endpoints)
}

impl<Set: Has<Endpoints>, Inner: Step<Set>> Step<Set> for QuotaGate<Inner> {
    #[inline]
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let endpoints = gated(call);
        if let Some(endpoints) = endpoints
            && let Err(refusal) = ready!(endpoints.poll_gate(call, cx))
        {
            return Poll::Ready(call.refuse(refusal));
        }
        let polled = self.inner.poll(call, cx);
        // A call that has stopped short of its endpoint, as in the bulkhead, must not hold up the line.
        if endpoints.is_some()
            && std::mem::take(&mut call.own::<Endpoints>().tried().waits.is_passing)
        {
            Endpoints::leave_line(call);
        }
        polled
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, mut why: Cancel) -> Cancel {
        if gated(call).is_some() {
            let waited = call.own::<Endpoints>().tried().waits.waited_at_gate;
            why = waited.map_or(Cancel::Neutral, |waited| why.after_waiting(waited));
            Endpoints::leave_line(call);
        }
        self.inner.cancel(call, why)
    }
}

impl Endpoints {
    /// The call keeps its place in the line as it passes, so that the next finds the quota taken.
    #[inline(never)]
    fn poll_gate<Set: Has<Self>>(
        &self,
        call: &mut StepContext<'_, Set>,
        cx: &Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        if call.own::<Self>().tried().waits.waited_at_gate.is_some() {
            return Poll::Ready(Ok(()));
        }
        let asking = self.asking(call);
        let mut admitted = ready!(self.poll_turn(asking, call, cx));
        let (now, latest) = (call.now(), Self::latest(call));
        if admitted.is_ok() {
            let until = self.shared.change(|pool| pool.has_quota_at(asking, latest, now));
            if now < until {
                admitted = Err(ready!(self.poll_quota(until, asking, call, cx)));
            }
        }
        let waited = now.since(call.history.started);
        let waits = &mut call.own::<Self>().tried().waits;
        match admitted {
            Ok(()) => (waits.waited_at_gate, waits.is_passing) = (Some(waited), true),
            Err(_) => waits.turn = None,
        }
        Poll::Ready(admitted)
    }
}
