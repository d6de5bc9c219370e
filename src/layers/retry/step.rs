use std::ops::ControlFlow::{Break, Continue};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::Retry;
use super::retrying::Retrying;
use crate::engine::{Cancel, Has, Invoker, OutcomeOf, Step, StepContext};
use crate::errors::outcome::Outcome;

pin_project! {
    pub struct RetryStep<Inv: Invoker, Inner> {
        #[pin]
        inner: Inner,
        // Set from the first retry on.
        retrying: Option<Box<Retrying<Inv>>>,
    }
}

impl<Inv: Invoker, Inner: Default> Default for RetryStep<Inv, Inner> {
    #[inline]
    fn default() -> Self {
        Self { inner: Inner::default(), retrying: None }
    }
}

impl<Set: Has<Retry>, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv>
    for RetryStep<Inv, Inner>
{
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let mut this = self.project();
        let outcome = loop {
            if let Some(retrying) = this.retrying {
                if retrying.turns_back(call) {
                    this.inner.as_mut().cancel(call, Cancel::Neutral);
                }
                if let Break(outcome) = ready!(retrying.poll_wait(call, cx)) {
                    break outcome;
                }
            }
            let attempts = call.history.attempts;
            let Poll::Ready(outcome) = this.inner.as_mut().poll(call, cx) else {
                if let Some(retrying) = this.retrying
                    && call.history.attempts != attempts
                {
                    retrying.begin_attempt();
                }
                return Poll::Pending;
            };
            let decision = match (outcome, call.strategy()) {
                (Outcome::Failed(failure), Some(retry)) => {
                    retry.decide(this.retrying, failure, call)
                }
                (outcome, _) => Break(outcome),
            };
            match decision {
                Break(outcome) => break outcome,
                Continue(at) if at <= call.now() => {
                    // Instant faults with no wait between them must not hog the thread.
                    cx.waker().wake_by_ref();
                    return Poll::Pending;
                }
                Continue(_) => {}
            }
        };
        if this.retrying.is_some() {
            *this.retrying = None;
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        let Some(retrying) = this.retrying.take() else { return this.inner.cancel(call, why) };
        if retrying.is_waiting() {
            call.refund();
        }
        // A late attempt is not to blame for having too little time. The call as a whole is, if
        // the dependency's earlier faults took that time.
        let had = retrying.running_for(call.now());
        let of_attempt = this.inner.cancel(call, why.after_running(had));
        if retrying.was_unwell { why } else { of_attempt }
    }
}
