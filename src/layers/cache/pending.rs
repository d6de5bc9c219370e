//! A call that the cache could not answer at once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;

use super::detached::Detached;
use super::entry::CacheEntry;
use super::fetch::{Fetch, is_caller_rate_limited, is_outage};
use super::flights::FetchResult;
use super::http::request::Requester;
use super::reply::{self, Source, StaleReason};
use super::tally::Served;
use super::write::Write;
use super::{Cache, CacheOptions};
use crate::engine::{Cancel, Deadline, Stack, StepContext, nesting};
use crate::errors::outcome::Outcome;
use crate::errors::{Kind, TimeoutScope};
use crate::telemetry::event;
use crate::util::time::Moment;

pub enum PendingLookup {
    Read(Read),
    Write(Write),
}

pub struct Read {
    pub stage: Stage,
    /// What may stand in for a fresh answer.
    stale: Option<Arc<CacheEntry>>,
    /// A tenth of its time before an inherited deadline, if there is a stale answer for then.
    pub stale_deadline: Deadline,
    /// When to stop waiting for a fetch that can go on without this call.
    soft_timeout_at: Moment,
    /// When another's fetch should long have timed out. Its caller may have stopped polling it.
    overdue_at: Moment,
    requester: Requester,
}

pub enum Stage {
    /// For another call's fetch.
    Waiting(oneshot::Receiver<FetchResult>),
    /// Its own fetch runs on another task.
    Detached(Detached),
    /// It goes through the inner steps, as a fetch unless its answer is of no use to the cache.
    Inline(Option<Box<Fetch>>),
}

pub enum Progress {
    Done(Outcome),
    LookAgain { may_coalesce: bool },
    RunInner,
}

impl Read {
    pub fn new<Set: Stack>(
        stale: Option<Arc<CacheEntry>>,
        requester: Requester,
        options: &CacheOptions,
        call: &mut StepContext<'_, Set>,
    ) -> Self {
        let (now, started) = (call.now(), call.history.started);
        let (mut stale_deadline, mut soft_timeout_at) = (Deadline::NONE, Moment::NEVER);
        if let Some(stale) = &stale
            && stale.may_answer_errors(options, now)
        {
            let inherited = nesting::deadline().min(call.facts.deadline);
            let candidate = inherited.with_a_tenth_left(started);
            if !inherited.is_none() && stale.may_answer_errors(options, candidate.at()) {
                stale_deadline = candidate;
            }
            soft_timeout_at = options
                .soft_timeout
                .map_or(Moment::NEVER, |soft| started + soft)
                .min(stale_deadline.at());
        }
        Self {
            stage: Stage::Inline(None),
            stale,
            stale_deadline,
            soft_timeout_at,
            overdue_at: Moment::NEVER,
            requester,
        }
    }

    pub fn wait_for(
        &mut self,
        result: oneshot::Receiver<FetchResult>,
        closes: Moment,
        cache: &Cache,
    ) {
        self.stage = Stage::Waiting(result);
        if let Some(limit) = cache.time_limit {
            self.overdue_at = closes + limit.min(Duration::from_secs(1));
        }
    }

