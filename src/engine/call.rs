//! Drives one call's steps from the first poll to the last. It knows none of the user's types.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::{Context, Poll, ready};
use std::thread;

use tracing::Span;

use super::ending::{conclude, report_outwards};
use super::nesting::{self, Ended};
use super::{AnyRequest, CallState, Cancel, Facts, History, PlanGuard, Stack, Step, StepContext};
use crate::errors::PolicyError;
use crate::errors::outcome::Outcome;
use crate::errors::sealed::Sealed;
use crate::telemetry::{Cause, Ending, OperationId};
use crate::util::time::Alarm;

/// With `Ok`, the request has its output.
pub type CallResult = Result<(), PolicyError<Sealed>>;

pub struct Call<Set: Stack> {
    /// Steps that are unpolled, ready or cancelled hold nothing, so there is nothing to drop.
    steps: ManuallyDrop<Set::Steps>,
    state: CallState<Set>,
    alarm: Alarm,
    span: Option<Box<Span>>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unpolled,
    Running,
    /// It is running, and listed among the calls in flight that a snapshot shows.
    Listed,
    /// The steps are as good as new, so to poll them again would be to make the call again.
    Finished,
}

impl<Set: Stack> Call<Set> {
    #[inline(always)]
    pub fn new(plan: PlanGuard<Set>, operation: OperationId) -> Self {
        if plan.rules.undefined {
            plan.rules.warn_undefined();
        }
        Self {
            span: plan.rules.reporter(&operation).span(),
            steps: ManuallyDrop::default(),
            state: CallState::new(plan, operation),
            alarm: Alarm::default(),
            stage: Stage::Unpolled,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Listed)
    }

    pub fn history(&self) -> &History {
        &self.state.history
    }

    pub fn poll(
        &mut self,
        request: &mut dyn AnyRequest,
        facts: &Facts,
        cx: &mut Context<'_>,
    ) -> Poll<CallResult> {
        let span = self.span.as_deref();
        let _entered = span.map(Span::enter);
        let mut call = self.state.lend(request, facts);
        match self.stage {
            Stage::Unpolled => {
                (self.stage, call.is_first_poll) = (Stage::Running, true);
                call.start_clock();
                if call.rules().identity.traffic.is_kept() {
                    self.stage = Stage::Listed;
                    call.reporter().list_call(call.history.started);
                }
            }
            Stage::Running | Stage::Listed => {}
            Stage::Finished => return Poll::Pending,
        }

        let outcome = loop {
            if let Poll::Ready(outcome) = self.steps.poll(&mut call, cx) {
                break outcome;
            }
            ready!(call.poll_timer(&mut self.alarm, cx));
        };
        if self.stage == Stage::Listed {
            call.reporter().unlist_call(call.history.started);
        }
        self.stage = Stage::Finished;
        self.alarm.clear();

        let (result, ending) = match outcome {
            Outcome::Success => {
                report_outwards(Some(Ended::Answered), &mut call);
                let identity = &call.rules().identity;
                // An answer from the cache shows nothing of the dependency.
                if identity.outage.is_ongoing() && call.history.attempts > 0 {
                    identity.outage.record_success(identity.name(), call.now());
                }
                (Ok(()), Ending::Success)
            }
            other => conclude(other, &mut call),
        };
        call.reporter().ended(span, ending, || (call.history.started, call.now()));
        if result.is_ok() {
            call.attach_guards();
            if call.history.attempts > 1 {
                call.request.note_attempts(call.history.attempts);
            }
        }
        Poll::Ready(result)
    }

    /// Cancels the steps of a call that is dropped while it [runs](Self::is_running).
    #[cold]
    pub fn abandon(&mut self, request: &mut dyn AnyRequest) {
        let span = self.span.as_deref();
        let _entered = span.map(Span::enter);
        let facts = request.facts();
        let mut call = self.state.lend(request, &facts);
        let started = call.history.started;
        if self.stage == Stage::Listed {
            call.reporter().unlist_call(started);
        }
        let why = nesting::cancel_reason().unwrap_or(Cancel::Neutral);
        let why = why.after_running(call.now().since(started));
        let cancelled = call.cancel_despite_panics(&mut *self.steps, why);
        if cancelled.as_ref().is_ok_and(|why| why.blames()) {
            call.reporter().attempt_failed(|| Cause::CUT_OFF);
        }
        self.alarm.clear();
        report_outwards(None, &mut call);
        call.reporter().ended(span, Ending::Cancelled, || (started, call.now()));
        // To panic during another panic would abort the process.
        if let (Err(panic), false) = (cancelled, thread::panicking()) {
            resume_unwind(panic);
        }
    }
}

impl<Set: Stack> StepContext<'_, Set> {
    /// Cancels `steps` to the end, and returns the first panic of the user's code if there is one.
    #[cold]
    pub fn cancel_despite_panics(
        &mut self,
        steps: &mut impl Step<Set>,
        why: Cancel,
    ) -> thread::Result<Cancel> {
        let attempts = self.history.attempts;
        let mut cancel = |why| catch_unwind(AssertUnwindSafe(|| steps.cancel(self, why)));
        let first = cancel(why);
        if first.is_err() {
            // After a panic the steps further out still hold their slots. Each attempt may panic once
            // as it is dropped, and a neutral cancel asks no predicate.
            for _ in 0..=attempts {
                if cancel(Cancel::Neutral).is_ok() {
                    break;
                }
            }
        }
        first
    }
}
