use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use super::Cache;
use super::index::Index;
use super::lookup::{Company, Found, look_up};
use super::question;
use super::visit::{Progress, Visit};
use super::write::Write;
use crate::engine::caching::RouteCaches;
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::Outcome;

#[derive(Default)]
pub struct CacheStep<Inner> {
    inner: Inner,
    visit: Option<Box<Visit>>,
}

impl<Set: Has<Cache>, Inner: Step<Set>> Step<Set> for CacheStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { visit, inner, .. } = self;
        if let Some(caches) = call.request.take_route_caches() {
            *visit = begin_routed_write(&caches, call);
        }
        if call.facts.is_cacheable
            && let Some(cache) = call.strategy::<Cache>()
            && let Some(outcome) = ready!(poll_cache::<Set, Inner>(visit, cache, call, cx))
        {
            return Poll::Ready(outcome);
        }
        let polled = inner.poll(call, cx);
        if call.facts.is_cacheable
            && (visit.is_some() || call.rules().resources.cache.is_used.load(Relaxed))
        {
            return self.after_inner(polled, call);
        }
        polled
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { visit, inner, .. } = self;
        *visit = None;
        inner.cancel(call, why)
    }
}

/// Shows a write under `by_route` to the caches of all routes, its own among them.
#[cold]
fn begin_routed_write<Set: Has<Cache>>(
    caches: &RouteCaches,
    call: &mut StepContext<'_, Set>,
) -> Option<Box<Visit>> {
    let name = question::name_of(&call.request.question()?);
    call.own::<Cache>().is_looked_up = true;
    let indexes = caches.0.iter().filter_map(|slot| Index::find(slot));
    Some(Box::new(Visit::Write(Write::begin(indexes, name, call))))
}

/// Gives the call's outcome, or `None` if it is to go through the inner steps.
#[inline(never)]
fn poll_cache<Set: Has<Cache>, Inner: Step<Set>>(
    visit: &mut Option<Box<Visit>>,
    cache: &Cache,
    call: &mut StepContext<'_, Set>,
    cx: &mut Context<'_>,
) -> Poll<Option<Outcome>> {
    let mut look = (!std::mem::replace(&mut call.own::<Cache>().is_looked_up, true))
        .then_some(Company::Welcome);
    loop {
        if let Some(company) = look {
            *visit = None;
            match look_up::<Set, Inner>(cache, company, call) {
                Found::Answer(outcome) => return Poll::Ready(Some(outcome)),
                Found::Visit(begun) => *visit = begun,
            }
        }
        let Some(Visit::Read(read)) = visit.as_deref_mut() else { return Poll::Ready(None) };
        match ready!(read.poll(cache, call, cx)) {
            Progress::LookAgain(company) => look = Some(company),
            Progress::Done(outcome) => {
                *visit = None;
                return Poll::Ready(Some(outcome));
            }
            Progress::Inwards => {
                call.lane.deadline = call.lane.deadline.min(read.early);
                return Poll::Ready(None);
            }
        }
    }
}

impl<Inner> CacheStep<Inner> {
    #[inline(never)]
    fn after_inner<Set: Has<Cache>>(
        &mut self,
        polled: Poll<Outcome>,
        call: &mut StepContext<'_, Set>,
    ) -> Poll<Outcome>
    where
        Inner: Step<Set>,
    {
        let Self { visit, inner, .. } = self;
        let Some(cache) = call.strategy::<Cache>() else {
            if let Poll::Ready(outcome) = &polled
                && let Some(Visit::Write(write)) = visit.take().map(|visit| *visit)
            {
                write.end(outcome, call);
            }
            // A reload has brought a cache since this call began, and its URL was not kept.
            if polled.is_ready()
                && let Some(index) = Index::find(&call.rules().resources.cache)
                && call.request.is_write()
            {
                index.invalidate_all();
            }
            return polled;
        };
        let outcome = match (polled, visit.as_deref()) {
            (Poll::Ready(outcome), _) => outcome,
            (Poll::Pending, Some(Visit::Read(read))) => {
                ready!(call.poll_until(read.early.at()));
                call.time_out_early(read.early, |call, why| inner.cancel(call, why))
            }
            (Poll::Pending, _) => return Poll::Pending,
        };
        Poll::Ready(match visit.take() {
            Some(visit) => visit.end(outcome, cache, call),
            None => outcome,
        })
    }
}
