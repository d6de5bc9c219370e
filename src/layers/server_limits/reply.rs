//! What one attempt and its reply say of a server's quotas.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::fast::FixedState;
use http::StatusCode;

use crate::engine::classify::Reported;
use crate::engine::{Stack, StepContext};
use crate::errors::grpc::RESOURCE_EXHAUSTED;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Health, Verdict};

#[derive(Clone, Copy, Debug, Default)]
pub struct Reply {
    /// The wait that came with a 429.
    pub hold: Option<Duration>,
    pub reported: Reported,
}

impl Reply {
    pub fn of<Set: Stack>(outcome: &Outcome, call: &StepContext<'_, Set>) -> Self {
        let hold = match outcome {
            Outcome::Failed(failure) if says_too_many(&failure.verdict) => {
                failure.verdict.retry_after
            }
            _ => None,
        };
        Self { hold, reported: call.request.headers(outcome).map(Reported::of).unwrap_or_default() }
    }

    /// Returns for how long the server allows no call at all. Its own wait wins over any reset.
    pub fn pause(&self) -> Option<Duration> {
        self.hold.or(self.reported.wait())
    }

    /// Returns the name of the one quota that this is about. A wait while that quota has room comes
    /// of another limit, which binds every call.
    pub fn name(&self) -> Option<u64> {
        let has_room = self.reported.calls.is_some_and(|calls| calls.left > 0);
        self.reported.name.filter(|_| self.hold.is_none() || !has_room)
    }
}

/// Returns whether a fault means "too many requests". A user's classifier, which has no status,
/// says so with a neutral verdict.
pub fn says_too_many(verdict: &Verdict) -> bool {
    match (verdict.status, verdict.grpc) {
        _ if verdict.nested.is_some() => false,
        (_, Some(code)) => code == RESOURCE_EXHAUSTED,
        (Some(status), None) => {
            matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::FORBIDDEN)
        }
        (None, None) => verdict.health == Health::Neutral,
    }
}

/// The hash of the first segment of a request's path, by which a named quota is found.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment(u64);

impl Segment {
    pub fn of<Set: Stack>(call: &StepContext<'_, Set>) -> Self {
        let path = call.protocol().path_and_headers().map_or("", |(path, _)| path);
        Self(FixedState::default().hash_one(path.split('/').nth(1)))
    }
}
