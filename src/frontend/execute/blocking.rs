//! Calls that block their thread.

use std::future::{Ready, ready};
use std::marker::PhantomData;
use std::sync::Arc;

use crate::engine::{Attempt, Attempts, Background, Facts, Finish, Invoker, Launch, Protocol};
use crate::errors::sealed::ThisThread;
use crate::errors::{AsError, ErrorOpener, PolicyError};
use crate::protocol::opaque::Opaque;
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
        self.block_here(call, false).result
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
        match self.block_here(call, true) {
            Finish { result: Err(error), fallback: Some(due) } => due.report(fallback(error)),
            finish => finish.result,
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
        let clock = &ThreadClock::start();
        clock
            .block_on(self.run(OnThreads { call: Arc::new(call), open: E::as_error, clock }))
            .result
    }

    fn block_here<T: 'static, E: AsError<M>, M>(
        &self,
        call: impl FnMut(Attempt) -> Result<T, E>,
        has_fallback: bool,
    ) -> Finish<T, E> {
        let clock = &ThreadClock::start();
        clock.block_on(self.run(Here {
            call,
            open: E::as_error,
            clock,
            has_fallback,
            protocol: PhantomData,
        }))
    }
}

pub(super) struct Here<'a, F, P, E> {
    pub call: F,
    pub open: ErrorOpener<E>,
    pub clock: &'a ThreadClock,
    pub has_fallback: bool,
    pub protocol: PhantomData<P>,
}

impl<F: FnMut(Attempt) -> Result<P::Reply, E>, P: Protocol, E: 'static> Invoker
    for Here<'_, F, P, E>
{
    type Protocol = P;
    type Error = E;
    type Future = Ready<Result<P::Reply, E>>;
    type Thread = ThisThread;

    fn describe(&self, facts: &mut Facts) {
        (facts.blocks, facts.attempts) = (true, Attempts::InTurn);
        facts.has_fallback = self.has_fallback;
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
        _: Option<Background>,
    ) -> Launch<Self::Future> {
        Launch::Here(ready((self.call)(attempt)))
    }
}

struct OnThreads<'a, F, E> {
    call: Arc<F>,
    open: ErrorOpener<E>,
    clock: &'a ThreadClock,
}

impl<F, T: Send + 'static, E: Send + 'static> Invoker for OnThreads<'_, F, E>
where
    F: Fn(Attempt) -> Result<T, E> + Send + Sync + 'static,
{
    type Protocol = Opaque<T>;
    type Error = E;
    type Future = Ready<Result<T, E>>;
    type Thread = ThisThread;

    fn describe(&self, facts: &mut Facts) {
        facts.detaches = true;
    }

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    fn clock(&self) -> Option<&ThreadClock> {
        Some(self.clock)
    }

    fn launch(
        &mut self,
        _: &mut Opaque<T>,
        attempt: Attempt,
        background: Option<Background>,
    ) -> Launch<Self::Future> {
        let (call, copy) = (self.call.clone(), attempt.clone());
        match background.and_then(|background| background.spawn_thread(move || call(copy))) {
            Some(detached) => Launch::Away(detached),
            None => Launch::Here(ready((self.call)(attempt))),
        }
    }
}
