//! The future of one call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tracing::Span;

use super::ending::{conclude, report_outwards};
use super::nesting::{self, Ended, Report};
use super::{
    Cancel, History, Invoker, Lane, OutputOf, PlanGuard, Protocol, Stack, Step, StepContext,
};
use crate::errors::PolicyError;
use crate::errors::outcome::Outcome;
use crate::telemetry::{Cause, Ending, OperationId};
use crate::util::time::{Alarm, Moment};

/// How a call ended.
pub struct Finish<T, E> {
    pub result: Result<T, PolicyError<E>>,
    /// Set if a fallback ran, or the caller's own is now due.
    pub fallback: Option<FallbackDue>,
}

/// How a call would have ended without its fallback.
#[derive(Clone, Copy)]
pub struct FallbackDue(Ended);

impl FallbackDue {
    /// Tells the enclosing policy what the caller's own fallback has made of the call.
    pub fn report<T, E>(self, result: Result<T, E>) -> Result<T, E> {
        let ended = if result.is_ok() { Ended::Answered } else { self.0 };
        nesting::report(Report { last: Some(ended), ..Report::EMPTY });
        result
    }
}

/// What lasts for the whole call. The steps borrow it for each poll.
pub(super) struct CallState<Set, Inv: Invoker> {
    pub plan: PlanGuard<Set>,
    pub operation: OperationId,
    pub invoker: Inv,
    pub protocol: Inv::Protocol,
    pub history: History,
}

impl<Set, Inv: Invoker> CallState<Set, Inv> {
    #[inline]
    pub fn lend(&mut self) -> StepContext<'_, Set, Inv> {
        StepContext {
            plan: &self.plan,
            shared_plan: &self.plan,
            operation: &self.operation,
            invoker: &mut self.invoker,
            protocol: &mut self.protocol,
            history: &mut self.history,
            is_first_poll: false,
            now: None,
            due: Moment::default(),
            wake_at: Moment::NEVER,
            lane: Lane {
                deadline: nesting::deadline(),
                total_timeout_at: Moment::NEVER,
                is_hedged: false,
                hold: None,
                endpoint: None,
                bulkhead: None,
                probed_circuit: None,
            },
            output: None,
            took: None,
            guards: None,
            deferred: None,
            unreturned_loan: None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unpolled,
    Running,
    /// The steps are as good as new, so to poll them again would be to make the call again.
    Finished,
}

pin_project! {
    /// One call under one policy. If it is dropped unfinished, it cancels its steps.
    pub struct CallFuture<Set: Stack, Inv: Invoker> {
        #[pin]
        steps: Set::Steps<Inv>,
        state: CallState<Set, Inv>,
        alarm: Alarm,
        span: Option<Box<Span>>,
        stage: Stage,
    }

    impl<Set: Stack, Inv: Invoker> PinnedDrop for CallFuture<Set, Inv> {
        fn drop(this: Pin<&mut Self>) {
            if this.stage == Stage::Running {
                this.abandon();
            }
        }
    }
}

impl<Set: Stack, Inv: Invoker> CallFuture<Set, Inv> {
    #[inline(always)]
    pub fn new(
        plan: PlanGuard<Set>,
        operation: OperationId,
        invoker: Inv,
        protocol: Inv::Protocol,
    ) -> Self {
        if plan.rules.undefined {
            plan.rules.warn_undefined();
        }
        let span = plan.rules.reporter(&operation).span();
        let state = CallState { plan, operation, invoker, protocol, history: History::default() };
        Self {
            steps: Default::default(),
            state,
            alarm: Alarm::default(),
            span,
            stage: Stage::Unpolled,
        }
    }

    #[inline]
    pub fn result(self) -> ResultFuture<Set, Inv> {
        ResultFuture { run: self }
    }

