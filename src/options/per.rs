use std::any::{Any, TypeId};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use super::{ParseError, canonical};

/// Whose limit or circuit a call uses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Per {
    /// `policy`: one for the whole policy.
    Policy,
    /// `operation`: one for each route, host or gRPC method, or what `.operation("…")` says.
    Operation,
    /// `client_ip`: one for each IPv4 address or IPv6 /64. A forwarded address counts only from
    /// [`trusted_proxies`](super::HttpOptions::trusted_proxies), which must be stated even if empty.
    ClientIp,
    /// `header:NAME`: one for each value of this header. Calls that lack it share one.
    Header(HeaderName),
    /// One for each value of a function: see [`Per::key`].
    Key(KeyFunction),
}

impl Per {
    /// One for each value of `key`. Its argument is the request's `http::request::Parts`, a
    /// `reqwest::Request`, or the request of a `.cloned()` service.
    ///
    /// ```
    /// # use tower_policy::layers::{Per, RateLimiterOptions};
    /// # #[derive(Clone, Copy, Hash)] struct TenantId(u64);
    /// let per_tenant = Per::key(|head: &http::request::Parts| head.extensions.get::<TenantId>().copied());
    /// let options = RateLimiterOptions::default().per(per_tenant);
    /// ```
    pub fn key<R: 'static, K: Hash>(key: impl Fn(&R) -> K + Send + Sync + 'static) -> Self {
        let stateless = (size_of_val(&key) == 0).then(|| key.type_id());
        let feed: Arc<Feed> = Arc::new(move |request, mut hasher| {
            request.downcast_ref().map(|request| key(request).hash(&mut hasher))
        });
        Self::Key(KeyFunction { feed, stateless })
    }

    /// Whether it tells callers apart.
    pub(crate) fn is_caller(&self) -> bool {
        !matches!(self, Self::Policy | Self::Operation)
    }
}

type Feed = dyn Fn(&dyn Any, &mut dyn Hasher) -> Option<()> + Send + Sync;

/// What [`Per::key`] makes of a function.
#[derive(Clone)]
pub struct KeyFunction {
    feed: Arc<Feed>,
    /// The type of a function that captures nothing. A reload makes it anew, and it is the same.
    stateless: Option<TypeId>,
}

impl KeyFunction {
    /// Feeds the request's key to `hasher`, if the function takes requests of this type.
    pub(crate) fn feed(&self, request: &dyn Any, hasher: &mut dyn Hasher) -> Option<()> {
        (self.feed)(request, hasher)
    }
}

impl PartialEq for KeyFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.feed, &other.feed)
            || (self.stateless.is_some() && self.stateless == other.stateless)
    }
}

impl Eq for KeyFunction {}

crate::util::debug::opaque_debug!(KeyFunction);

impl FromStr for Per {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (word, name) =
            text.split_once(':').map_or((text, None), |(word, name)| (word, Some(name)));
        match (canonical(word).as_str(), name) {
            ("policy", None) => Ok(Self::Policy),
            ("operation", None) => Ok(Self::Operation),
            ("clientip", None) => Ok(Self::ClientIp),
            ("header", Some(name)) => name
                .trim()
                .parse()
                .map(Self::Header)
                .map_err(|_| ParseError("that is no header's name")),
            _ => Err(ParseError("expected policy, operation, client_ip or header:NAME")),
        }
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy => f.write_str("policy"),
            Self::Operation => f.write_str("operation"),
            Self::ClientIp => f.write_str("client_ip"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Key(_) => f.write_str("a key function"),
        }
    }
}

super::as_text!(Per);
