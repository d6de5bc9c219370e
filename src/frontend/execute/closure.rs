//! Async closures as invokers. `P` is their protocol.

use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::caching::Fork;
use crate::engine::{Attempt, Background, Facts, Invoker, Launch, Protocol, Typed};

use crate::errors::sealed::{AnyThread, Seal, ThisThread};
use crate::errors::{AsError, ErrorOpener};

pub struct Borrowing<F, P, E, Thread = AnyThread> {
    call: F,
    open: ErrorOpener<E>,
    has_fallback: bool,
    protocol: PhantomData<fn() -> P>,
    thread: PhantomData<Thread>,
}

impl<F, P, E> Borrowing<F, P, E> {
    /// Ties the call to this thread, so that its types need not be `Send`.
    pub fn local(self) -> Borrowing<F, P, E, ThisThread> {
        let Self { call, open, has_fallback, protocol, .. } = self;
        Borrowing { call, open, has_fallback, protocol, thread: PhantomData }
    }

    #[inline]
    pub fn new<M>(call: F, has_fallback: bool) -> Self
    where
        E: AsError<M>,
    {
        Self { call, open: E::as_error, has_fallback, protocol: PhantomData, thread: PhantomData }
    }
}

impl<F, Fut, P: Protocol, E: 'static, Thread> Invoker for Borrowing<F, P, E, Thread>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<P::Reply, E>>,
    Thread: Seal<P::Output> + Seal<E>,
{
    type Protocol = P;
    type Error = E;
    type Future = Fut;
    type Thread = Thread;

    fn describe(&self, facts: &mut Facts) {
        facts.has_fallback = self.has_fallback;
    }

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    #[inline]
    fn launch(&mut self, _: &mut P, attempt: Attempt, _: Option<Background>) -> Launch<Fut> {
        Launch::Here((self.call)(attempt))
    }
}

/// The lock is held while the closure makes its future, and not while that runs.
pub struct Owned<F, P, E> {
    call: Arc<Mutex<F>>,
    open: ErrorOpener<E>,
    protocol: PhantomData<fn() -> P>,
}

impl<F, P, E> Owned<F, P, E> {
    pub fn new<M>(call: F) -> Self
    where
        E: AsError<M>,
    {
        Self { call: Arc::new(Mutex::new(call)), open: E::as_error, protocol: PhantomData }
    }
}

impl<F, Fut, P, E: Send + 'static> Invoker for Owned<F, P, E>
where
    F: FnMut(Attempt) -> Fut + Send + 'static,
    Fut: Future<Output = Result<P::Reply, E>> + Send + 'static,
    P: Protocol<Reply: Send, Output: Send> + Send + 'static,
{
    type Protocol = P;
    type Error = E;
    type Future = Fut;
    type Thread = AnyThread;

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    fn fork(&self, request: impl FnOnce() -> Option<P>) -> Option<Box<dyn Fork>> {
        let copy = Self { call: self.call.clone(), ..*self };
        Some(Box::new(Box::pin(Typed::new(copy, request()?))))
    }

    fn launch(
        &mut self,
        _: &mut P,
        attempt: Attempt,
        background: Option<Background>,
    ) -> Launch<Fut> {
        let call = self.call.clone();
        let start = move || call.lock()(attempt);
        match background {
            Some(background) => Launch::Away(background.spawn(async move { start().await })),
            None => Launch::Here(start()),
        }
    }
}