    /// Polls the fetch, if that runs elsewhere.
    pub fn poll<Set: Stack>(
        &mut self,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Progress> {
        match &mut self.stage {
            Stage::Inline(_) => return Poll::Ready(Progress::RunInner),
            Stage::Waiting(result) => {
                if let Poll::Ready(result) = Pin::new(result).poll(cx) {
                    return Poll::Ready(self.apply_result(result.ok(), cache, call));
                }
            }
            Stage::Detached(fetch) => {
                if let Poll::Ready(outcome) = fetch.poll(call, cx) {
                    return Poll::Ready(Progress::Done(self.conclude(
                        outcome,
                        Served::Miss,
                        cache,
                        call,
                    )));
                }
            }
        }
        if call.poll_until(self.soft_timeout_at).is_ready() {
            self.soft_timeout_at = Moment::NEVER;
            if let Some(outcome) = self.serve_stale(StaleReason::Slow, cache, call) {
                return Poll::Ready(Progress::Done(outcome));
            }
        }
        if call.poll_until(self.overdue_at).is_ready() {
            let limit = cache.time_limit.unwrap_or_default();
            let outcome = call.time_out(limit, TimeoutScope::Total, |_| Cancel::Neutral);
            return Poll::Ready(Progress::Done(
                self.serve_stale(StaleReason::Slow, cache, call).unwrap_or(outcome),
            ));
        }
        // The timeout's step, which would see to the request's own deadline, is not reached.
        let own = call.facts.deadline;
        ready!(call.poll_until(own.at()));
        Poll::Ready(Progress::Done(
            call.time_out(own.budget(), TimeoutScope::Total, |_| Cancel::Neutral),
        ))
    }

    fn apply_result<Set: Stack>(
        &self,
        result: Option<FetchResult>,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Progress {
        let alone = Progress::LookAgain { may_coalesce: false };
        let outcome = match result {
            None => return Progress::LookAgain { may_coalesce: true },
            Some(FetchResult::Unshareable) => return alone,
            Some(FetchResult::Stalled) => {
                return self
                    .serve_stale(StaleReason::Slow, cache, call)
                    .map_or(alone, Progress::Done);
            }
            Some(FetchResult::Entry(entry)) => {
                match reply::replay(&entry, Source::Coalesced, self.requester.is_conditional, call)
                {
                    Some(outcome) => outcome,
                    None => return alone,
                }
            }
            Some(FetchResult::Refused(refusal)) => call.refuse(refusal),
            Some(FetchResult::Failed(shared)) => {
                // Nothing of this call has run, and yet its caller is not to try again.
                (call.history.attempts, call.history.never_ran) =
                    (shared.attempts, shared.attempts);
                let mut outcome =
                    Outcome::failed(shared.fault.shared(), None, shared.verdict.clone());
                if let Outcome::Failed(failure) = &mut outcome {
                    failure.exhausted = shared.exhausted;
                }
                outcome
            }
        };
        Progress::Done(self.conclude(outcome, Served::Coalesced, cache, call))
    }

    /// Puts a stale answer in the place of a failure, if there is one.
    fn conclude<Set: Stack>(
        &self,
        outcome: Outcome,
        served: Served,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Outcome {
        let reason = match &outcome {
            Outcome::Refused(refusal) if !self.must_report(refusal.kind(), call) => {
                Some(StaleReason::Failed(None))
            }
            Outcome::Failed(failure)
                if is_outage(&failure.verdict)
                    && !is_caller_rate_limited(&failure.verdict, self.requester)
                    && !call.is_in_doubt() =>
            {
                Some(StaleReason::Failed(failure.verdict.status))
            }
            _ => None,
        };
        reason.and_then(|reason| self.serve_stale(reason, cache, call)).unwrap_or_else(|| {
            cache.tally.count(served, call.reporter());
            outcome
        })
    }

    /// Whether a refusal is of a wrong set-up, or is meant for this very caller of a route.
    fn must_report<Set: Stack>(&self, kind: Kind, call: &StepContext<'_, Set>) -> bool {
        let is_own =
            kind == Kind::RateLimitRejected || call.rules().refusals_per_caller.contains(&kind);
        matches!(kind, Kind::MissingPeerAddress | Kind::MissingEndpointClient | Kind::UnlistedHost)
            || (self.requester.is_route && is_own)
    }

    pub fn serve_stale<Set: Stack>(
        &self,
        reason: StaleReason,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Outcome> {
        let (stale, options, now) = (self.stale.as_ref()?, &cache.options, call.now());
        let is_allowed = match reason {
            StaleReason::Fetching => stale.may_answer_while_fetching(options, now),
            StaleReason::Slow | StaleReason::Failed(_) => stale.may_answer_errors(options, now),
        };
        if !is_allowed {
            return None;
        }
        let why = Source::InPlaceOf(reason, now.since(stale.expires(options)).as_secs() + 1);
        let outcome = reply::replay(stale, why, self.requester.is_conditional, call)?;
        // They were for the failed response, which is dropped.
        call.guards = None;
        cache.tally.count(Served::Stale, call.reporter());
        event!(debug, call.reporter(), age = ?stale.age(now), "answered from a stale entry");
        Some(outcome)
    }
}

impl PendingLookup {
    /// Deals with the outcome of the inner steps.
    pub fn end<Set: Stack>(
        self,
        mut outcome: Outcome,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Outcome {
        match self {
            Self::Read(mut read) => {
                if let Stage::Inline(Some(fetch)) =
                    std::mem::replace(&mut read.stage, Stage::Inline(None))
                {
                    outcome = fetch.finish(outcome, call);
                    let response_headers = call.request.take_response_headers();
                    call.add_response_headers(Some(&mut outcome), response_headers);
                }
                read.conclude(outcome, Served::Miss, cache, call)
            }
            Self::Write(write) => {
                write.end(&outcome, call);
                outcome
            }
        }
    }
}
