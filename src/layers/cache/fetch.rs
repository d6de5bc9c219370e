//! One trip to the dependency for a key, and what becomes of its outcome.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::CONTENT_LENGTH;
use tokio::runtime::Handle;

use super::entries::{Key, Known};
use super::entry::{Content, Entry, Terms};
use super::flights::{Duty, News, SharedFailure};
use super::http::request::{Asker, Conditions};
use super::http::response;
use super::http::stored::{Stored, add_status};
use super::index::Version;
use super::recording::Recording;
use super::reply::{self, Why};
use super::{Cache, CacheOptions};
use crate::engine::caching::{Answer, HttpAnswer};

use crate::engine::{Stack, StepContext, nesting};
use crate::errors::outcome::{Failure, Outcome, Refusal};
use crate::errors::verdict::Verdict;
use crate::errors::{Fault, Kind, TimeoutScope};
use crate::util::time::Moment;

/// How long calls do not wait for each other, after an answer that could not be shared.
const APART_FOR: Duration = Duration::from_secs(600);

pub struct Fetch {
    pub cache: Cache,
    pub key: Key,
    /// Taken before the request goes out, so that a write from then on voids its answer.
    pub version: Version,
    pub asker: Asker,
    pub asked: Moment,
    /// What was kept for the key.
    pub previous: Option<Arc<Entry>>,
    /// The caller's own conditions, if the request asks in their place whether that is still good.
    pub replaced: Option<Conditions>,
    /// `None` if nobody may wait for it.
    pub duty: Option<Duty>,
}

