//! A give-up as an HTTP response.

use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};

use super::{Origin, PolicyError};

/// The gRPC status codes that matter here.
pub mod grpc {
    pub const CANCELLED: u8 = 1;
    pub const UNKNOWN: u8 = 2;
    pub const DEADLINE_EXCEEDED: u8 = 4;
    pub const RESOURCE_EXHAUSTED: u8 = 8;
    pub const INTERNAL: u8 = 13;
    pub const UNAVAILABLE: u8 = 14;
    pub const DATA_LOSS: u8 = 15;

    /// The header in which a server asks for a wait, in milliseconds.
    pub const PUSHBACK: &str = "grpc-retry-pushback-ms";
}

/// A variant of [`PolicyError`] without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    RetryExhausted,
    HedgingExhausted,
    CircuitBroken,
    Timeout,
    BulkheadRejected,
    RateLimitRejected,
    CostAboveLimit,
    Overloaded,
    CommitUnknown,
    Fault,
    MissingPeerAddress,
    MissingEndpointClient,
    UnlistedHost,
    Inner,
}

impl Kind {
    /// The code, the status and a sentence that is safe to show to any caller.
    fn row(self) -> (&'static str, StatusCode, &'static str) {
        const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
        const TOO_MANY: StatusCode = StatusCode::TOO_MANY_REQUESTS;
        match self {
            Self::RetryExhausted => ("RETRY_EXHAUSTED", UNAVAILABLE, "Every attempt failed."),
            Self::HedgingExhausted => ("HEDGING_EXHAUSTED", UNAVAILABLE, "Every attempt failed."),
            Self::CircuitBroken => {
                ("CIRCUIT_BROKEN", UNAVAILABLE, "Calls are paused after repeated failures.")
            }
            Self::Timeout => ("TIMEOUT", StatusCode::GATEWAY_TIMEOUT, "No answer came in time."),
            Self::BulkheadRejected => {
                ("BULKHEAD_REJECTED", TOO_MANY, "Too many calls are running.")
            }
            Self::RateLimitRejected => ("RATE_LIMIT_REJECTED", TOO_MANY, "The quota is spent."),
            Self::CostAboveLimit => {
                ("COST_ABOVE_LIMIT", TOO_MANY, "The call costs more than the whole quota.")
            }
            Self::Overloaded => ("OVERLOADED", UNAVAILABLE, "The server is overloaded."),
            Self::CommitUnknown => (
                "COMMIT_UNKNOWN",
                StatusCode::INTERNAL_SERVER_ERROR,
                "It is unknown whether the change was saved.",
            ),
            Self::Fault => ("FAULT", UNAVAILABLE, "The call failed."),
            Self::MissingPeerAddress => (
                "MISSING_PEER_ADDRESS",
                StatusCode::INTERNAL_SERVER_ERROR,
                "The limit is per client_ip, but the request has no peer address. Serve with \
                 into_make_service_with_connect_info::<SocketAddr>(), or add a SocketAddr extension.",
            ),
            Self::MissingEndpointClient => (
                "MISSING_ENDPOINT_CLIENT",
                StatusCode::INTERNAL_SERVER_ERROR,
                "An endpoint needs a client of its own, and has none. Call per_endpoint on the \
                 service, or see the log for why that has failed.",
            ),
            Self::UnlistedHost => (
                "UNLISTED_HOST",
                StatusCode::INTERNAL_SERVER_ERROR,
                "The request is for another host than the policy's endpoints. List it in \
                 endpoints.hosts if they stand for it, or else call it under another policy.",
            ),
            Self::Inner => ("INNER", StatusCode::BAD_GATEWAY, "A dependency failed."),
        }
    }

    pub fn code(self) -> &'static str {
        self.row().0
    }

    pub fn status(self) -> StatusCode {
        self.row().1
    }

    pub fn detail(self) -> &'static str {
        self.row().2
    }

    /// The gRPC code that says the same as the status.
    pub fn grpc_code(self) -> u8 {
        match self.status() {
            StatusCode::GATEWAY_TIMEOUT => grpc::DEADLINE_EXCEEDED,
            StatusCode::TOO_MANY_REQUESTS => grpc::RESOURCE_EXHAUSTED,
            StatusCode::INTERNAL_SERVER_ERROR => grpc::INTERNAL,
            _ => grpc::UNAVAILABLE,
        }
    }
}

/// What may be told of a [`PolicyError`] to any caller: it has nothing of the dependency's error.
///
/// Get one from [`find`](Self::find). With the `axum` feature it is the same response as its error.
// An enclosing policy learns of a give-up from this, also as an extension of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {}", kind.code(), self.detail())]
pub struct GiveUp {
    pub(crate) kind: Kind,
    pub(crate) retry_after: Option<Duration>,
    /// Whether a single strategy's layer gave up, and not a named policy.
    pub(crate) standalone: bool,
}

/// An extension of a response whose body is still our own problem document.
#[cfg(feature = "axum")]
#[derive(Clone, Copy)]
pub struct Problem(pub GiveUp);

