//! What a request's head says, whichever library it is from.

use std::fmt::Write;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, UPGRADE};
use http::{Extensions, HeaderMap, Method, Version};

use crate::engine::rules::Rules;
use crate::errors::verdict::{Effect, Overlap, Repeat, WriteId};
use crate::options::usual_port;
use crate::protocol::Idempotent;
use crate::telemetry::{OperationName, Side};

const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub struct RequestView<'a> {
    pub method: &'a Method,
    pub path: &'a str,
    pub version: Version,
    pub headers: &'a HeaderMap,
    /// This is `None` for reqwest, which does not expose a request's extensions.
    pub extensions: Option<&'a Extensions>,
}

impl<'a> RequestView<'a> {
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        self.extensions?.get()
    }

    /// The template of the axum route that the request matched.
    pub fn route(&self) -> Option<&'a str> {
        #[cfg(feature = "axum")]
        return self.extension().map(axum::extract::MatchedPath::as_str);
        #[cfg(not(feature = "axum"))]
        None
    }

    /// Returns the method's name. Unknown methods share one, so callers cannot invent operations.
    pub fn method_name(&self) -> &str {
        match self.method.as_str() {
            known @ ("GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "TRACE"
            | "CONNECT") => known,
            _ => "OTHER",
        }
    }

    /// Returns whether the request may be retried, whether it may be hedged, and whether it is a
    /// write. `is_declared` says that its handle is marked as idempotent.
    pub fn safety(
        &self,
        side: Side,
        is_grpc: bool,
        is_declared: bool,
        rules: &Rules,
    ) -> (Repeat, Overlap, Effect) {
        let is_allowed_by_policy = || {
            rules.http.retry_unsafe_methods || (is_grpc && rules.http.is_idempotent_grpc(self.path))
        };
        let (overlap, effect) = if is_declared || self.extension::<Idempotent>().is_some() {
            (Overlap::Safe, Effect::Idempotent)
        } else if self.method.is_safe() {
            (Overlap::Safe, Effect::Unknown)
        } else if is_allowed_by_policy() {
            (Overlap::Marked, Effect::Idempotent)
        } else if self.method.is_idempotent() && !self.is_conditional() {
            (Overlap::Resendable, Effect::Unknown)
        } else {
            let overlap = if self.has_key(side) { Overlap::Resendable } else { Overlap::Never };
            (overlap, Effect::Write(self.write_id(side, rules)))
        };
        if self.method == Method::CONNECT || self.is_upgrade() {
            return (Repeat::Never, Overlap::Never, effect);
        }
        let repeat = if overlap == Overlap::Never { Repeat::Unsafe } else { Repeat::Idempotent };
        (repeat, overlap, effect)
    }

    /// A conditional PUT that is sent again would be refused because of its own first attempt, and
    /// its caller would conclude that somebody else had written.
    fn is_conditional(&self) -> bool {
        [IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE]
            .iter()
            .any(|name| self.headers.contains_key(name))
    }

    /// Of layers that are stacked on one client, the outermost decides on resending: it has the
    /// same key, or is a single layer that may know errors which the others do not.
    fn write_id(&self, side: Side, rules: &Rules) -> Option<WriteId> {
        let name = match self.headers.get(IDEMPOTENCY_KEY) {
            Some(key) if self.has_key(side) => key.as_bytes(),
            _ if rules.identity.is_standalone() => self.path.as_bytes(),
            _ => return None,
        };
        WriteId::new(FixedState::default().hash_one(name) as u32)
    }

    /// Returns whether the request has an `Idempotency-Key` that can be trusted. On a route, any
    /// caller could send a key that the handler knows nothing of.
    pub fn has_key(&self, side: Side) -> bool {
        let is_empty = |key: &[u8]| matches!(key.trim_ascii(), b"" | b"\"\"");
        side == Side::Client
            && self.headers.get(IDEMPOTENCY_KEY).is_some_and(|key| !is_empty(key.as_bytes()))
    }

    /// Some clients offer h2c or TLS with every request, and expect an ordinary answer.
    fn is_upgrade(&self) -> bool {
        let is_optional = |offer: &[u8]| {
            let name = offer.split(|byte| *byte == b'/').next().unwrap_or_default().trim_ascii();
            name.eq_ignore_ascii_case(b"h2c") || name.eq_ignore_ascii_case(b"tls")
        };
        let lines = self.headers.get_all(UPGRADE).into_iter();
        !lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).all(is_optional)
    }
}

pub struct Destination<'a> {
    pub scheme: &'a str,
    pub host: &'a str,
    pub port: Option<u16>,
}

impl Destination<'_> {
    pub fn write(&self, name: &mut OperationName) {
        name.push(self.scheme).push("://").push(self.host).make_lowercase();

        if let Some(port) = self.port.or(usual_port(self.scheme)) {
            let _ = write!(name, ":{port}");
        }
    }
}
