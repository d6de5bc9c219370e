//! One trip to the dependency for a key, and what becomes of its outcome.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use tokio::runtime::Handle;

use super::entries::{Cached, Key};
use super::entry::{CacheEntry, Content, Freshness};
use super::flights::{FetchResult, Leader, SharedFailure};
use super::http::request::{Conditions, Requester};
use super::http::response;
use super::http::stored::{Stored, add_status};
use super::index::Version;
use super::recording::Recording;
use super::reply::{self, Source};
use super::{Cache, CacheOptions};
use crate::engine::caching::{CacheResponse, HttpCacheResponse};

use crate::engine::{Stack, StepContext, nesting};
use crate::errors::outcome::{Failure, Outcome, Refusal};
use crate::errors::verdict::Verdict;
use crate::errors::{Fault, Kind, TimeoutScope};
use crate::util::time::Moment;

/// How long calls do not wait for each other, after an answer that could not be shared.
const UNCACHEABLE_FOR: Duration = Duration::from_secs(600);

pub struct Fetch {
    pub cache: Cache,
    pub key: Key,
    /// Taken before the request goes out, so that a write from then on voids its answer.
    pub version: Version,
    pub requester: Requester,
    pub requested_at: Moment,
    /// What was kept for the key.
    pub previous: Option<Arc<CacheEntry>>,
    /// The caller's own conditions, if the request asks in their place whether that is still good.
    pub replaced: Option<Conditions>,
    /// `None` if nobody may wait for it.
    pub leader: Option<Leader>,
}

impl Fetch {
    /// Keeps what may be kept of the outcome, and passes that on to those who wait.
    pub fn finish<Set: Stack>(self, outcome: Outcome, call: &mut StepContext<'_, Set>) -> Outcome {
        restore(self.replaced.as_ref(), call);
        match &outcome {
            // It was asked for with other headers than its key has, perhaps another's credentials.
            _ if call.history.has_changed_request => {
                self.end(&FetchResult::Unshareable);
            }
            Outcome::Success => self.store_response(call),
            Outcome::Refused(refusal) if is_per_caller(**refusal, self.requester, call) => {
                self.end(&FetchResult::Unshareable);
            }
            Outcome::Refused(refusal) => self.end(&FetchResult::Refused(**refusal)),
            Outcome::Failed(failure)
                if call.is_in_doubt()
                    || is_caller_rate_limited(&failure.verdict, self.requester) =>
            {
                self.end(&FetchResult::Unshareable);
            }
            // With the duty dropped, one of those who wait takes over.
            Outcome::Failed(failure) if self.hit_caller_deadline(failure, call) => {}
            Outcome::Failed(failure) if is_outage(&failure.verdict) => {
                self.end(&FetchResult::Failed(Arc::new(SharedFailure {
                    fault: failure.fault.shared(),
                    verdict: failure.verdict.clone(),
                    exhausted: failure.exhausted,
                    attempts: call.history.attempts,
                })));
            }
            // An error such as "no such row" is an answer, but one that cannot be copied.
            Outcome::Failed(_) | Outcome::Replaced(_) => self.mark_uncacheable(),
        }
        outcome
    }
}

/// Gives a request its own conditions back, for the answer to go by, and for a fallback to see.
pub fn restore<Set: Stack>(own: Option<&Conditions>, call: &mut StepContext<'_, Set>) {
    if let Some((own, request)) = own.zip(call.request.keep_request()) {
        own.put(request);
    }
}

impl Fetch {
    /// Whether it has run out of its own caller's time. A detached fetch has no such deadline.
    fn hit_caller_deadline<Set: Stack>(
        &self,
        failure: &Failure,
        call: &StepContext<'_, Set>,
    ) -> bool {
        let callers = nesting::deadline().min(call.facts.deadline);
        let is_late = matches!(failure.fault, Fault::Timeout { scope: TimeoutScope::Total, .. });
        (is_late || failure.verdict.echoes_deadline)
            && !callers.is_none()
            && self.cache.time_limit.is_none_or(|limit| callers.at() < self.requested_at + limit)
    }

