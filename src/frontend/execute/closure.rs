//! Async closures as invokers. `P` is their protocol.

use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::{Attempt, Background, Invoker, Launch, Protocol};
#[cfg(feature = "cache")]
use crate::engine::{
    Stack, StepContext,
    detached::{Detached, Portable, Sequel},
};

use crate::errors::{AsError, ErrorOpener};

pub struct Borrowing<F, P, E> {
    call: F,
    open: ErrorOpener<E>,
    has_fallback: bool,
    protocol: PhantomData<fn() -> P>,
}

impl<F, P, E> Borrowing<F, P, E> {
    #[inline]
    pub fn new<M>(call: F, has_fallback: bool) -> Self
    where
        E: AsError<M>,
    {
        Self { call, open: E::as_error, has_fallback, protocol: PhantomData }
    }
}

impl<F, Fut, P: Protocol, E: 'static> Invoker for Borrowing<F, P, E>
where
    F: FnMut(Attempt) -> Fut,
    Fut: Future<Output = Result<P::Reply, E>>,
{
    type Protocol = P;
    type Error = E;
    type Future = Fut;

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    fn has_fallback(&self) -> bool {
        self.has_fallback
    }

    #[inline]
    fn launch(&mut self, _: &mut P, attempt: Attempt, _: Option<Background>) -> Launch<Self> {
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

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.open)
    }

    #[cfg(feature = "cache")]
    fn detach<Set: Stack, S: Sequel>(
        call: &mut StepContext<'_, Set, Self>,
        sequel: S,
    ) -> Result<Detached<Self>, S> {
        Detached::start(call, sequel)
    }

    fn launch(
        &mut self,
        _: &mut P,
        attempt: Attempt,
        background: Option<Background>,
    ) -> Launch<Self> {
        let call = self.call.clone();
        let start = move || call.lock()(attempt);
        match background {
            Some(background) => Launch::Away(background.spawn(async move { start().await })),
            None => Launch::Here(start()),
        }
    }
}

#[cfg(feature = "cache")]
impl<F: Send + 'static, P, E: 'static> Portable for Owned<F, P, E>
where
    Self: Invoker<Protocol = P, Future: Send, Error: Send>,
    P: Protocol<Reply: Send, Output: Send> + Send + 'static,
{
    fn fork(&self) -> Self {
        Self { call: self.call.clone(), ..*self }
    }
}
