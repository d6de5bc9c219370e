//! The step that deals with a deadline which the call did not set itself.
//!
//! Whoever set that deadline drops the call when it passes, so most calls need no timer for it.
//! But a call that begins too late ends at once, and a call with a fallback must end early enough
//! for the fallback to run.

use std::task::{Context, Poll, ready};

use super::{Cancel, Deadline, Stack, Step, StepContext};
use crate::errors::outcome::Outcome;

#[derive(Default)]
pub struct InheritedStep<Inner> {
    inner: Inner,

    /// A timeout that leaves a tenth of the time for the fallback.
    early: Option<Box<Deadline>>,
}

impl<Set: Stack, Inner: Step<Set>> Step<Set> for InheritedStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { early, inner, .. } = self;
        if std::mem::take(&mut call.is_first_poll) {
            let inherited = call.lane.deadline.min(call.facts.deadline);
            if !inherited.is_none() {
                if call.now() >= call.lane.deadline.at() {
                    return Poll::Ready(call.too_late());
                }
                if call.may_fall_back() {
                    *early = Some(Box::new(inherited.with_a_tenth_left(call.now())));
                }
            }
        }
        let limit = early.as_deref().copied();
        if let Some(limit) = limit {
            call.lane.deadline = call.lane.deadline.min(limit);
        }
        if let Poll::Ready(outcome) = inner.poll(call, cx) {
            *early = None;
            return Poll::Ready(outcome);
        }
        let Some(limit) = limit else { return Poll::Pending };
        ready!(call.poll_until(limit.at()));
        Poll::Ready(call.time_out_early(limit, |call, why| self.cancel(call, why)))
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        self.early = None;
        self.inner.cancel(call, why)
    }
}
