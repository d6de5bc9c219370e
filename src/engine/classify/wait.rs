//! What a server's headers say of the next attempt.
//!
//! `Retry-After` is a date, or seconds with or without a fraction. A 429 that asks for no wait
//! waits for the reset of its quota. Hedges obey these headers as retries do.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode};

use super::limits::{Reported, lone_reset};

use crate::errors::grpc::PUSHBACK;
use crate::errors::verdict::{Resend, Verdict};

/// Adds the wait that the server asks for, or that it asks for no further attempt.
pub fn as_asked(verdict: Verdict, headers: &HeaderMap) -> Verdict {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let is_negative = |text: &str| text.strip_prefix('-').and_then(decimal).is_some();
    let is_false = |name| text(name).is_some_and(|text| text.eq_ignore_ascii_case("false"));
    let stops = is_false("x-should-retry")
        || is_false("stripe-should-retry")
        || text(PUSHBACK).is_some_and(is_negative);

    // The finer unit goes first: a server that sends both has rounded the other.
    let millis = |name| Some(decimal(text(name)?)? / 1_000);
    let retry_after = millis(PUSHBACK).or_else(|| millis("retry-after-ms")).or_else(|| {
        let asked = text("retry-after")?;
        decimal(asked).or_else(|| until(asked, text("date")))
    });
    let retry_after = retry_after.or_else(|| match verdict.status? {
        StatusCode::TOO_MANY_REQUESTS => {
            Reported::of(headers).wait().or_else(|| lone_reset(headers))
        }
        StatusCode::FORBIDDEN => Reported::of(headers).wait(),
        _ => None,
    });
    Verdict { retry_after, resend: if stops { Resend::Never } else { verdict.resend }, ..verdict }
}

/// Reads digits, perhaps with a fraction, as seconds.
fn decimal(text: &str) -> Option<Duration> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    Some(Duration::try_from_secs_f64(text.parse().ok()?).unwrap_or(Duration::MAX))
}

/// The server's own date, where it sends one, cancels out the skew between the two clocks.
fn until(date: &str, servers_now: Option<&str>) -> Option<Duration> {
    let now = servers_now.and_then(|now| httpdate::parse_http_date(now).ok());
    httpdate::parse_http_date(date).ok()?.duration_since(now.unwrap_or_else(SystemTime::now)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[(&'static str, &[u8])]) -> Verdict {
        let pair = |(name, value): &(&str, &[u8])| {
            (name.parse().unwrap(), http::HeaderValue::from_bytes(value).unwrap())
        };
        as_asked(Verdict::fault(), &headers.iter().map(pair).collect())
    }

    #[test]
    fn a_date_is_measured_against_the_servers_own_clock() {
        let verdict = read(&[
            ("date", b"Sun, 06 Nov 1994 08:49:37 GMT"),
            ("retry-after", b"Sun, 06 Nov 1994 08:49:40 GMT"),
        ]);
        assert_eq!(verdict.retry_after, Some(Duration::from_secs(3)));
    }

    #[test]
    fn junk_asks_for_nothing() {
        for name in ["retry-after", "retry-after-ms", PUSHBACK, "x-should-retry"] {
            for junk in [&b""[..], b"-", b"+1", b".", b"1.5.2", b"1e3", b"inf", b"\xff\xfe"] {
                assert_eq!(read(&[(name, junk)]), Verdict::fault(), "{name}: {junk:?}");
            }
        }
        assert_eq!(read(&[("retry-after", b"-1")]), Verdict::fault());
    }
}
