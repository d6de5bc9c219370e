//! Runs the rest of a call on a task of its own, so that it can outlive its caller.
//!
//! Such a call serves others too, so it does not have the caller's deadline.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread;
use std::time::Duration;

use http::HeaderMap;
use pin_project_lite::pin_project;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::caching::Caching;
use super::future::{CallState, poll_timer};

use super::{
    CachingOf, Cancel, Deadline, Guards, History, Invoker, Nesting, OutcomeOf, OutputOf, PlanGuard,
    Protocol, Stack, Step, StepContext,
};
use crate::errors::outcome::Outcome;
use crate::errors::verdict::Verdict;
use crate::errors::{Fault, TimeoutScope};
use crate::util::time::Alarm;

/// How long a call goes on after its caller has left, if its policy has no timeout.
pub const UNATTENDED: Duration = Duration::from_secs(30);

/// An invoker that borrows nothing, and whose calls can go to another thread.
pub trait Portable:
    Invoker<Future: Send, Error: Send, Protocol: Protocol<Reply: Send, Output: Send> + Send>
    + Send
    + 'static
{
    fn fork(&self) -> Self;
}

/// What is done with a detached call's outcome, whether or not its caller is still there.
pub trait Sequel: Send + 'static {
    fn finish<Set, Inv: Invoker>(
        self,
        outcome: OutcomeOf<Inv>,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> OutcomeOf<Inv>;

    fn panicked(self);
}

/// The caller's end of a detached call. Dropping it lets the call finish.
pub struct Detached<Inv: Invoker>(oneshot::Receiver<thread::Result<Returned<Inv>>>);

/// An outcome, with all that goes outwards beside it.
struct Returned<Inv: Invoker> {
    outcome: OutcomeOf<Inv>,
    output: Option<OutputOf<Inv>>,
    guards: Option<Guards>,
    told: Option<HeaderMap>,
    history: History,
}

impl<Inv: Portable> Detached<Inv> {
    /// Takes over the call's request. Outside a runtime it gives `sequel` back.
    pub fn start<Set: Stack, S: Sequel>(
        call: &mut StepContext<'_, Set, Inv>,
        sequel: S,
    ) -> Result<Self, S> {
        let Ok(runtime) = Handle::try_current() else { return Err(sequel) };
        let (priority, started) = (call.priority(), call.now());
        let state = CallState {
            plan: PlanGuard::from_inner(call.shared_plan.clone()),
            operation: call.operation.clone(),
            invoker: call.invoker.fork(),
            protocol: CachingOf::<Inv>::fork(call.protocol, priority),
            history: History { started, last_launch: started, ..History::default() },
        };
        let (caller, returned) = oneshot::channel();
        let (steps, alarm, ends) = (Default::default(), Alarm::default(), Some((sequel, caller)));
        let task = Task { steps, state, alarm, ends, unattended: Deadline::NONE };
        let nesting =
            Nesting::shared(priority, call.history.writes.get_or_insert_default().clone());
        runtime.spawn(nesting.scope(task).in_current_span());
        Ok(Self(returned))
    }
}

impl<Inv: Invoker> Detached<Inv> {
    /// Makes the detached call's outcome this call's own.
    pub fn poll<Set>(
        &mut self,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let Ok(returned) = ready!(Pin::new(&mut self.0).poll(cx)) else {
            // Its runtime has shut down.
            return Poll::Ready(Outcome::failed(Fault::Shared, None, Verdict::fault().neutral()));
        };
        let Returned { mut outcome, output, guards, told, history } =
            returned.unwrap_or_else(|panic| resume_unwind(panic));

        *call.history = History { started: call.history.started, ..history };
        (call.output, call.guards) = (output, guards);
        call.tell_caller(Some(&mut outcome), told);
        Poll::Ready(outcome)
    }
}

pin_project! {
    struct Task<Set: Stack, Inv: Portable, S> {
        #[pin]
        steps: Set::InsideCache<Inv>,
        state: CallState<Set, Inv>,
        alarm: Alarm,
        // Both are there until the steps have finished.
        ends: Option<(S, oneshot::Sender<thread::Result<Returned<Inv>>>)>,
        unattended: Deadline,
    }

    impl<Set: Stack, Inv: Portable, S> PinnedDrop for Task<Set, Inv, S> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if this.ends.is_some() {
                this.steps.cancel(&mut this.state.lend(), Cancel::Neutral);
            }
        }
    }
}

impl<Set: Stack, Inv: Portable, S: Sequel> Task<Set, Inv, S> {
    fn poll_steps(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut this = self.project();
        let mut call = this.state.lend();
        let outcome = loop {
            if let Poll::Ready(outcome) = this.steps.as_mut().poll(&mut call, cx) {
                break outcome;
            }
            if call.rules().time_limit.is_none()
                && this.ends.as_mut().is_some_and(|(_, caller)| caller.poll_closed(cx).is_ready())
            {
                *this.unattended = this.unattended.min(Deadline::after(call.now(), UNATTENDED));
                if call.poll_until(this.unattended.at()).is_ready() {
                    let why = call.reason(*this.unattended);
                    let cancel = |call: &mut _| this.steps.as_mut().cancel(call, why);
                    break call.time_out(UNATTENDED, TimeoutScope::Total, cancel);
                }
            }
            ready!(poll_timer(this.alarm, &mut call, cx));
        };
        this.alarm.clear();
        if let Some((sequel, caller)) = this.ends.take() {
            let outcome = sequel.finish(outcome, &mut call);
            _ = caller.send(Ok(Returned {
                outcome,
                output: call.output.take(),
                guards: call.guards.take(),
                told: CachingOf::<Inv>::take_told(call.protocol),
                history: std::mem::take(call.history),
            }));
        }
        Poll::Ready(())
    }
}

impl<Set: Stack, Inv: Portable, S: Sequel> Future for Task<Set, Inv, S> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        catch_unwind(AssertUnwindSafe(|| self.as_mut().poll_steps(cx))).unwrap_or_else(|panic| {
            let this = self.project();
            this.steps.cancel(&mut this.state.lend(), Cancel::Neutral);
            if let Some((sequel, caller)) = this.ends.take() {
                sequel.panicked();
                _ = caller.send(Err(panic));
            }
            Poll::Ready(())
        })
    }
}
