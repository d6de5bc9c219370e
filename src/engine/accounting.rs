//! The step around each attempt that times it and reports it, and that credits the retry budget
//! for the first.

use std::task::{Context, Poll, ready};

use tracing::Span;

use super::{Cancel, Stack, Step, StepContext};
use crate::errors::GiveUp;
use crate::errors::outcome::{Failure, Outcome};
use crate::telemetry::{AttemptEnd, Cause, Reporter, is_recording};
use crate::util::time::Moment;

pub struct AttemptAccounting<Inner> {
    inner: Inner,
    watch: Watch,
}

/// What follows the running attempt, as far as somebody needs it.
struct Watch {
    /// `NEVER` while no attempt runs.
    started: Moment,
    span: Option<Box<Span>>,
}

impl<Inner: Default> Default for AttemptAccounting<Inner> {
    #[inline]
    fn default() -> Self {
        Self { inner: Inner::default(), watch: Watch { started: Moment::NEVER, span: None } }
    }
}

impl<Set: Stack, Inner: Step<Set>> Step<Set> for AttemptAccounting<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { watch, inner, .. } = self;
        call.earn_budget();
        if watch.started == Moment::NEVER {
            watch.start(call);
        }
        let entered = watch.span.as_deref().map(Span::enter);
        let outcome = ready!(inner.poll(call, cx));
        drop(entered);
        match &outcome {
            Outcome::Failed(failure) if failure.verdict.is_failure() => {
                watch.fail(failure, call);
            }
            _ if watch.is_wanted(call) => watch.stop(AttemptEnd::Answered, call),
            _ => watch.started = Moment::NEVER,
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let why = self.inner.cancel(call, why);
        let end = if why.blames() { AttemptEnd::TimedOut } else { AttemptEnd::Cancelled };
        self.watch.stop(end, call);
        why
    }
}

impl Watch {
    #[inline(always)]
    fn start<Set: Stack>(&mut self, call: &mut StepContext<'_, Set>) {
        self.span = Reporter::attempt_span(
            &call.rules().identity,
            call.history.attempts,
            call.lane.endpoint.as_ref(),
        );
        // On a call's first poll the clock has been read already.
        self.started = call.now();
    }

    /// Returns whether anybody wants to hear of an attempt that succeeds.
    #[inline(always)]
    fn is_wanted<Set: Stack>(&self, call: &StepContext<'_, Set>) -> bool {
        call.rules().needs.attempt_times || self.span.is_some() || is_recording()
    }

    #[cold]
    fn fail<Set: Stack>(&mut self, failure: &Failure, call: &mut StepContext<'_, Set>) {
        let cause = match failure.verdict.nested {
            Some(give_up) => Cause::Nested(give_up.kind),
            None => Cause::of(&call.view(failure), Some(call.request.types().error_name)),
        };
        if call.lane.is_at_endpoint {
            call.reporter().count_failed_attempt();
        } else if !failure.verdict.nested.is_some_and(GiveUp::is_deliberate) {
            call.reporter().attempt_failed(|| cause.clone());
        }
        self.stop(AttemptEnd::Failed(cause), call);
    }

    #[inline]
    fn stop<Set: Stack>(&mut self, end: AttemptEnd, call: &mut StepContext<'_, Set>) {
        let started = std::mem::replace(&mut self.started, Moment::NEVER);
        call.took = None;
        if started == Moment::NEVER {
            return;
        }
        let now = call.now();
        // A connection that lasts is not a slow one.
        if call.rules().needs.attempt_times && call.facts.connection.is_none() {
            // The time that went on the caller's upload says nothing of the dependency.
            call.took = now.since(started).checked_sub(call.protocol().waited_for_caller());
        }
        if let Some(span) = self.span.take() {
            end.record_in(&span);
        }
        if is_recording() {
            call.reporter().time_attempt(&end, now.since(started), now);
        }
        // An attempt that was ruled out before it was counted is no attempt.
        if !matches!(end, AttemptEnd::Answered) && call.history.recorded() < call.history.attempts {
            call.history.trail.get_or_insert_default().record(started, end, now);
        }
    }
}
