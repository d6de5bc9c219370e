use std::any::Any;
use std::error::Error;
use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;
use http::StatusCode;

use super::downcast;
use super::redact::Redacted;

/// How one attempt failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault<E> {
    /// The dependency returned this error.
    Error(E),
    /// The dependency answered with a status that counts as a fault.
    #[non_exhaustive]
    Status {
        /// The status.
        status: StatusCode,
        /// What its `Retry-After` header asked for.
        retry_after: Option<Duration>,
    },
    /// The dependency answered with a gRPC status that counts as a fault.
    #[non_exhaustive]
    Grpc {
        /// The code, such as 14 for `UNAVAILABLE`.
        code: u8,
    },
    /// The attempt ran out of time.
    #[non_exhaustive]
    Timeout {
        /// The time that was allowed.
        limit: Duration,
        /// Whether that was for the whole call or one attempt.
        scope: TimeoutScope,
    },
    /// The call returned a value that [`fault_if`](crate::Builder::fault_if) refused.
    Value,
    /// The policy's `chaos` table made it up. The dependency was not called.
    Injected,
    /// The call waited in the [cache](crate::layers::CacheOptions) for another with the same key,
    /// and that one failed with an error, which only its own caller gets.
    Shared,
    /// The call was a write, and was not sent: another attempt of the call around it, such as a
    /// hedge, has written already.
    DuplicateWrite,
    /// The request was not sent, because its own body failed as it was read into memory.
    RequestBody,
}

/// What a timeout limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeoutScope {
    /// The whole call, with its queueing, hedges and retries.
    Total,
    /// One attempt.
    Attempt,
}

impl<E> Fault<E> {
    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Replaces the dependency's error with what `convert` makes of it.
    pub(crate) fn and_then<F, Other>(
        self,
        convert: impl FnOnce(E) -> Result<Fault<F>, Other>,
    ) -> Result<Fault<F>, Other> {
        match self {
            Self::Error(error) => convert(error),
            other => Ok(other.shared()),
        }
    }

    /// Copies the fault for the calls that have waited for this one. Only an error is lost.
    pub(crate) fn shared<F>(&self) -> Fault<F> {
        match *self {
            Self::Error(_) | Self::Shared => Fault::Shared,
            Self::Status { status, retry_after } => Fault::Status { status, retry_after },
            Self::Timeout { limit, scope } => Fault::Timeout { limit, scope },
            Self::Grpc { code } => Fault::Grpc { code },
            Self::Value => Fault::Value,
            Self::Injected => Fault::Injected,
            Self::DuplicateWrite => Fault::DuplicateWrite,
            Self::RequestBody => Fault::RequestBody,
        }
    }

    /// Shows the fault without its type. `of_error` does that for the dependency's error.
    pub(crate) fn view<'a>(
        &'a self,
        of_error: impl FnOnce(&'a E) -> FaultView<'a>,
    ) -> FaultView<'a> {
        match self {
            Self::Error(error) => of_error(error),
            Self::Status { status, .. } => FaultView { status: Some(*status), ..FaultView::NONE },
            Self::Grpc { code } => FaultView::grpc(*code),
            Self::Timeout { .. } => FaultView::TIMEOUT,
            Self::Value
            | Self::Injected
            | Self::Shared
            | Self::DuplicateWrite
            | Self::RequestBody => FaultView::NONE,
        }
    }
}

impl<E: fmt::Debug + 'static> fmt::Display for Fault<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => Redacted(downcast::Message(error)).fmt(f),
            Self::Status { status, .. } => write!(f, "the answer was {status}"),
            Self::Timeout { limit, scope: TimeoutScope::Total } => {
                write!(f, "the call took more than {limit:?}")
            }
            Self::Timeout { limit, .. } => write!(f, "the attempt took more than {limit:?}"),
            Self::Grpc { code } => write!(f, "the answer was gRPC status {code}"),
            Self::Value => f.write_str("the value returned counts as a fault"),
            Self::Injected => f.write_str("chaos injected a fault"),
            Self::Shared => f.write_str("the call that this one waited for has failed"),
            Self::DuplicateWrite => f.write_str("not sent, since another attempt has written"),
            Self::RequestBody => f.write_str("not sent, since the request's body has failed"),
        }
    }
}

