//! Reads the remainders in a server's rate limit headers. Whatever does not parse is left out.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use sfv::{List, ListEntry, Parser, key_ref};

use super::server::{Remainder, Reply};

/// The names of a remainder and of its reset.
const OF_CALLS: [[&str; 2]; 5] = [
    ["x-ratelimit-remaining", "x-ratelimit-reset"],
    ["x-rate-limit-remaining", "x-rate-limit-reset"],
    ["ratelimit-remaining", "ratelimit-reset"],
    ["x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"],
    ["anthropic-ratelimit-requests-remaining", "anthropic-ratelimit-requests-reset"],
];
const OF_COST: [[&str; 2]; 2] = [
    ["x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"],
    ["anthropic-ratelimit-tokens-remaining", "anthropic-ratelimit-tokens-reset"],
];

/// A reset of at least the first number is Unix seconds, and of the second, Unix milliseconds.
const EPOCH_SECONDS: f64 = 1e9;
const EPOCH_MILLIS: f64 = 1e12;

pub fn read(headers: &HeaderMap) -> Reply {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let pair = |[left, reset]: [&str; 2]| {
        Some(Remainder {
            left: number(text(left)?)? as u64,
            reset: until(text(reset)?, text("date"))?,
        })
    };
    let tightness = |remainder: &Remainder| (remainder.left, Reverse(remainder.reset));
    let ietf = headers.get_all("ratelimit").into_iter().flat_map(|line| ietf(line.as_bytes()));
    Reply {
        hold: None,
        calls: OF_CALLS.into_iter().filter_map(pair).chain(ietf).min_by_key(tightness),
        cost: OF_COST.into_iter().filter_map(pair).min_by_key(tightness),
    }
}

/// The IETF's drafts call the two parameters `r` and `t`, or `a` and `w`.
fn ietf(line: &[u8]) -> impl Iterator<Item = Remainder> {
    Parser::new(line).parse::<List>().unwrap_or_default().into_iter().filter_map(|entry| {
        let ListEntry::Item(item) = entry else { return None };
        let either = |names: [&str; 2]| {
            let value = names.into_iter().find_map(|name| item.params.get(key_ref(name)))?;
            u64::try_from(i64::from(value.as_integer()?)).ok()
        };
        Some(Remainder {
            left: either(["r", "a"])?,
            reset: Duration::from_secs(either(["t", "w"])?),
        })
    })
}

fn number(text: &str) -> Option<f64> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

/// The server's own date, where it sends one, cancels out the skew between the two clocks.
fn until(reset: &str, servers_now: Option<&str>) -> Option<Duration> {
    let span = |seconds| Duration::try_from_secs_f64(seconds).ok();
    let at = match number(reset) {
        Some(millis @ EPOCH_MILLIS..) => SystemTime::UNIX_EPOCH.checked_add(span(millis / 1e3)?)?,
        Some(seconds @ EPOCH_SECONDS..) => SystemTime::UNIX_EPOCH.checked_add(span(seconds)?)?,
        Some(seconds) => return span(seconds),
        None => match reset.parse::<jiff::SignedDuration>() {
            Ok(delay) => return delay.try_into().ok(),
            Err(_) => match reset.parse::<jiff::Timestamp>() {
                Ok(at) => SystemTime::UNIX_EPOCH.checked_add(at.as_duration().try_into().ok()?)?,
                Err(_) => httpdate::parse_http_date(reset).ok()?,
            },
        },
    };
    let now = servers_now.and_then(|now| httpdate::parse_http_date(now).ok());
    Some(at.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}
