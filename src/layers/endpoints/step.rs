use std::task::{Context, Poll, ready};

use super::Endpoints;
use super::pool::Lease;
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::FaultView;
use crate::errors::outcome::Outcome;
use crate::telemetry::{Side, Warning};

#[derive(Default)]
pub struct EndpointsStep<Inner> {
    inner: Inner,
    state: State,
}

#[derive(Clone, Copy, Default)]
pub(super) enum State {
    #[default]
    Idle,
    /// It waits for the first look-up, or for the end of a wait that an endpoint has asked for.
    Waiting,
    /// The attempt has its endpoint, and has yet to start.
    Picked(Lease),
    Launched(Lease),
}

impl<Set: Has<Endpoints>, Inner: Step<Set>> Step<Set> for EndpointsStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { state, inner, .. } = self;
        let mut endpoints = call.strategy();
        if endpoints.is_some() && call.facts.sees_commit {
            endpoints = None;
            let message = format_args!(
                "a transaction runs on the pool that it is given, and ignores `endpoints`"
            );
            call.rules().identity.warn_once(Warning::UnusedEndpoints, message);
        }
        if let Some(endpoints) = endpoints
            && !matches!(state, State::Launched(_))
            && let Err(refusal) = ready!(endpoints.poll_pick(state, call, cx))
        {
            return Poll::Ready(call.refuse_as(refusal, |refused| &mut refused.endpoints));
        }
        // A reload that brings endpoints must know which hosts they would have to stand for.
        if endpoints.is_none()
            && call.history.attempts == 0
            && call.facts.side == Side::Client
            && let Some(host) = call.protocol().host()
        {
            call.rules().resources.hosts.record_call(host);
        }
        let not_before = call.history.not_before;
        call.lane.is_at_endpoint = endpoints.is_some();
        let (mut polled, begun) = call.poll_watching(inner, cx);
        call.lane.is_at_endpoint = false;
        if let (Some(endpoints), State::Picked(lease) | State::Launched(lease)) =
            (endpoints, *state)
        {
            call.lane.endpoint = None;
            match &mut polled {
                Poll::Pending if begun.is_launched => {
                    *state = State::Launched(lease);
                    if call.facts.has_long_upload {
                        endpoints.shared.change(|pool| pool.expect_no_reply(lease));
                    }
                }
                Poll::Pending => {}
                Poll::Ready(outcome) => {
                    if matches!(outcome, Outcome::Failed(failure) if failure.verdict.is_failure()) {
                        endpoints.name_in_trail(lease, call);
                    }
                    endpoints.record_wait(lease.id, outcome, call);
                    endpoints.finish(lease, outcome, not_before, call, || *state = State::Idle);
                }
            }
        }
        polled
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { inner, state, .. } = self;
        let waited = call.own::<Endpoints>().waits().map(|waits| waits.waited);
        let why = inner.cancel(call, why.after_waiting(waited.unwrap_or_default()));
        call.lane.endpoint = None;
        match (call.strategy(), *state) {
            (Some(endpoints), State::Picked(lease) | State::Launched(lease)) => {
                endpoints.name_in_trail(lease, call);
                // The state is reset only after the predicate, so that a panic there loses no lease.
                let is_bad = why.blames() && call.rules().breaks(&FaultView::TIMEOUT);
                *state = State::Idle;
                endpoints.abandon(lease, is_bad, why, call)
            }
            (_, State::Waiting) => {
                *state = State::Idle;
                Endpoints::leave_line(call);
                Cancel::Neutral
            }
            _ => {
                *state = State::Idle;
                why
            }
        }
    }
}

impl Endpoints {
    #[cold]
    fn name_in_trail<Set: Has<Self>>(&self, lease: Lease, call: &mut StepContext<'_, Set>) {
        if let Some(trail) = &mut call.history.trail {
            trail.set_endpoint(self.shared.pool.lock().name(lease.id));
        }
    }
}
