use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::Endpoints;
use super::pool::Lease;
use crate::engine::{Cancel, Has, Invoker, OutcomeOf, Protocol, Step, StepContext};
use crate::errors::FaultView;
use crate::telemetry::Side;

pin_project! {
    #[derive(Default)]
    pub struct EndpointsStep<Inner> {
        #[pin]
        inner: Inner,
        state: State,
    }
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

impl<Set: Has<Endpoints>, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv>
    for EndpointsStep<Inner>
{
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.project();
        let endpoints = call.strategy().filter(|_| Inv::HAS_ENDPOINTS);
        if let Some(endpoints) = endpoints
            && !matches!(this.state, State::Launched(_))
            && let Err(refusal) = ready!(endpoints.poll_pick(this.state, call, cx))
        {
            return Poll::Ready(call.refuse_as(refusal, |refused| &mut refused.endpoints));
        }
        // A reload that brings endpoints must know which hosts they would have to stand for.
        if endpoints.is_none()
            && call.history.attempts == 0
            && call.protocol.side() == Side::Client
            && let Some(host) = call.protocol.host()
        {
            call.rules().resources.hosts.record_call(host);
        }
        let not_before = call.history.not_before;
        let mut polled = this.inner.poll(call, cx);
        if let (Some(endpoints), State::Picked(lease) | State::Launched(lease)) =
            (endpoints, *this.state)
        {
            // The attempt takes the endpoint out of the lane as it starts.
            let has_launched = call.lane.endpoint.take().is_none();
            match &mut polled {
                Poll::Pending if has_launched => *this.state = State::Launched(lease),
                Poll::Pending => {}
                Poll::Ready(outcome) => {
                    endpoints
                        .finish(lease, outcome, not_before, call, || *this.state = State::Idle);
                }
            }
        }
        polled
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        let why = this.inner.cancel(call, why);
        call.lane.endpoint = None;
        match (call.strategy(), *this.state) {
            (Some(endpoints), State::Picked(lease) | State::Launched(lease)) => {
                // The state is reset only after the predicate, so that a panic there loses no lease.
                let is_bad = why.blames() && call.rules().breaks(&FaultView::TIMEOUT);
                *this.state = State::Idle;
                endpoints.abandon(lease, is_bad, why, call)
            }
            (_, state) => {
                *this.state = State::Idle;
                if matches!(state, State::Waiting) { Cancel::Neutral } else { why }
            }
        }
    }
}
