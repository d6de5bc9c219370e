use std::error::Error;
use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::{Code, Method};
use crate::errors;
use crate::errors::verdict::Verdict;
use crate::options::HttpOptions;
use crate::telemetry::{Event, Hook};

/// Sets what a file cannot carry: predicates, fallbacks and hooks.
///
/// [`Registry::define`](crate::Registry::define) hands one out as a
/// [`PolicyBuilder`](crate::PolicyBuilder), which also sets the strategies' options, and
/// [`StrategyLayer::with_name`](crate::layers::StrategyLayer::with_name) for a single strategy.
///
/// ```
/// # use std::{io, time::Duration};
/// # use tower_policy::Registry;
/// Registry::new().define("ledger", |policy| {
///     policy
///         .timeout(Duration::from_secs(5))
///         .retry(|retry| retry.max_retries(2))
///         .retry_if(|error: &io::Error| error.kind() == io::ErrorKind::ConnectionReset)
///         .on_retry(|event| eprintln!("retrying in {:?}", event.duration()))
/// })?;
/// # Ok::<_, tower_policy::ConfigError>(())
/// ```
///
/// Predicates narrow what is already a fault; [`classify`](Self::classify) and
/// [`fault_if`](Self::fault_if) change what is one. Hooks run on the caller's thread, outside
/// every lock, and a panic in one does not reach the call.
#[derive(Clone)]
#[must_use]
pub struct Builder<O> {
    pub(crate) options: O,
    pub(crate) code: Code,
    /// A single layer refuses those of these methods whose code it would never run.
    pub(crate) methods: Vec<(&'static str, &'static str)>,
}

impl<O> Builder<O> {
    pub(crate) fn new(options: O) -> Self {
        Self { options, code: Code::default(), methods: Vec::new() }
    }

    /// Changes how HTTP requests and responses are treated.
    pub fn http(mut self, change: impl FnOnce(HttpOptions) -> HttpOptions) -> Self
    where
        O: AsMut<HttpOptions>,
    {
        let http = self.options.as_mut();
        *http = change(std::mem::take(http));
        self
    }

    /// Makes a fault of an `Ok` value for which `test` is true.
    pub fn fault_if<T: 'static>(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.add_value_classifier(Method::FaultIf, move |value| test(value).then(Verdict::fault))
    }

    /// Says what errors of type `E` mean. Where `classify` answers `None`, the next classifier is
    /// asked, and at last the built-in rules.
    pub fn classify<E: Error + 'static>(
        mut self,
        classify: impl Fn(&E) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        errors::introduce(|error: &E| Some(error));
        self.code.classifiers.push(Arc::new(move |fault| classify(fault.error()?)));
        self
    }

    /// Says what `Ok` values of type `T` mean. `None` leaves it to the other rules. One that stands
    /// for the give-up of a nested policy is not retried, whatever this says.
    pub fn classify_value<T: 'static>(
        self,
        classify: impl Fn(&T) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        self.add_value_classifier(Method::ClassifyValue, classify)
    }

    fn add_value_classifier<T: 'static>(
        mut self,
        method: Method,
        classify: impl Fn(&T) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        let classify: super::ValueClassifier =
            Arc::new(move |value| value.downcast_ref().map(&classify));
        self.code.value_classifiers.push((method, classify));
        self
    }

    /// Says what the head of an HTTP response means, whichever library it is from. `None` leaves
    /// it to `fault_statuses` and the built-in rules. A wait that the server asks for still holds.
    ///
    /// ```
    /// # use tower_policy::{Registry, Verdict};
    /// Registry::new().define("search", |policy| {
    ///     policy.classify_response(|status, headers| {
    ///         (status == 403 && headers.contains_key("retry-after")).then(|| Verdict::fault().neutral())
    ///     })
    /// })?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    pub fn classify_response(
        mut self,
        classify: impl Fn(StatusCode, &HeaderMap) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        self.code.head_classifiers.push(Arc::new(classify));
        self
    }

    /// Lets predicates, classifiers and the built-in rules see the sources of a service's error
    /// type, such as the `reqwest::Error` that it wraps. From then on a `PolicyError` shows that
    /// type's message, under any policy. A closure's error needs no such call: see
    /// [`AsError`](crate::AsError).
    ///
    /// ```
    /// # #[derive(Debug, thiserror::Error)] #[error("")] struct AppError;
    /// tower_policy::Registry::new().define("orders", |policy| {
    ///     policy.look_inside(|error: &AppError| error)
    /// })?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    pub fn look_inside<E: 'static>(
        mut self,
        open: impl Fn(&E) -> &(dyn Error + 'static) + Send + Sync + 'static,
    ) -> Self {
        let open = Arc::new(open);
        let shown = open.clone();
        errors::introduce(move |error: &E| Some(shown(error)));
        self.code.openers.push(Arc::new(move |error| error.downcast_ref().map(&*open)));
        self
    }

    /// Records that a strategy's method was called, and which `layer` would run what it has added.
    pub(crate) fn called(mut self, method: &'static str, layer: &'static str) -> Self {
        self.methods.push((method, layer));
        self
    }

    pub(crate) fn on(
        mut self,
        when: Hook,
        layer: &'static str,
        hook: impl Fn(&Event<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.code.hooks.add(when, hook);
        self.called(when.method(), layer)
    }
}

impl<O: fmt::Debug> fmt::Debug for Builder<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("options", &self.options).finish_non_exhaustive()
    }
}
