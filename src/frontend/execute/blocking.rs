//! Calls that block their thread.

use std::future::{Ready, ready};
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use crate::engine::{Attempt, Attempts, Background, Facts, FallbackDue, Invoker, Launch, Protocol};
use crate::errors::sealed::ThisThread;
use crate::errors::{AsError, ErrorOpener, PolicyError};
use crate::protocol::opaque::Opaque;
use crate::protocol::service::Source;
use crate::registry::Policy;
use crate::util::time::ThreadClock;

impl Policy {
    /// Runs a blocking `call` under this policy, on this thread. It needs no runtime, and shares
    /// quotas, slots and circuits with the async calls of the same name.
    ///
    /// ```
    /// # let policy = tower_policy::Registry::new().policy("files");
    /// let path = std::path::Path::new("Cargo.toml");
    /// let text = policy.execute_blocking(|_attempt| std::fs::read_to_string(path))?;
    /// # Ok::<_, tower_policy::PolicyError<std::io::Error>>(())
    /// ```
    ///
    /// Nothing can interrupt the closure, so the deadline is checked between attempts, a late
    /// success is still a success, and there are no hedges. Hand [`Attempt::remaining`] to what
    /// you call, or use [`execute_blocking_owned`](Self::execute_blocking_owned).
    ///
    /// Waits park the thread, so do not call it from an async task. A fallback of the policy's is
    /// polled on this thread, and has a runtime only if the thread has.
    ///
    /// # Errors
    ///
    /// A give-up, or the closure's own error as [`Inner`](PolicyError::Inner).
    pub fn execute_blocking<T: 'static, E: AsError<M>, M>(
        &self,
        call: impl FnMut(Attempt) -> Result<T, E>,
    ) -> Result<T, PolicyError<E>> {
        self.block_here(call, Opaque::closure(self.marks()), false).0
    }

    /// Like [`execute_blocking`](Self::execute_blocking), with a fallback that the compiler
    /// checks and that may borrow. It stands in for the policy's own.
    ///
    /// # Errors
    ///
    /// What the fallback returns, or an error that is no fault and so does not reach it.
    pub fn execute_blocking_or<T: 'static, E: AsError<M>, M>(
        &self,
        call: impl FnMut(Attempt) -> Result<T, E>,
        fallback: impl FnOnce(PolicyError<E>) -> Result<T, PolicyError<E>>,
    ) -> Result<T, PolicyError<E>> {
        match self.block_here(call, Opaque::closure(self.marks()), true) {
            (Err(error), Some(due)) => due.report(fallback(error)),
            (result, _) => result,
        }
    }

    /// Like [`execute_blocking`](Self::execute_blocking), but it answers on time, and hedges.
    ///
    /// Under a timeout or hedging each attempt takes a thread. One that is left behind runs to
    /// its end and keeps its bulkhead slot, so use a bulkhead to bound the threads.
    ///
    /// # Errors
    ///
    /// A give-up, or the closure's own error as [`Inner`](PolicyError::Inner).
    pub fn execute_blocking_owned<T: Send + 'static, E: AsError<M> + Send, M>(
        &self,
        call: impl Fn(Attempt) -> Result<T, E> + Send + Sync + 'static,
    ) -> Result<T, PolicyError<E>> {
        let call = Arc::new(call);
        let launch = |attempt: Attempt, background: Option<Background>| {
            let (shared, copy) = (call.clone(), attempt.clone());
            match background.and_then(|background| background.spawn_thread(move || shared(copy))) {
                Some(detached) => Launch::Away(detached),
                None => Launch::Here(ready(call(attempt))),
            }
        };
        self.block(launch, Opaque::closure(self.marks()), RunsOn::OwnThread).0
    }

    pub(super) fn block_here<P: Protocol, E: AsError<M>, M>(
        &self,
        mut call: impl FnMut(Attempt) -> Result<P::Reply, E>,
        protocol: P,
        has_fallback: bool,
    ) -> Ended<P::Output, E> {
        let launch = move |attempt, _| Launch::Here(ready(call(attempt)));
        self.block(launch, protocol, RunsOn::Caller { has_fallback })
    }

    fn block<P: Protocol, E: AsError<M>, M>(
        &self,
        launch: impl FnMut(Attempt, Option<Background>) -> Launch<Ready<Result<P::Reply, E>>>,
        protocol: P,
        runs_on: RunsOn,
    ) -> Ended<P::Output, E> {
        let clock = &ThreadClock::start();
        let invoker = Blocking { launch, open: E::as_error, clock, runs_on, protocol: PhantomData };
        let mut run = pin!(self.run_as(invoker, protocol));
        (clock.block_on(run.as_mut()), run.fallback_due())
    }
}

type Ended<T, E> = (Result<T, PolicyError<E>>, Option<FallbackDue>);

/// Where the attempts run.
enum RunsOn {
    Caller { has_fallback: bool },
    OwnThread,
}

struct Blocking<'a, F, P, E> {
    launch: F,
    open: ErrorOpener<E>,
    clock: &'a ThreadClock,
    runs_on: RunsOn,
    protocol: PhantomData<P>,
}

impl<F, P: Protocol, E: 'static> Invoker for Blocking<'_, F, P, E>
where
    F: FnMut(Attempt, Option<Background>) -> Launch<Ready<Result<P::Reply, E>>>,
{
    type Protocol = P;
    type Error = E;
    type Future = Ready<Result<P::Reply, E>>;
    type Thread = ThisThread;

    fn describe(&self, facts: &mut Facts) {
        match self.runs_on {
            RunsOn::Caller { has_fallback } => {
                (facts.blocks, facts.attempts) = (true, Attempts::InTurn);
                facts.has_fallback = has_fallback;
            }
            RunsOn::OwnThread => facts.detaches = true,
        }
    }

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    fn clock(&self) -> Option<&ThreadClock> {
        Some(self.clock)
    }

    fn launch(
        &mut self,
        _: &mut P,
        attempt: Attempt,
        background: Option<Background>,
    ) -> Launch<Self::Future> {
        (self.launch)(attempt, background)
    }
}