impl GiveUp {
    /// The error's [`code`](PolicyError::code).
    pub fn code(&self) -> &'static str {
        self.kind.code()
    }

    /// The status that answers it.
    pub fn status(&self) -> StatusCode {
        self.kind.status()
    }

    /// Returns whether a quota or an operator has refused the call, which is no sign of trouble.
    pub(crate) fn is_deliberate(self) -> bool {
        matches!(
            (self.kind, self.retry_after),
            (Kind::RateLimitRejected, _) | (Kind::CircuitBroken, None)
        )
    }

    /// One sentence for people.
    pub fn detail(&self) -> &'static str {
        match (self.kind, self.retry_after) {
            // A circuit that failures have opened always knows its wait, and an isolated one never.
            (Kind::CircuitBroken, None) => "Calls are paused.",
            (kind, _) => kind.detail(),
        }
    }

    /// How long to wait before calling again, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether a policy gave up, as against passing on a failure of the dependency's.
    pub(crate) fn is_ours(self) -> bool {
        !matches!(self.kind, Kind::Fault | Kind::Inner)
    }

    /// Adds what every answer to a give-up has: the marker, and the wait in whole seconds.
    pub(crate) fn mark<B>(self, response: &mut Response<B>) {
        if let Some(wait) = self.retry_after {
            let seconds = wait.as_secs().saturating_add((wait.subsec_nanos() > 0).into());
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        if self.is_ours() {
            response.extensions_mut().insert(self);
        }
    }

    /// The wait as gRPC's pushback, rounded up and within the 32 bits that clients read.
    pub(crate) fn pushback(self) -> Option<i32> {
        let millis = self.retry_after?.as_nanos().div_ceil(1_000_000);
        Some(millis.try_into().unwrap_or(i32::MAX))
    }

    /// A gRPC response of trailers only.
    pub(crate) fn grpc_status(self) -> Response<String> {
        let mut response = Response::<String>::default();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", u16::from(self.kind.grpc_code()).into());
        if let Some(pushback) = self.pushback() {
            headers.insert(grpc::PUSHBACK, pushback.into());
        }
        if let Ok(message) = self.to_string().try_into() {
            headers.insert("grpc-message", message);
        }
        self.mark(&mut response);
        response
    }

    pub(crate) fn problem(self) -> Response<String> {
        let (code, status, detail) = (self.code(), self.status(), self.detail());
        let title = status.canonical_reason().unwrap_or_default();
        let mut response = Response::new(format!(
            r#"{{"type":"about:blank","title":"{title}","status":{},"detail":"{detail}","code":"{code}"}}"#,
            status.as_u16()
        ));
        *response.status_mut() = status;
        let problem_json = HeaderValue::from_static("application/problem+json");
        response.headers_mut().insert(CONTENT_TYPE, problem_json);
        #[cfg(feature = "axum")]
        response.extensions_mut().insert(Problem(self));
        self.mark(&mut response);
        response
    }
}

impl<E> PolicyError<E> {
    /// The `application/problem+json` response (RFC 9457) that answers this error, for servers
    /// other than axum. It has `Retry-After` when a wait is known, and nothing of the inner error.
    pub fn to_response(&self) -> Response<String> {
        self.give_up().problem()
    }

    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::RetryExhausted { .. } => Kind::RetryExhausted,
            Self::HedgingExhausted { .. } => Kind::HedgingExhausted,
            Self::CircuitBroken { .. } => Kind::CircuitBroken,
            Self::Timeout { .. } => Kind::Timeout,
            Self::BulkheadRejected { .. } => Kind::BulkheadRejected,
            Self::RateLimitRejected { .. } => Kind::RateLimitRejected,
            Self::CostAboveLimit { .. } => Kind::CostAboveLimit,
            Self::Overloaded { .. } => Kind::Overloaded,
            Self::CommitUnknown { .. } => Kind::CommitUnknown,
            Self::Fault { .. } => Kind::Fault,
            Self::MissingPeerAddress { .. } => Kind::MissingPeerAddress,
            Self::MissingEndpointClient { .. } => Kind::MissingEndpointClient,
            Self::UnlistedHost { .. } => Kind::UnlistedHost,
            Self::Inner(_) => Kind::Inner,
        }
    }

    pub(crate) fn give_up(&self) -> GiveUp {
        let standalone = self.origin().is_some_and(Origin::is_standalone);
        GiveUp { kind: self.kind(), retry_after: self.retry_after(), standalone }
    }
}

#[cfg(feature = "axum")]
impl<E> axum::response::IntoResponse for PolicyError<E> {
    fn into_response(self) -> axum::response::Response {
        self.to_response().map(axum::body::Body::from)
    }
}

#[cfg(feature = "axum")]
impl axum::response::IntoResponse for GiveUp {
    fn into_response(self) -> axum::response::Response {
        self.problem().map(axum::body::Body::from)
    }
}
