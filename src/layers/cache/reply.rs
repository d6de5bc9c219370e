//! Makes a call's output of an entry, and says in `Cache-Status` how that came about.

use http::{HeaderValue, StatusCode};

use super::entry::{Content, Entry};
use super::http::stored::shorten;
use crate::engine::caching::{Replayed, Stale};
use crate::engine::{Stack, StepContext};
use crate::errors::outcome::Outcome;

#[derive(Clone, Copy)]
pub enum Why {
    Hit,
    /// The request went on, since nothing was kept for it, or only something stale.
    Miss,
    Stale,
    /// The dependency has answered 304.
    Confirmed,
    /// It is the answer to another caller's request.
    Coalesced,
    /// It is stale, and has been for so many seconds.
    InPlaceOf(Lack, u64),
}

/// Why there is no fresh answer.
#[derive(Clone, Copy)]
pub enum Lack {
    Fetching,
    Slow,
    Failed(Option<StatusCode>),
}

impl Why {
    /// Our member of `Cache-Status` (RFC 9211).
    #[inline]
    pub fn member(self) -> HeaderValue {
        HeaderValue::from_static(match self {
            Self::Hit => "tower-policy; hit",
            Self::Miss => "tower-policy; fwd=miss",
            Self::Stale => "tower-policy; fwd=stale",
            Self::Confirmed => "tower-policy; fwd=stale; fwd-status=304",
            Self::Coalesced => "tower-policy; fwd=miss; collapsed",
            Self::InPlaceOf(lack, seconds) => return stale_status(lack, seconds),
        })
    }
}

#[cold]
fn stale_status(lack: Lack, seconds: u64) -> HeaderValue {
    let (way, detail) = match lack {
        Lack::Fetching => ("hit".into(), "stale-while-revalidate"),
        Lack::Slow => ("fwd=stale".into(), "slow"),
        Lack::Failed(None) => ("fwd=stale".into(), "stale-if-error"),
        Lack::Failed(Some(status)) => {
            (format!("fwd=stale; fwd-status={}", status.as_u16()), "stale-if-error")
        }
    };
    let member = format!("tower-policy; {way}; ttl=-{seconds}; detail={detail}");
    member.try_into().unwrap_or_else(|_| Why::Stale.member())
}

/// Answers the call from an entry. `None` if the entry's value is of another type than the call's.
#[inline]
pub fn replay<Set: Stack>(
    entry: &Entry,
    why: Why,
    is_conditional: bool,
    call: &mut StepContext<'_, Set>,
) -> Option<Outcome> {
    let age = entry.age(call.now());
    let stale =
        (entry.terms.came_stale || matches!(why, Why::InPlaceOf(..))).then_some(Stale { age });
    let kept = match &entry.content {
        Content::Value { value, .. } => Replayed::Value(value),
        Content::Http(stored) => {
            let is_confirmed = matches!(why, Why::Confirmed);
            let mut response = stored.response((!is_confirmed).then_some(age), why.member());
            let request = call.request.kept_headers();
            if is_conditional && request.is_some_and(|request| stored.is_known_to(request)) {
                shorten(&mut response);
            }
            Replayed::Http(response)
        }
    };
    call.request.replay(kept, stale).then_some(Outcome::Success)
}