/// A fault as predicates and hooks see it: the dependency's error, a status or a timeout, and
/// never this crate's wrapper around them. It displays only the scheme and host of any URL.
#[derive(Clone, Copy)]
pub struct FaultView<'a> {
    pub(crate) error: Option<&'a dyn Any>,
    /// The way into an error whose type this crate does not know.
    pub(crate) inside: Option<&'a (dyn Error + 'static)>,
    pub(crate) cause: Option<&'a str>,
    pub(crate) status: Option<StatusCode>,
    pub(crate) grpc: Option<u8>,
    pub(crate) timeout: bool,
    /// The name of the error's type, if it is a fault only because no rule knows it.
    pub(crate) unknown_type: Option<&'static str>,
}

impl<'a> FaultView<'a> {
    pub(crate) const NONE: Self = Self {
        error: None,
        inside: None,
        cause: None,
        status: None,
        grpc: None,
        timeout: false,
        unknown_type: None,
    };
    pub(crate) const TIMEOUT: Self = Self { timeout: true, ..Self::NONE };

    pub(crate) fn of(error: &'a dyn Any) -> Self {
        Self { error: Some(error), ..Self::NONE }
    }

    fn as_error(&self) -> Option<&'a (dyn Error + 'static)> {
        self.inside.or_else(|| downcast::as_error(self.error?))
    }

    /// Every I/O error among the sources. One may wrap another.
    pub(crate) fn io_errors(&self) -> impl Iterator<Item = &'a std::io::Error> + use<'a> {
        let sources = self.as_error().into_iter().flat_map(downcast::sources);
        sources.filter_map(|error| error.downcast_ref())
    }

    /// Returns a value that is equal for faults of one cause, status or gRPC code, and for timeouts.
    pub(crate) fn cause_id(&self) -> u64 {
        FixedState::default().hash_one((self.cause, self.status, self.grpc, self.timeout))
    }

    pub(crate) fn grpc(code: u8) -> Self {
        Self { grpc: Some(code), ..Self::NONE }
    }

    /// The dependency's error as an `E`, or an `E` among its sources.
    pub fn error<E: Error + 'static>(&self) -> Option<&'a E> {
        self.downcast_ref().or_else(|| downcast::find(self.as_error()?))
    }

    /// The dependency's error if it is exactly an `E`, for types that are no [`Error`].
    pub fn downcast_ref<E: Any>(&self) -> Option<&'a E> {
        self.error?.downcast_ref()
    }

    /// The HTTP status, if the fault is a response or an error made from one.
    pub fn status(&self) -> Option<StatusCode> {
        self.status
    }

    /// The gRPC code, if the fault is a gRPC status.
    pub fn grpc_code(&self) -> Option<u8> {
        self.grpc
    }

    /// The [cause](crate::Verdict::cause) that a classifier gave it, such as a database's code.
    pub fn cause(&self) -> Option<&'a str> {
        self.cause
    }

    /// Whether a policy's timeout fired.
    pub fn is_timeout(&self) -> bool {
        self.timeout
    }
}

impl fmt::Display for FaultView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.error.map(|_| self.as_error()), self.status) {
            (Some(Some(error)), _) => Redacted(error).fmt(f),
            (_, Some(status)) => write!(f, "status {status}"),
            (Some(None), None) => f.write_str("an error"),
            (None, None) if self.timeout => f.write_str("a timeout"),
            (None, None) => match self.grpc {
                Some(code) => write!(f, "gRPC status {code}"),
                None => f.write_str(self.cause.unwrap_or("a fault")),
            },
        }
    }
}

crate::util::debug::debug_as_display!(FaultView<'_>);