    #[cold]
    #[inline(never)]
    fn abandon(self: Pin<&mut Self>) {
        let mut this = self.project();
        let span = this.span.as_deref();
        let _entered = span.map(Span::enter);
        let mut call = this.state.lend();
        let started = call.history.started;
        let why = nesting::cancel_reason().unwrap_or(Cancel::Neutral);
        let why = why.after_running(call.now().since(started));
        let mut cancel = || this.steps.as_mut().cancel(&mut call, why);
        // If the attempt panics as it is dropped, the steps around it still hold their slots.
        let (why, panic) = match catch_unwind(AssertUnwindSafe(&mut cancel)) {
            Ok(why) => (why, None),
            Err(panic) => (cancel(), Some(panic)),
        };
        if why.blames() {
            call.reporter().attempt_failed(|| Cause::CUT_OFF);
        }
        this.alarm.clear();
        report_outwards(None, &call);
        call.reporter().ended(span, Ending::Cancelled, || (started, call.now()));
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl<Set: Stack, Inv: Invoker> CallFuture<Set, Inv> {
    /// Polls the call. `give_up` turns an error into what the caller gets. Taking it here saves
    /// wrapping and unwrapping a success, which for a response means copying it twice.
    #[inline(always)]
    pub fn poll_or<E>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        give_up: impl FnOnce(PolicyError<Inv::Error>, &Inv::Protocol) -> Result<OutputOf<Inv>, E>,
    ) -> Poll<Result<OutputOf<Inv>, E>> {
        let mut this = self.project();
        let span = this.span.as_deref();
        let _entered = span.map(Span::enter);
        let mut call = this.state.lend();
        match this.stage {
            Stage::Unpolled => {
                (*this.stage, call.is_first_poll) = (Stage::Running, true);
                call.history.started = call.now();
                call.history.last_launch = call.history.started;
            }
            Stage::Running => {}
            Stage::Finished => return Poll::Pending,
        }

        let outcome = loop {
            if let Poll::Ready(outcome) = this.steps.as_mut().poll(&mut call, cx) {
                break outcome;
            }
            ready!(poll_timer(this.alarm, &mut call, cx));
        };
        *this.stage = Stage::Finished;
        this.alarm.clear();

        let ending = match outcome {
            Outcome::Success => {
                report_outwards(Some(Ended::Answered), &call);
                Ending::Success
            }
            other => {
                let (result, ending) = conclude(other, &mut call);
                match result {
                    Ok(output) => call.output = Some(output),
                    Err(error) => {
                        call.reporter().ended(span, ending, || (call.history.started, call.now()));
                        return Poll::Ready(give_up(error, call.protocol));
                    }
                }
                ending
            }
        };
        call.reporter().ended(span, ending, || (call.history.started, call.now()));
        if let Some(guards) = call.guards.take() {
            let times = call.history.last_launch..call.now();
            call.protocol.attach(&mut call.output, guards, times);
        }
        if let (2.., Some(output)) = (call.history.attempts, &mut call.output) {
            Inv::Protocol::note_attempts(output, call.history.attempts);
        }
        match call.output.take() {
            Some(output) => Poll::Ready(Ok(output)),
            None => unreachable!("`succeed` leaves an output with every success"),
        }
    }
}

/// Sets the call's timer for what its steps are waiting for. If that has come, it gets `call`
/// ready for them to be polled again.
#[inline]
pub(super) fn poll_timer<Set, Inv: Invoker>(
    alarm: &mut Alarm,
    call: &mut StepContext<'_, Set, Inv>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let at = call.wake_at;
    if at == Moment::NEVER {
        alarm.clear();
        return Poll::Pending;
    }
    match call.invoker.clock() {
        Some(clock) => ready!(clock.poll_until(at)),
        None => ready!(alarm.poll_until(at, cx)),
    }
    call.now = None;
    (call.due, call.wake_at) = (call.now().max(at), Moment::NEVER);
    call.lane.deadline = nesting::deadline();
    Poll::Ready(())
}

impl<Set: Stack, Inv: Invoker> Future for CallFuture<Set, Inv> {
    type Output = Finish<OutputOf<Inv>, Inv::Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(self.as_mut().poll_or(cx, |error, _| Err(error)));
        Poll::Ready(Finish {
            result,
            fallback: self.state.history.before_fallback.map(FallbackDue),
        })
    }
}

pin_project! {
    /// A [`CallFuture`] that ends in its result alone. An `async` block would hold it twice.
    pub struct ResultFuture<Set: Stack, Inv: Invoker> {
        #[pin]
        run: CallFuture<Set, Inv>,
    }
}

impl<Set: Stack, Inv: Invoker> Future for ResultFuture<Set, Inv> {
    type Output = Result<OutputOf<Inv>, PolicyError<Inv::Error>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().run.poll_or(cx, |error, _| Err(error))
    }
}