    fn store_response<Set: Stack>(self, call: &mut StepContext<'_, Set>) {
        call.attach_guards();
        let (received_at, why) =
            (call.now(), self.previous.as_ref().map_or(Source::Miss, |_| Source::Stale));
        let entry = |content, freshness| CacheEntry {
            content,
            freshness,
            version: self.version.clone(),
            requested_at: self.requested_at,
            received_at,
        };
        let answer = match call.request.cache_response(&Outcome::Success) {
            Some(CacheResponse::Http(answer)) => answer,
            Some(CacheResponse::Value { copy, size })
                if size <= self.cache.entries.max_entry_size() =>
            {
                let entry = entry(Content::Value { value: copy, size }, Freshness::default());
                return self.succeed(Arc::new(entry));
            }
            _ => return self.mark_uncacheable(),
        };
        if answer.status == StatusCode::NOT_MODIFIED && self.replaced.is_some() {
            let is_conditional = self.requester.is_conditional;
            if let Some(entry) = self.confirm(answer, received_at) {
                reply::replay(&entry, Source::Confirmed, is_conditional, call);
            }
            return;
        }

        let freshness = response::freshness(answer, self.requester, &self.cache.key_rules);
        let entry = freshness.map(|freshness| entry(Content::Http(Stored::new(answer)), freshness));
        let length =
            answer.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        match (entry, Handle::try_current()) {
            // These say nothing new of the resource, so what is kept stays.
            (None, _) if answer.status == StatusCode::NOT_MODIFIED => {
                self.end(&FetchResult::Unshareable)
            }
            (None, _) if self.previous.is_some() && is_transient(answer.status) => {
                self.end(&FetchResult::Unshareable);
            }
            (Some(entry), _) if !call.request.streams(&Outcome::Success) => {
                self.succeed(Arc::new(entry))
            }
            (Some(entry), Ok(runtime)) => {
                let length = if self.requester.is_head { None } else { length };
                let stalled_at =
                    (received_at + CacheOptions::BODY_PATIENCE).min(call.lane.total_timeout_at);
                let recording = Recording { fetch: self, entry, length, stalled_at };
                call.request.map_body(Box::new(move |body| recording.start(body, &runtime)));
            }
            _ => self.mark_uncacheable(),
        }
        if let Some(headers) = call.request.headers_mut() {
            add_status(headers, why.member());
        }
    }

    /// Renews the previous entry by a 304, and gives what the caller is to get.
    fn confirm(
        self,
        not_modified: HttpCacheResponse<'_>,
        received_at: Moment,
    ) -> Option<Arc<CacheEntry>> {
        let previous = self.previous.clone()?;
        let Content::Http(stored) = &previous.content else { return None };
        let Some(stored) = stored.confirmed_by(not_modified.headers) else {
            // The dependency has said that ours is good, but its headers are those of another.
            self.put(None);
            return Some(previous);
        };
        let answer = HttpCacheResponse {
            status: stored.as_response().status,
            headers: stored.as_response().headers,
            ..not_modified
        };
        let freshness = response::freshness(answer, self.requester, &self.cache.key_rules);
        let entry = Arc::new(CacheEntry {
            content: Content::Http(stored),
            freshness: freshness.unwrap_or_default(),
            version: self.version.clone(),
            requested_at: self.requested_at,
            received_at,
        });
        match freshness {
            Some(_) => self.succeed(entry.clone()),
            None => self.mark_uncacheable(),
        }
        Some(entry)
    }

    /// Keeps an answer if it may be of use later, and gives it to those who wait.
    pub fn succeed(self, entry: Arc<CacheEntry>) {
        let options = &self.cache.options;
        let is_kept = entry.is_worth_keeping(options, entry.received_at);
        match (is_kept, entry.needs_validation_for_each(options)) {
            (false, true) => self.mark_uncacheable(),
            (_, is_for_one) => {
                self.put(is_kept.then(|| Cached::Entry(entry.clone())));
                self.end(&if is_for_one {
                    FetchResult::Unshareable
                } else {
                    FetchResult::Entry(entry)
                });
            }
        }
    }

    /// Lets those who wait make their own calls, and has later ones not wait at all.
    pub fn mark_uncacheable(self) {
        self.put(Some(Cached::Unshareable(self.requested_at + UNCACHEABLE_FOR)));
        self.end(&FetchResult::Unshareable);
    }

    /// Lets go of those who wait for a slow body. The fetch goes on.
    pub fn stall(&mut self) {
        let Some(leader) = self.leader.take() else { return };
        if self.previous.is_none() {
            self.put(Some(Cached::Unshareable(self.requested_at + UNCACHEABLE_FOR)));
        }
        leader.notify(&FetchResult::Stalled);
    }

    pub fn end(self, result: &FetchResult) {
        if let Some(leader) = self.leader {
            leader.notify(result);
        }
    }

    fn put(&self, cached: Option<Cached>) {
        if self.version.is_current() {
            self.cache.entries.put(&self.key, cached, self.requested_at);
            self.cache.tally.show_size(&self.cache.entries);
        }
    }
}

/// Whether a stale answer may stand in for this. That a resource is gone, or that the caller may no
/// longer see it, is news and no outage.
pub fn is_outage(verdict: &Verdict) -> bool {
    verdict.fault && !verdict.status.is_some_and(|it| matches!(it.as_u16(), 401 | 403 | 404 | 410))
}

fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 429)
}

/// Whether another caller with the same request might not be refused.
fn is_per_caller<Set: Stack>(
    refusal: Refusal,
    requester: Requester,
    call: &StepContext<'_, Set>,
) -> bool {
    let kind = refusal.kind();
    matches!(kind, Kind::Overloaded | Kind::MissingPeerAddress)
        || (kind == Kind::RateLimitRejected && requester.is_route)
        || call.rules().refusals_per_caller.contains(&kind)
}

/// Whether a rate limiter's layer inside a route's cache has turned the caller away.
pub fn is_caller_rate_limited(verdict: &Verdict, requester: Requester) -> bool {
    requester.is_route
        && verdict
            .nested
            .is_some_and(|nested| nested.standalone && nested.kind == Kind::RateLimitRejected)
}
