//! The step that deals with a deadline which the call did not set itself.
//!
//! Whoever set that deadline drops the call when it passes, so most calls need no timer for it.
//! But a call that begins too late ends at once, and a call with a fallback must end early enough
//! for the fallback to run.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{Cancel, Deadline, Invoker, OutcomeOf, Protocol, Step, StepContext};
use crate::errors::TimeoutScope;

pin_project! {
    #[derive(Default)]
    pub struct InheritedStep<Inner> {
        #[pin]
        inner: Inner,

        // A timeout that leaves a tenth of the time for the fallback.
        early: Option<Box<Deadline>>,
    }
}

impl<Set, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv> for InheritedStep<Inner> {
    fn poll(
        mut self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.as_mut().project();
        if std::mem::take(&mut call.is_first_poll) {
            let inherited = call.lane.deadline.min(call.protocol.deadline());
            if !inherited.is_none() {
                if call.now() >= call.lane.deadline.at() {
                    return Poll::Ready(call.too_late());
                }
                if call.may_fall_back() {
                    let remaining = inherited.at().since(call.now());
                    *this.early = Some(Box::new(inherited.earlier_by(remaining / 10)));
                }
            }
        }
        let early = this.early.as_deref().copied();
        if let Some(early) = early {
            call.lane.deadline = call.lane.deadline.min(early);
        }
        if let Poll::Ready(outcome) = this.inner.poll(call, cx) {
            if early.is_some() {
                *this.early = None;
            }
            return Poll::Ready(outcome);
        }
        let Some(early) = early else { return Poll::Pending };
        ready!(call.poll_until(early.at()));

        let started = call.history.started;
        let why = call.reason(early).after_running(call.now().since(started));
        let limit = early.at().since(started);
        Poll::Ready(call.time_out(limit, TimeoutScope::Total, |call| self.cancel(call, why)))
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        *this.early = None;
        this.inner.cancel(call, why)
    }
}
