//! Tells a route's caller what is left of its quota.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::QuotaHeaders;
use super::admission::Rejection;
use crate::store::{Limit, Remaining};

fn seconds(time: Duration) -> u64 {
    time.as_secs().saturating_add((time.subsec_nanos() > 0).into())
}

pub fn write(
    style: QuotaHeaders,
    limits: &[Limit],
    mut balances: Vec<Remaining>,
    refused: Option<Rejection>,
) -> HeaderMap {
    if let Some((balance, wait)) =
        refused.and_then(|(index, wait)| Some((balances.get_mut(index)?, wait)))
    {
        balance.reset = wait;
    }
    let all = || limits.iter().zip(&balances);
    let list = |item: fn(&Limit, &Remaining) -> String| {
        let items =
            all().map(|(limit, balance)| format!("\"{}\";{}", limit.name, item(limit, balance)));
        items.collect::<Vec<_>>().join(", ")
    };
    let share = |(limit, balance): &(&Limit, &Remaining)| {
        f64::from(balance.remaining) / f64::from(limit.burst.unwrap_or(limit.most))
    };
    let tightest = match refused {
        Some((index, _)) => all().nth(index),
        None => all().min_by(|a, b| share(a).total_cmp(&share(b))),
    };
    let lines = match (style, tightest) {
        (QuotaHeaders::Ietf, _) => {
            let policy = list(|limit, _| format!("q={};w={}", limit.most, seconds(limit.window)));
            let left = list(|_, left| format!("r={};t={}", left.remaining, seconds(left.reset)));
            vec![("ratelimit-policy", policy), ("ratelimit", left)]
        }
        (QuotaHeaders::XRatelimit, Some((limit, balance))) => vec![
            ("x-ratelimit-limit", limit.most.to_string()),
            ("x-ratelimit-remaining", balance.remaining.to_string()),
            ("x-ratelimit-reset", seconds(balance.reset).to_string()),
        ],
        (QuotaHeaders::XRatelimit, None) => Vec::new(),
    };
    let line =
        |(name, value)| Some((HeaderName::from_static(name), HeaderValue::try_from(value).ok()?));
    lines.into_iter().filter_map(line).collect()
}
