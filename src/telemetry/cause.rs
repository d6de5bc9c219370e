//! What went wrong, in words that are safe to show. An error's message may hold a query or a
//! secret, so none is used: only statuses, codes, kinds and the names of types.

use std::time::Duration;
use std::{fmt, io};

use http::StatusCode;
use serde::Serialize;

use crate::errors::{FaultView, Kind};

/// A classifier's cause that is longer than this is a message, and not a code.
const LONGEST_CODE: usize = 40;

/// The sort of a [`FaultStatus`](crate::status::FaultStatus).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FaultKind {
    /// The dependency answered with an HTTP or gRPC status that counts as a fault.
    Status,
    /// There was no connection, or it broke.
    Connection,
    /// No answer came in time.
    Timeout,
    /// A policy inside this one gave up, so the reason is to be found there.
    Nested,
    /// Any other.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Status(StatusCode),
    Grpc(u8),
    Io(io::ErrorKind),
    /// One of the policy's own timeouts, with this limit.
    NoAnswer(Duration),
    /// One of the policy's own timeouts, for which the dependency is not to blame.
    OutOfTime(Duration),
    Nested(Kind),
    /// The cause that a classifier has given.
    Code(Box<str>),
    /// An error of which only the type is known.
    Type(&'static str),
    Other(FaultKind, &'static str),
}

impl Cause {
    pub const CUT_OFF: Self =
        Self::Other(FaultKind::Timeout, "no answer before an enclosing policy's timeout");

    /// `error_type` names the error, for when no more can be told.
    pub fn of(fault: &FaultView<'_>, error_type: Option<&'static str>) -> Self {
        if let Some(code) = fault.grpc {
            return Self::Grpc(code);
        }
        if let Some(status) = fault.status {
            return Self::Status(status);
        }
        let io = fault.io_errors().map(io::Error::kind).filter(is_informative).last();
        let code = fault.cause.filter(|cause| is_a_code(cause));
        #[cfg(feature = "hyper")]
        let of_client = of_client(fault);
        #[cfg(not(feature = "hyper"))]
        let of_client = None;
        match (io, of_client, code, error_type) {
            (Some(kind), ..) => Self::Io(kind),
            (_, Some(cause), ..) => cause,
            (_, _, Some(code), _) => Self::Code(code.into()),
            _ if fault.timeout => Self::Other(FaultKind::Timeout, "a timeout"),
            (.., Some(name)) if fault.error.is_some() => Self::Type(name),
            _ if fault.error.is_some() => Self::Other(FaultKind::Error, "an error"),
            _ => Self::Other(FaultKind::Error, "a result that counts as a fault"),
        }
    }

    pub fn kind(&self) -> FaultKind {
        use io::ErrorKind::*;
        match self {
            Self::Status(_) | Self::Grpc(_) => FaultKind::Status,
            Self::Io(TimedOut) | Self::NoAnswer(_) | Self::OutOfTime(_) => FaultKind::Timeout,
            Self::Io(
                ConnectionRefused | ConnectionReset | ConnectionAborted | NotConnected | BrokenPipe
                | HostUnreachable | NetworkUnreachable | NetworkDown | AddrNotAvailable
                | UnexpectedEof,
            ) => FaultKind::Connection,
            Self::Nested(_) => FaultKind::Nested,
            Self::Io(_) | Self::Code(_) | Self::Type(_) => FaultKind::Error,
            Self::Other(kind, _) => *kind,
        }
    }
}

/// TLS libraries report every failure as invalid data, and a failed look-up has no public kind.
fn is_informative(kind: &io::ErrorKind) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied, StorageFull, TimedOut};
    matches!(kind, TimedOut | NotFound | PermissionDenied | StorageFull)
        || Cause::Io(*kind).kind() == FaultKind::Connection
}

fn is_a_code(cause: &str) -> bool {
    cause.len() <= LONGEST_CODE && cause.chars().all(|c| c.is_alphanumeric() || " -_.".contains(c))
}

#[cfg(feature = "hyper")]
fn of_client(fault: &FaultView<'_>) -> Option<Cause> {
    let connection = |words| Some(Cause::Other(FaultKind::Connection, words));
    let mut never_connected = false;
    crate::util::each_reqwest!({
        if let Some(error) = fault.error::<reqwest::Error>() {
            if error.is_timeout() {
                return Some(Cause::Other(FaultKind::Timeout, "the client's own timeout"));
            }
            never_connected |= error.is_connect();
        }
    });
    if let Some(error) = fault.error::<hyper_util::client::legacy::Error>() {
        never_connected |= error.is_connect();
    }
    if never_connected {
        // The socket's own errors have a kind, and were told apart before.
        let is_tls = fault.io_errors().any(|error| error.kind() == io::ErrorKind::InvalidData);
        return connection(match is_tls {
            true => "the TLS handshake failed",
            false => "no connection, as when a name is not found",
        });
    }
    if fault.error::<h2::Error>().is_some() {
        return connection("the HTTP/2 stream was reset");
    }
    match fault.error::<hyper::Error>()? {
        error if error.is_parse() => connection("the answer was not HTTP"),
        _ => connection("connection closed before the answer was complete"),
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => match status.canonical_reason() {
                Some(reason) => write!(f, "status {} {reason}", status.as_u16()),
                None => write!(f, "status {}", status.as_u16()),
            },
            Self::Grpc(code) => write!(f, "gRPC status {code}"),
            Self::Io(kind) => write!(f, "{kind}"),
            Self::NoAnswer(limit) => write!(f, "no answer within {limit:?}"),
            Self::OutOfTime(limit) => {
                write!(f, "out of time after {limit:?}, not through the dependency's fault")
            }
            Self::Nested(kind) => write!(f, "a policy inside it gave up with {}", kind.code()),
            Self::Code(code) => write!(f, "fault: {code}"),
            // The name of a boxed error says nothing.
            Self::Type(name) if name.contains("dyn ") => f.write_str("an error"),
            Self::Type(name) => write!(f, "an error of type {name}"),
            Self::Other(_, words) => f.write_str(words),
        }
    }
}
