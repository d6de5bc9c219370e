//! Any call under a policy.

mod blocking;
#[cfg(feature = "cache")]
mod cached;
mod closure;
mod connection;
mod job;

#[cfg(feature = "cache")]
pub use cached::CachedCall;
use closure::{Borrowing, Owned};
pub use job::JobOutcome;

use crate::engine::{Attempt, CallFuture, Invoker};
use crate::errors::{AsError, PolicyError};
use crate::layers::table::Strategies;
use crate::protocol::opaque::Opaque;
use crate::protocol::service::Source;
use crate::registry::Policy;

impl Policy {
    /// Runs `call` under this policy, as often as the policy sees fit.
    ///
    /// ```
    /// # use tower_policy::{PolicyError, Registry};
    /// # async fn fetch(pair: &str) -> std::io::Result<f64> { Ok(1.08) }
    /// # #[tokio::main] async fn main() -> Result<(), PolicyError<std::io::Error>> {
    /// # let registry = Registry::new();
    /// let policy = registry.policy("exchange-rates").operation("ecb");
    /// let pair = String::from("EURUSD");
    /// let rate = policy.execute(|_attempt| fetch(&pair)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// The errors of reqwest, tonic and the database drivers are judged by their own rules, also as
    /// [sources of your own error](AsError), and so is a `reqwest::Response`. Every other `Err` is a
    /// fault, so return a business error as `Ok(Err(…))`.
    ///
    /// The closure does not run again after a [write](crate::manual::nesting#writes) that a policy
    /// inside it has made. A POST that it sends with a bare client is hidden, and is sent again.
    ///
    /// A closure that borrows cannot outlive its caller, so a pessimistic timeout drops it as an
    /// optimistic one would, and warns once. See [`execute_owned`](Self::execute_owned).
    ///
    /// # Errors
    ///
    /// A give-up, or the closure's own error as [`Inner`](PolicyError::Inner).
    #[inline]
    pub fn execute<F, Fut, T, E, M>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T, PolicyError<E>>> + Send + use<F, Fut, T, E, M>
    where
        F: FnMut(Attempt) -> Fut + Send,
        Fut: Future<Output = Result<T, E>> + Send,
        T: Send + 'static,
        E: AsError<M> + Send,
    {
        self.run(Borrowing::new(call, false))
    }

    /// Like [`execute`](Self::execute), for a future, a value or an error that is not `Send`, as in
    /// actix-web. The call's own future is not `Send` either.
    ///
    /// ```
    /// # use std::rc::Rc;
    /// # #[tokio::main] async fn main() -> Result<(), tower_policy::PolicyError<()>> {
    /// # let policy = tower_policy::Registry::new().policy("exchange-rates");
    /// let rate = policy.execute_local(async |_| Ok::<_, ()>(Rc::new(1.08))).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// A give-up, or the closure's own error as [`Inner`](PolicyError::Inner).
    pub fn execute_local<F, Fut, T: 'static, E: AsError<M>, M>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T, PolicyError<E>>> + use<F, Fut, T, E, M>
    where
        F: FnMut(Attempt) -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        self.run(Borrowing::new(call, false).local())
    }

    /// Like [`execute`](Self::execute), with a fallback that the compiler checks and that may
    /// borrow. It stands in for the policy's own.
    ///
    /// ```
    /// # use tower_policy::{PolicyError, Registry};
    /// # async fn fetch() -> std::io::Result<f64> { Err(std::io::ErrorKind::TimedOut.into()) }
    /// # #[tokio::main] async fn main() -> Result<(), PolicyError<std::io::Error>> {
    /// # let policy = Registry::new().policy("exchange-rates");
    /// let cached = Some(1.07);
    /// let rate = policy.execute_or(|_| fetch(), |error| async { cached.ok_or(error) }).await?;
    /// assert_eq!(rate, 1.07);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// What the fallback returns, or an error that is no fault and so does not reach it.
    pub fn execute_or<F, Fut, Fallback, FallbackFut, T, E, M>(
        &self,
        call: F,
        fallback: Fallback,
    ) -> impl Future<Output = Result<T, PolicyError<E>>>
    + Send
    + use<F, Fut, Fallback, FallbackFut, T, E, M>
    where
        F: FnMut(Attempt) -> Fut + Send,
        Fut: Future<Output = Result<T, E>> + Send,
        Fallback: FnOnce(PolicyError<E>) -> FallbackFut + Send,
        FallbackFut: Future<Output = Result<T, PolicyError<E>>> + Send,
        T: Send + 'static,
        E: AsError<M> + Send,
    {
        let run = self.run(Borrowing::new(call, true));
        async {
            // The call is dropped before its fallback runs.
            let ended = {
                let mut run = std::pin::pin!(run);
                (run.as_mut().await, run.fallback_due())
            };
            match ended {
                (Err(error), Some(due)) => due.report(fallback(error).await),
                (result, _) => result,
            }
        }
    }

    /// Like [`execute`](Self::execute), for a closure that borrows nothing. Under a pessimistic
    /// timeout its attempts run in the background, so the answer is on time even if they block.
    ///
    /// # Errors
    ///
    /// A give-up, or the closure's own error as [`Inner`](PolicyError::Inner).
    pub fn execute_owned<F, Fut, T, E, M>(
        &self,
        call: F,
    ) -> impl Future<Output = Result<T, PolicyError<E>>> + Send + use<F, Fut, T, E, M>
    where
        F: FnMut(Attempt) -> Fut + Send + 'static,
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Send + 'static,
        E: AsError<M> + Send,
    {
        self.run(Owned::new(call))
    }

    #[inline]
    fn run<T, Inv: Invoker<Protocol = Opaque<T>>>(
        &self,
        invoker: Inv,
    ) -> CallFuture<Strategies, Inv> {
        self.run_as(invoker, Opaque::closure(self.marks()))
    }

    #[inline]
    fn run_as<Inv: Invoker>(
        &self,
        invoker: Inv,
        protocol: Inv::Protocol,
    ) -> CallFuture<Strategies, Inv> {
        let (plan, operation) = self.load(None);
        CallFuture::new(plan, operation.unwrap_or_default(), invoker, protocol)
    }
}