impl Fetch {
    /// Keeps what may be kept of the outcome, and passes that on to those who wait.
    pub fn finish<Set: Stack>(self, outcome: Outcome, call: &mut StepContext<'_, Set>) -> Outcome {
        restore(self.replaced.as_ref(), call);
        match &outcome {
            // It was asked for with other headers than its key has, perhaps another's credentials.
            _ if call.history.has_changed_request => {
                self.end(&News::Unshareable);
            }
            Outcome::Success => self.answered(call),
            Outcome::Refused(refusal) if is_personal(**refusal, self.asker, call) => {
                self.end(&News::Unshareable);
            }
            Outcome::Refused(refusal) => self.end(&News::Refused(**refusal)),
            Outcome::Failed(failure)
                if call.is_in_doubt() || is_callers_own(&failure.verdict, self.asker) =>
            {
                self.end(&News::Unshareable);
            }
            // With the duty dropped, one of those who wait takes over.
            Outcome::Failed(failure) if self.was_hurried(failure, call) => {}
            Outcome::Failed(failure) if is_outage(&failure.verdict) => {
                self.end(&News::Failed(Arc::new(SharedFailure {
                    fault: failure.fault.shared(),
                    verdict: failure.verdict.clone(),
                    exhausted: failure.exhausted,
                    attempts: call.history.attempts,
                })));
            }
            // An error such as "no such row" is an answer, but one that cannot be copied.
            Outcome::Failed(_) | Outcome::Replaced(_) => self.keep_apart(),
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
    fn was_hurried<Set: Stack>(&self, failure: &Failure, call: &StepContext<'_, Set>) -> bool {
        let callers = nesting::deadline().min(call.facts.deadline);
        let is_late = matches!(failure.fault, Fault::Timeout { scope: TimeoutScope::Total, .. });
        (is_late || failure.verdict.echoes_deadline)
            && !callers.is_none()
            && self.cache.time_limit.is_none_or(|limit| callers.at() < self.asked + limit)
    }

    fn answered<Set: Stack>(self, call: &mut StepContext<'_, Set>) {
        call.attach_guards();
        let (arrived, why) = (call.now(), self.previous.as_ref().map_or(Why::Miss, |_| Why::Stale));
        let entry = |content, terms| Entry {
            content,
            terms,
            version: self.version.clone(),
            asked: self.asked,
            arrived,
        };
        let answer = match call.request.answer(&Outcome::Success) {
            Some(Answer::Http(answer)) => answer,
            Some(Answer::Value { copy, size }) if size <= self.cache.entries.max_entry_size() => {
                let entry = entry(Content::Value { value: copy, size }, Terms::default());
                return self.succeed(Arc::new(entry));
            }
            _ => return self.keep_apart(),
        };
        if answer.status == StatusCode::NOT_MODIFIED && self.replaced.is_some() {
            let is_conditional = self.asker.is_conditional;
            if let Some(entry) = self.confirm(answer, arrived) {
                reply::replay(&entry, Why::Confirmed, is_conditional, call);
            }
            return;
        }

        let terms = response::terms(answer, self.asker, &self.cache.sharing);
        let entry = terms.map(|terms| entry(Content::Http(Stored::new(answer)), terms));
        let length =
            answer.headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        match (entry, Handle::try_current()) {
            // These say nothing new of the resource, so what is kept stays.
            (None, _) if answer.status == StatusCode::NOT_MODIFIED => self.end(&News::Unshareable),
            (None, _) if self.previous.is_some() && is_passing(answer.status) => {
                self.end(&News::Unshareable);
            }
            (Some(entry), _) if !call.request.streams(&Outcome::Success) => {
                self.succeed(Arc::new(entry))
            }
            (Some(entry), Ok(runtime)) => {
                let length = if self.asker.is_head { None } else { length };
                let stalled_at =
                    (arrived + CacheOptions::BODY_PATIENCE).min(call.lane.total_timeout_at);
                let recording = Recording { fetch: self, entry, length, stalled_at };
                call.request.map_body(Box::new(move |body| recording.start(body, &runtime)));
            }
            _ => self.keep_apart(),
        }
        if let Some(headers) = call.request.headers_mut() {
            add_status(headers, why.member());
        }
    }

    /// Renews the previous entry by a 304, and gives what the caller is to get.
    fn confirm(self, not_modified: HttpAnswer<'_>, arrived: Moment) -> Option<Arc<Entry>> {
        let previous = self.previous.clone()?;
        let Content::Http(stored) = &previous.content else { return None };
        let Some(stored) = stored.confirmed_by(not_modified.headers) else {
            // The dependency has said that ours is good, but its headers are those of another.
            self.put(None);
            return Some(previous);
        };
        let answer = HttpAnswer {
            status: stored.as_answer().status,
            headers: stored.as_answer().headers,
            ..not_modified
        };
        let terms = response::terms(answer, self.asker, &self.cache.sharing);
        let entry = Arc::new(Entry {
            content: Content::Http(stored),
            terms: terms.unwrap_or_default(),
            version: self.version.clone(),
            asked: self.asked,
            arrived,
        });
        match terms {
            Some(_) => self.succeed(entry.clone()),
            None => self.keep_apart(),
        }
        Some(entry)
    }

    /// Keeps an answer if it may be of use later, and gives it to those who wait.
    pub fn succeed(self, entry: Arc<Entry>) {
        let options = &self.cache.options;
        let is_kept = entry.is_worth_keeping(options, entry.arrived);
        match (is_kept, entry.needs_validation_for_each(options)) {
            (false, true) => self.keep_apart(),
            (_, is_for_one) => {
                self.put(is_kept.then(|| Known::Answer(entry.clone())));
                self.end(&if is_for_one { News::Unshareable } else { News::Answer(entry) });
            }
        }
    }

    /// Lets those who wait make their own calls, and has later ones not wait at all.
    pub fn keep_apart(self) {
        self.put(Some(Known::Unshareable(self.asked + APART_FOR)));
        self.end(&News::Unshareable);
    }

    /// Lets go of those who wait for a slow body. The fetch goes on.
    pub fn stall(&mut self) {
        let Some(duty) = self.duty.take() else { return };
        if self.previous.is_none() {
            self.put(Some(Known::Unshareable(self.asked + APART_FOR)));
        }
        duty.tell(&News::Stalled);
    }

    pub fn end(self, news: &News) {
        if let Some(duty) = self.duty {
            duty.tell(news);
        }
    }

    fn put(&self, known: Option<Known>) {
        if self.version.is_current() {
            self.cache.entries.put(&self.key, known, self.asked);
            self.cache.tally.show_size(&self.cache.entries);
        }
    }
}

/// Whether a stale answer may stand in for this. That a resource is gone, or that the caller may no
/// longer see it, is news and no outage.
pub fn is_outage(verdict: &Verdict) -> bool {
    verdict.fault && !verdict.status.is_some_and(|it| matches!(it.as_u16(), 401 | 403 | 404 | 410))
}

fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 429)
}

/// Whether another caller with the same request might not be refused.
fn is_personal<Set: Stack>(refusal: Refusal, asker: Asker, call: &StepContext<'_, Set>) -> bool {
    let kind = refusal.kind();
    matches!(kind, Kind::Overloaded | Kind::MissingPeerAddress)
        || (kind == Kind::RateLimitRejected && asker.is_route)
        || call.rules().refusals_per_caller.contains(&kind)
}

/// Whether a rate limiter's layer inside a route's cache has turned the caller away.
pub fn is_callers_own(verdict: &Verdict, asker: Asker) -> bool {
    asker.is_route
        && verdict
            .nested
            .is_some_and(|nested| nested.standalone && nested.kind == Kind::RateLimitRejected)
}
