//! The step around each attempt that times it and reports it, and that credits the retry budget
//! for the first.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tracing::Span;

use super::{Cancel, FailureOf, Invoker, OutcomeOf, Protocol, Step, StepContext};
use crate::errors::outcome::Outcome;
use crate::telemetry::{AttemptEnd, Cause, Reporter, is_recording};
use crate::util::time::Moment;

pin_project! {
    pub struct AttemptAccounting<Inner> {
        #[pin]
        inner: Inner,
        watch: Watch,
    }
}

/// What follows the running attempt, as far as somebody needs it.
struct Watch {
    /// `NEVER` while no attempt is being timed.
    started: Moment,
    span: Option<Box<Span>>,
}

impl<Inner: Default> Default for AttemptAccounting<Inner> {
    #[inline]
    fn default() -> Self {
        Self { inner: Inner::default(), watch: Watch { started: Moment::NEVER, span: None } }
    }
}

impl<Set, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv> for AttemptAccounting<Inner> {
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.project();
        if !call.history.has_earned {
            call.history.has_earned = true;
            if let Some((budget, key)) = call.budget() {
                budget.earn(key, call.now());
            }
        }
        if this.watch.started == Moment::NEVER {
            this.watch.start(call);
        }
        let entered = this.watch.span.as_deref().map(Span::enter);
        let outcome = ready!(this.inner.poll(call, cx));
        drop(entered);
        match &outcome {
            Outcome::Failed(failure) if failure.verdict.is_failure() => {
                this.watch.fail(failure, call);
            }
            _ if this.watch.started == Moment::NEVER => {}
            _ => this.watch.stop(&AttemptEnd::Answered, call),
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        let why = this.inner.cancel(call, why);
        let end = if why.blames() { AttemptEnd::TimedOut } else { AttemptEnd::Cancelled };
        this.watch.stop(&end, call);
        why
    }
}

impl Watch {
    #[inline(always)]
    fn start<Set, Inv: Invoker>(&mut self, call: &mut StepContext<'_, Set, Inv>) {
        self.span = Reporter::attempt_span(call.history.attempts, call.lane.endpoint.as_ref());
        if call.rules().needs.attempt_times || self.span.is_some() || is_recording() {
            self.started = call.now();
        }
    }

    #[cold]
    #[inline(never)]
    fn fail<Set, Inv: Invoker>(
        &mut self,
        failure: &FailureOf<Inv>,
        call: &mut StepContext<'_, Set, Inv>,
    ) {
        if self.started == Moment::NEVER && !call.rules().identity.traffic.is_kept() {
            return;
        }
        let cause = match failure.verdict.nested {
            Some(give_up) => Cause::Nested(give_up.kind),
            None => Cause::of(&call.view(failure), Some(std::any::type_name::<Inv::Error>())),
        };
        call.reporter().attempt_failed(|| cause.clone());
        self.stop(&AttemptEnd::Failed(cause), call);
    }

    #[inline]
    fn stop<Set, Inv: Invoker>(&mut self, end: &AttemptEnd, call: &mut StepContext<'_, Set, Inv>) {
        let started = std::mem::replace(&mut self.started, Moment::NEVER);
        call.took = None;
        if started == Moment::NEVER {
            return;
        }
        let now = call.now();
        if call.rules().needs.attempt_times {
            // The time that went on the caller's upload says nothing of the dependency.
            call.took = now.since(started).checked_sub(call.protocol.waited_for_caller());
        }
        if let Some(span) = self.span.take() {
            end.record_in(&span);
        }
        if is_recording() {
            call.reporter().time_attempt(end, now.since(started), now);
        }
    }
}
