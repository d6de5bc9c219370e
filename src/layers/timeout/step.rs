use std::any::Any;
use std::convert::Infallible;
use std::marker::PhantomData;
use std::task::{Context, Poll};
use std::time::Duration;

use super::{Limit, TimeLimit};
use crate::engine::{Cancel, Deadline, ExecutionPlan, Expiry, Has, StallLimit, Step, StepContext};
use crate::errors::outcome::Outcome;
use crate::errors::{BoxError, PolicyError, TimeoutScope};
use crate::telemetry::OperationId;

/// `S` says which of a policy's two timeouts this is.
pub struct TimeoutStep<S, Inner> {
    inner: Inner,
    deadline: Deadline,
    strategy: PhantomData<fn() -> S>,
}

impl<S, Inner: Default> Default for TimeoutStep<S, Inner> {
    fn default() -> Self {
        Self { inner: Inner::default(), deadline: Deadline::NONE, strategy: PhantomData }
    }
}

impl<S: Limit, Set: Has<TimeLimit<S>>, Inner: Step<Set>> Step<Set> for TimeoutStep<S, Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { deadline, inner, .. } = self;
        let options = call.strategy().map(|limit| &limit.0);
        if deadline.is_none() {
            if let Some(options) = options {
                *deadline = Deadline::after(call.now(), options.timeout);
            }
            if S::SCOPE == TimeoutScope::Total {
                *deadline = call.facts.deadline.min(*deadline);
            }
        }
        let (own, outer) = (*deadline, call.lane.deadline);
        if own.is_before(outer) {
            call.lane.deadline = own;
        }
        if S::SCOPE == TimeoutScope::Total {
            call.lane.total_timeout_at = own.at();
        }

        // The call is polled first, since a result that is ready is better than a timeout.
        let polled = inner.poll(call, cx);
        if own.is_none() {
            return polled;
        }
        call.lane.deadline = outer;
        let Poll::Ready(outcome) = polled else {
            return call.poll_until(own.at()).map(|()| self.fire(call));
        };
        *deadline = Deadline::NONE;
        if let Some(options) = options
            && S::SCOPE == TimeoutScope::Total
            && call.request.streams(&outcome)
        {
            if options.include_body {
                follow_body::<S, Set>(own, call);
            } else if call.request.content_length(&outcome).is_some() {
                // Only a stream of unknown length, such as one of events, has reason to be silent.
                call.limit_stalls(StallLimit { limit: options.timeout, time_out: stalled::<Set> });
            }
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        self.deadline = Deadline::NONE;
        self.inner.cancel(call, why)
    }
}

impl<S: Limit, Inner> TimeoutStep<S, Inner> {
    #[cold]
    fn fire<Set: Has<TimeLimit<S>>>(&mut self, call: &mut StepContext<'_, Set>) -> Outcome
    where
        Inner: Step<Set>,
    {
        let why = call.reason(self.deadline);
        call.time_out(self.deadline.budget(), S::SCOPE, |call| self.cancel(call, why))
    }
}

/// Applies the deadline to the response's body too.
#[inline(never)]
fn follow_body<S: Limit, Set: Has<TimeLimit<S>>>(
    deadline: Deadline,
    call: &mut StepContext<'_, Set>,
) {
    let (limit, scope) = (deadline.budget(), S::SCOPE);
    let (plan, operation, origin) =
        (call.shared_plan.clone(), call.operation.clone(), call.origin());
    let report = Box::new(move || plan.rules.reporter(&operation).timed_out(limit, scope));
    let error = PolicyError::<Infallible>::Timeout { origin, limit, scope }.into();
    call.limit_body(Expiry { deadline, error, report });
}

/// Reports a body that has stalled, and makes its reader's error.
fn stalled<Set: 'static>(plan: &dyn Any, operation: &OperationId, limit: Duration) -> BoxError {
    let Some(plan) = plan.downcast_ref::<ExecutionPlan<Set>>() else {
        unreachable!("a response's guards hold the plan of its call")
    };
    let (reporter, scope) = (plan.rules.reporter(operation), TimeoutScope::Total);
    reporter.timed_out(limit, scope);
    PolicyError::<Infallible>::Timeout { origin: reporter.origin().clone(), limit, scope }.into()
}
