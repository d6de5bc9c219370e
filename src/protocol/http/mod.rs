//! HTTP requests and responses, of the `http` crate and of reqwest.

mod address;
mod body;
mod caching;
mod call;
mod caller;
mod grpc;
mod message;
mod observer;
mod payload;
mod propagate;
mod recording;
mod replay_buffer;
#[cfg(feature = "reqwest")]
mod reqwest;
mod sending;
mod stall;
mod timed;
mod view;

pub use body::ResponseBody;
pub use call::HttpCall;
pub use message::{HttpRequest, HttpResponse};
pub use propagate::is_propagated;

#[cfg(feature = "reqwest")]
pub use self::reqwest::as_response;

/// Without reqwest, no value that a closure returns is taken for a response.
#[cfg(not(feature = "reqwest"))]
pub mod as_response {
    use std::ops::Range;

    use crate::engine::Guards;
    use crate::util::time::Moment;

    pub fn classify<T>(_: &T, _: &crate::engine::rules::Rules) -> Option<crate::Verdict> {
        None
    }

    pub fn headers<T>(_: &T) -> Option<&http::HeaderMap> {
        None
    }

    pub fn note_attempts<T>(_: &mut T, _: u32) {}

    pub fn streams<T>(_: &T) -> bool {
        false
    }

    pub fn content_length<T>(_: &T) -> Option<u64> {
        None
    }

    pub fn attach<T>(_: &mut Option<T>, _: Guards, _: Range<Moment>) {}
}
