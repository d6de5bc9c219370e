//! What is particular to a gRPC request.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Version};

use super::view::RequestView;
use crate::engine::Deadline;
use crate::telemetry::Side;
use crate::util::time::{Moment, nanos};

const TIMEOUT: &str = "grpc-timeout";

/// The units of `grpc-timeout`, with their nanoseconds.
const UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];
const MOST_DIGITS: u32 = 8;

const LONGEST_METHOD: usize = 256;

/// Returns whether the request is gRPC proper. Any caller can claim the content type, so the
/// version and the path must fit too.
pub fn is_native(request: &RequestView<'_>) -> bool {
    // gRPC-Web has its trailers in the body.
    flavour(request).is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
        && request.version == Version::HTTP_2
        && is_method(request.path)
}

/// What the request's own `grpc-timeout` asks for.
pub fn deadline(request: &RequestView<'_>, side: Side) -> Deadline {
    // tonic's server enforces the same header, but says CANCELLED, so this deadline is earlier.
    let lead = if side == Side::Route { Duration::from_millis(1) } else { Duration::ZERO };
    let limit = request.headers.get(TIMEOUT).and_then(|value| parse(value.to_str().ok()?));
    limit.map_or(Deadline::NONE, |limit| {
        Deadline::callers(Moment::now() + limit.saturating_sub(lead), limit)
    })
}

/// Tells the server how long an attempt has left, and how many came before it.
pub fn describe(number: u32, deadline: Deadline, headers: &mut HeaderMap) {
    if let Some(at) = deadline.moment()
        && let Ok(value) = print(at.since(Moment::now())).try_into()
    {
        headers.insert(TIMEOUT, value);
    }
    if number > 0 {
        headers.insert("grpc-previous-rpc-attempts", number.into());
    }
}

/// What follows `application/grpc` in the content type of a request of gRPC or gRPC-Web.
#[inline]
pub fn flavour<'a>(request: &RequestView<'a>) -> Option<&'a [u8]> {
    if request.method != Method::POST {
        return None;
    }
    request.headers.get(CONTENT_TYPE)?.as_bytes().strip_prefix(b"application/grpc")
}

/// Whether the path has the form `/Service/Method`.
fn is_method(path: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
    };
    let names = path.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    names.is_some_and(|(service, method)| is_name(service) && is_name(method))
}

/// The path as an operation. A route that is not a gRPC service's keeps its template, or any
/// caller could leave that route's quota and circuit behind by changing the content type.
pub fn method<'a>(request: &RequestView<'a>) -> Option<&'a str> {
    let is_service =
        |route: &str| route.strip_suffix("/{*rest}").is_some_and(|service| service.contains('.'));
    let method = if request.path.len() <= LONGEST_METHOD { request.path } else { "/OTHER" };
    request.route().is_none_or(is_service).then_some(method)
}

/// Parses a `grpc-timeout`. A malformed one sets no deadline.
fn parse(text: &str) -> Option<Duration> {
    let (digits, unit) =
        UNITS.iter().find_map(|(letter, unit)| Some((text.strip_suffix(*letter)?, unit)))?;
    let is_number =
        digits.len() <= MOST_DIGITS as usize && digits.bytes().all(|byte| byte.is_ascii_digit());
    Some(Duration::from_nanos(
        digits.parse::<u64>().ok().filter(|_| is_number)?.saturating_mul(*unit),
    ))
}

/// Formats a `grpc-timeout` in the finest unit that fits.
fn print(left: Duration) -> String {
    let in_each_unit = UNITS.map(|(letter, unit)| (nanos(left) / unit, letter));
    let fits = in_each_unit.into_iter().find(|(count, _)| *count < 10u64.pow(MOST_DIGITS));
    let (count, letter) = fits.unwrap_or(in_each_unit[UNITS.len() - 1]);
    format!("{count}{letter}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_each_unit_and_no_junk() {
        let read = ["7n", "7u", "7m", "7S", "7M", "7H"].map(|text| parse(text).unwrap().as_nanos());
        assert_eq!(read, [7, 7_000, 7_000_000, 7_000_000_000, 420_000_000_000, 25_200_000_000_000]);
        for junk in ["", "S", "5", "5s", "-5S", "+5S", "1.5S", " 5S", "123456789S", "5SS"] {
            assert_eq!(parse(junk), None, "{junk}");
        }
        assert!(parse("99999999H").is_some());
    }

    proptest! {
        #[test]
        fn what_is_sent_is_never_more_than_what_is_left(left in any::<u64>(), shift in 0u32..64) {
            let left = Duration::from_nanos(left >> shift);
            let sent = parse(&print(left)).unwrap();
            prop_assert!(sent <= left && left - sent <= left / 100_000);
        }
    }
}
