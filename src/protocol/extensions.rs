//! What a single request can say of itself, and what its response is told.

use std::sync::Arc;

/// A request extension: this request may be retried and hedged, whatever its method.
///
/// A plain `reqwest::Client` hides a request's extensions, so there use
/// [`client.idempotent()`](crate::Protected::idempotent).
///
/// ```
/// let search = http::Request::post("/search").extension(tower_policy::Idempotent).body(())?;
/// # Ok::<_, http::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Idempotent;

/// A request extension: this request runs under another policy of the same registry, or none.
/// The outermost [`PolicyLayer`](crate::PolicyLayer) obeys it and takes it off.
///
/// A name that is not defined gets the settings of `default`. At most 16 such names from requests
/// have state of their own. The rest share the state of `default` until they are defined.
///
/// ```
/// # use tower_policy::UsePolicy;
/// let export = http::Request::get("/export").extension(UsePolicy::named("patient")).body(())?;
/// # Ok::<_, http::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsePolicy(pub(crate) Option<Arc<str>>);

impl UsePolicy {
    /// Asks for the policy of this name.
    pub fn named(name: &str) -> Self {
        Self(Some(name.into()))
    }

    /// Asks for no protection at all.
    pub fn none() -> Self {
        Self(None)
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

/// A response extension: how many attempts the call made, hedges included. A call that made just
/// one adds none, which keeps it from allocating, so read it with [`of`](Self::of).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptCount(pub(crate) u32);

impl AttemptCount {
    /// The count in a response's extensions, or else 1.
    pub fn of(extensions: &http::Extensions) -> u32 {
        extensions.get().map_or(1, |count: &Self| count.0)
    }
}
