//! A call that the cache could not answer at once.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::sync::oneshot;

use super::detached::Detached;
use super::entry::Entry;
use super::fetch::{Fetch, is_callers_own, is_outage};
use super::flights::News;
use super::http::request::Asker;
use super::lookup::Company;
use super::reply::{self, Lack, Why};
use super::tally::Served;
use super::write::Write;
use super::{Cache, CacheOptions};
use crate::engine::{Cancel, Deadline, Stack, StepContext, nesting};
use crate::errors::outcome::Outcome;
use crate::errors::{Kind, TimeoutScope};
use crate::telemetry::event;
use crate::util::time::Moment;

pub enum Visit {
    Read(Read),
    Write(Write),
}

pub struct Read {
    pub stage: Stage,
    /// What may stand in for a fresh answer.
    stale: Option<Arc<Entry>>,
    /// A tenth of its time before an inherited deadline, if there is a stale answer for then.
    pub early: Deadline,
    /// When to stop waiting for a fetch that can go on without this call.
    impatient_at: Moment,
    /// When another's fetch should long have timed out. Its caller may have stopped polling it.
    overdue_at: Moment,
    asker: Asker,
}

pub enum Stage {
    /// For another call's fetch.
    Waiting(oneshot::Receiver<News>),
    /// Its own fetch runs on another task.
    Detached(Detached),
    /// It goes through the inner steps, as a fetch unless its answer is of no use to the cache.
    Here(Option<Box<Fetch>>),
}

pub enum Progress {
    Done(Outcome),
    LookAgain(Company),
    Inwards,
}

impl Read {
    pub fn new<Set: Stack>(
        stale: Option<Arc<Entry>>,
        asker: Asker,
        options: &CacheOptions,
        call: &mut StepContext<'_, Set>,
    ) -> Self {
        let (now, started) = (call.now(), call.history.started);
        let (mut early, mut impatient_at) = (Deadline::NONE, Moment::NEVER);
        if let Some(stale) = &stale
            && stale.may_answer_errors(options, now)
        {
            let inherited = nesting::deadline().min(call.facts.deadline);
            let candidate = inherited.with_a_tenth_left(started);
            if !inherited.is_none() && stale.may_answer_errors(options, candidate.at()) {
                early = candidate;
            }
            impatient_at =
                options.soft_timeout.map_or(Moment::NEVER, |soft| started + soft).min(early.at());
        }
        Self {
            stage: Stage::Here(None),
            stale,
            early,
            impatient_at,
            overdue_at: Moment::NEVER,
            asker,
        }
    }

    pub fn wait_for(&mut self, news: oneshot::Receiver<News>, closes: Moment, cache: &Cache) {
        self.stage = Stage::Waiting(news);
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
            Stage::Here(_) => return Poll::Ready(Progress::Inwards),
            Stage::Waiting(news) => {
                if let Poll::Ready(news) = Pin::new(news).poll(cx) {
                    return Poll::Ready(self.hear(news.ok(), cache, call));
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
        if call.poll_until(self.impatient_at).is_ready() {
            self.impatient_at = Moment::NEVER;
            if let Some(outcome) = self.stale_answer(Lack::Slow, cache, call) {
                return Poll::Ready(Progress::Done(outcome));
            }
        }
        if call.poll_until(self.overdue_at).is_ready() {
            let limit = cache.time_limit.unwrap_or_default();
            let outcome = call.time_out(limit, TimeoutScope::Total, |_| Cancel::Neutral);
            return Poll::Ready(Progress::Done(
                self.stale_answer(Lack::Slow, cache, call).unwrap_or(outcome),
            ));
        }
        // The timeout's step, which would see to the request's own deadline, is not reached.
        let own = call.facts.deadline;
        ready!(call.poll_until(own.at()));
        Poll::Ready(Progress::Done(
            call.time_out(own.budget(), TimeoutScope::Total, |_| Cancel::Neutral),
        ))
    }

    fn hear<Set: Stack>(
        &self,
        news: Option<News>,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Progress {
        let alone = Progress::LookAgain(Company::Alone);
        let outcome = match news {
            None => return Progress::LookAgain(Company::Welcome),
            Some(News::Unshareable) => return alone,
            Some(News::Stalled) => {
                return self.stale_answer(Lack::Slow, cache, call).map_or(alone, Progress::Done);
            }
            Some(News::Answer(entry)) => {
                match reply::replay(&entry, Why::Coalesced, self.asker.is_conditional, call) {
                    Some(outcome) => outcome,
                    None => return alone,
                }
            }
            Some(News::Refused(refusal)) => call.refuse(refusal),
            Some(News::Failed(shared)) => {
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
        let lack = match &outcome {
            Outcome::Refused(refusal) if !self.must_hear_of(refusal.kind(), call) => {
                Some(Lack::Failed(None))
            }
            Outcome::Failed(failure)
                if is_outage(&failure.verdict)
                    && !is_callers_own(&failure.verdict, self.asker)
                    && !call.is_in_doubt() =>
            {
                Some(Lack::Failed(failure.verdict.status))
            }
            _ => None,
        };
        lack.and_then(|lack| self.stale_answer(lack, cache, call)).unwrap_or_else(|| {
            cache.tally.count(served, call.reporter());
            outcome
        })
    }

    /// Whether a refusal is of a wrong set-up, or is meant for this very caller of a route.
    fn must_hear_of<Set: Stack>(&self, kind: Kind, call: &StepContext<'_, Set>) -> bool {
        let is_own =
            kind == Kind::RateLimitRejected || call.rules().refusals_per_caller.contains(&kind);
        matches!(kind, Kind::MissingPeerAddress | Kind::MissingEndpointClient | Kind::UnlistedHost)
            || (self.asker.is_route && is_own)
    }

    pub fn stale_answer<Set: Stack>(
        &self,
        lack: Lack,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Outcome> {
        let (stale, options, now) = (self.stale.as_ref()?, &cache.options, call.now());
        let is_allowed = match lack {
            Lack::Fetching => stale.may_answer_while_fetching(options, now),
            Lack::Slow | Lack::Failed(_) => stale.may_answer_errors(options, now),
        };
        if !is_allowed {
            return None;
        }
        let why = Why::InPlaceOf(lack, now.since(stale.expires(options)).as_secs() + 1);
        let outcome = reply::replay(stale, why, self.asker.is_conditional, call)?;
        // They were for the failed response, which is dropped.
        call.guards = None;
        cache.tally.count(Served::Stale, call.reporter());
        event!(debug, call.reporter(), age = ?stale.age(now), "answered from a stale entry");
        Some(outcome)
    }
}

impl Visit {
    /// Deals with the outcome of the inner steps.
    pub fn end<Set: Stack>(
        self,
        mut outcome: Outcome,
        cache: &Cache,
        call: &mut StepContext<'_, Set>,
    ) -> Outcome {
        match self {
            Self::Read(mut read) => {
                if let Stage::Here(Some(fetch)) =
                    std::mem::replace(&mut read.stage, Stage::Here(None))
                {
                    outcome = fetch.finish(outcome, call);
                    let told = call.request.take_told();
                    call.tell_caller(Some(&mut outcome), told);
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
