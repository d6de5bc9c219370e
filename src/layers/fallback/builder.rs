//! The builder's methods for fallbacks.

use std::any::TypeId;
use std::sync::Arc;

use http::request::Parts;

use crate::engine::rules::{BoxFallback, Builder, FallbackFuture, IntoPredicate};
use crate::errors::sealed::Sealed;
use crate::errors::{self, PolicyError};
use crate::telemetry::{Event, Hook};

const LAYER: &str = "a `FallbackLayer`";

impl<O> Builder<O> {
    /// Replaces a fault or a give-up with what `fallback` returns, for calls that return
    /// `Result<T, E>`. It runs outside the timeout and may itself fail. With `T = ()` it is a
    /// place for compensating work.
    ///
    /// ```
    /// # use tower_policy::{PolicyError, Registry};
    /// Registry::new().define("rates", |policy| {
    ///     policy.fallback(|error: PolicyError<std::io::Error>| async move {
    ///         tokio::fs::read_to_string("last-rates.txt").await.map_err(|_| error)
    ///     })
    /// })?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    pub fn fallback<T, E, F, Fut>(self, fallback: F) -> Self
    where
        F: Fn(PolicyError<E>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<T, PolicyError<E>>> + Send + 'static,
        T: Send + 'static,
        E: Send + 'static,
    {
        self.add_fallback::<T>(Some(TypeId::of::<E>()), false, move |error, _| {
            errors::remember::<E>();
            let running = fallback(error.map_inner(Sealed::open));
            Box::pin(async {
                running.await.map(Sealed::new).map_err(|error| error.map_inner(Sealed::new))
            })
        })
    }

    /// Replaces a fault or a give-up with a copy of `value`, for calls that return a `T`.
    pub fn fallback_value<T: Clone + Send + Sync + 'static>(self, value: T) -> Self {
        self.add_fallback::<T>(None, false, move |_, _| {
            Box::pin(std::future::ready(Ok(Sealed::new(value.clone()))))
        })
    }

    /// Answers a route's fault or give-up with what `fallback` makes of the request's head.
    ///
    /// ```
    /// # use tower_policy::Registry;
    /// Registry::new().define("public-api", |policy| {
    ///     policy.fallback_response(|head, error| async move {
    ///         format!("no fresh data for {} ({})", head.uri.path(), error.code())
    ///     })
    /// })?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    #[cfg(feature = "axum")]
    pub fn fallback_response<F, Fut>(self, fallback: F) -> Self
    where
        F: Fn(Parts, PolicyError<()>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: axum::response::IntoResponse> + Send + 'static,
    {
        use axum::response::IntoResponse;
        use http_body_util::BodyExt;

        use crate::engine::rules::OwnResponse;

        self.add_fallback::<OwnResponse>(None, true, move |error, head| {
            let head =
                head.unwrap_or_else(|| unreachable!("it fits only calls that keep their head"));
            let running = fallback(head, error.map_inner(drop));
            Box::pin(async {
                let response = running.await.into_response();
                Ok(Sealed::new(
                    response.map(|body| body.map_err(axum::Error::into_inner).boxed_unsync()),
                ))
            })
        })
    }

    /// Skips the fallback for the faults for which every predicate that fits returns false.
    pub fn fallback_if<M>(mut self, predicate: impl IntoPredicate<M>) -> Self {
        self.code.fallback_if.add(predicate);
        self.called("fallback_if", LAYER)
    }

    /// Runs before a fallback does.
    pub fn on_fallback(self, hook: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.on(Hook::Fallback, LAYER, hook)
    }

    fn add_fallback<T: 'static>(
        mut self,
        error: Option<TypeId>,
        wants_head: bool,
        start: impl Fn(PolicyError<Sealed>, Option<Parts>) -> FallbackFuture + Send + Sync + 'static,
    ) -> Self {
        let (output, start) = (TypeId::of::<T>(), Arc::new(start));
        self.code.fallbacks.push(BoxFallback { output, error, wants_head, start });
        self.called("fallback", LAYER)
    }
}
