//! The headers in which one process tells the next of a deadline, a priority and spent retries.
//!
//! A malformed value, or a timeout of 0, is ignored. A deadline from a header is the caller's own,
//! so running out of it opens no circuit on the route. A route also adds `x-should-retry: false` to
//! a failure that follows a write by a GET, PUT or DELETE.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::caller;
use super::view::RequestView;
use crate::engine::Deadline;
use crate::options::{Network, Priority};
use crate::util::time::{Moment, nanos};

const TIMEOUT: HeaderName = HeaderName::from_static("x-request-timeout-ms");
const ENVOYS_TIMEOUT: HeaderName = HeaderName::from_static("x-envoy-expected-rq-timeout-ms");
const PRIORITY: HeaderName = HeaderName::from_static("x-request-priority");
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

pub const DEADLINES: [HeaderName; 2] = [TIMEOUT, ENVOYS_TIMEOUT];

/// Returns whether a header carries a deadline or a priority, which cache keys leave out.
pub fn is_propagated(name: &HeaderName) -> bool {
    DEADLINES.contains(name) || *name == PRIORITY
}

/// The nearest deadline that the request states. Anybody may ask for less time. Envoy writes 0
/// for "no limit".
pub fn deadline(headers: &HeaderMap) -> Deadline {
    let stated = headers.get_all(TIMEOUT).into_iter().chain(headers.get_all(ENVOYS_TIMEOUT));
    let millis = stated.filter_map(|value| value.to_str().ok()?.trim().parse().ok());
    let shortest = millis.filter(|millis| *millis > 0).min().map(Duration::from_millis);
    shortest.map_or(Deadline::NONE, |limit| Deadline::callers(Moment::now() + limit, limit))
}

/// The priority that the request states, if it comes straight from a trusted proxy.
pub fn priority(request: &RequestView<'_>, trusted: &[Network]) -> Option<Priority> {
    // A proxy that adds a line leaves its caller's claim before its own.
    let stated = request.headers.get_all(PRIORITY).into_iter().next_back()?.to_str().ok()?.trim();
    let known = Priority::ALL.into_iter().find(|known| stated.eq_ignore_ascii_case(known.as_str()));
    known.filter(|_| caller::is_trusted(request, trusted))
}

/// Tells a server how long an attempt has, and how much it matters.
pub fn describe(deadline: Deadline, priority: Priority, headers: &mut HeaderMap) {
    if let Some(at) = deadline.moment() {
        let millis = nanos(at.since(Moment::now())) / 1_000_000;
        put(TIMEOUT, millis.max(1).into(), headers);
    }
    put(PRIORITY, HeaderValue::from_static(priority.as_str()), headers);
}

/// Replaces a stated priority by the one that holds, so that a handler which forwards the request
/// does not vouch for a stranger's claim.
pub fn correct(priority: Priority, headers: &mut HeaderMap) {
    if headers.contains_key(PRIORITY) {
        put(PRIORITY, HeaderValue::from_static(priority.as_str()), headers);
    }
}

pub fn forbid_retries(headers: &mut HeaderMap) {
    put(SHOULD_RETRY, HeaderValue::from_static("false"), headers);
}

/// Inserts a header, unless the map is full.
fn put(name: HeaderName, value: HeaderValue, headers: &mut HeaderMap) {
    _ = headers.try_insert(name, value);
}
