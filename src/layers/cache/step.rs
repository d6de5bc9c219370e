use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::Cache;
use super::index::Index;
use super::lookup::{Company, Found, look_up};
use super::question;
use super::visit::{Progress, Visit};
use super::write::Write;
use crate::engine::caching::{Caching, RouteCaches};
use crate::engine::{CachingOf, Cancel, Has, Invoker, OutcomeOf, Stack, Step, StepContext};
use crate::errors::TimeoutScope;

pin_project! {
    pub struct CacheStep<Inv: Invoker, Inner> {
        #[pin]
        inner: Inner,
        visit: Option<Box<Visit<Inv>>>,
    }
}

impl<Inv: Invoker, Inner: Default> Default for CacheStep<Inv, Inner> {
    #[inline]
    fn default() -> Self {
        Self { inner: Inner::default(), visit: None }
    }
}

impl<Set: Has<Cache>, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv>
    for CacheStep<Inv, Inner>
{
    fn poll(
        mut self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.as_mut().project();
        if let Some(caches) = CachingOf::<Inv>::take_route_caches(call.protocol) {
            *this.visit = begin_routed_write(&caches, call);
        }
        if const { CachingOf::<Inv>::APPLIES }
            && let Some(cache) = call.strategy::<Cache>()
            && let Some(outcome) = ready!(poll_cache(this.visit, cache, call, cx))
        {
            return Poll::Ready(outcome);
        }
        let polled = this.inner.poll(call, cx);
        if const { CachingOf::<Inv>::APPLIES }
            && (this.visit.is_some() || call.rules().resources.cache.is_used.load(Relaxed))
        {
            return self.after_inner(polled, call);
        }
        polled
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        *this.visit = None;
        this.inner.cancel(call, why)
    }
}

/// Shows a write under `by_route` to the caches of all routes, its own among them.
#[cold]
fn begin_routed_write<Set, Inv: Invoker>(
    caches: &RouteCaches,
    call: &mut StepContext<'_, Set, Inv>,
) -> Option<Box<Visit<Inv>>> {
    let name = question::name_of(&CachingOf::<Inv>::question(call.protocol)?);
    call.history.was_looked_up = true;
    let indexes = caches.0.iter().filter_map(|slot| Index::find(slot));
    Some(Box::new(Visit::Write(Write::begin(indexes, name, call))))
}

/// Gives the call's outcome, or `None` if it is to go through the inner steps.
#[inline(never)]
fn poll_cache<Set: Stack, Inv: Invoker>(
    visit: &mut Option<Box<Visit<Inv>>>,
    cache: &Cache,
    call: &mut StepContext<'_, Set, Inv>,
    cx: &mut Context<'_>,
) -> Poll<Option<OutcomeOf<Inv>>> {
    // Nothing outside this step runs it twice, so the call's history can hold its one flag.
    let mut look =
        (!std::mem::replace(&mut call.history.was_looked_up, true)).then_some(Company::Welcome);
    loop {
        if let Some(company) = look {
            *visit = None;
            match look_up(cache, company, call) {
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

impl<Inv: Invoker, Inner> CacheStep<Inv, Inner> {
    #[inline(never)]
    fn after_inner<Set: Has<Cache>>(
        self: Pin<&mut Self>,
        polled: Poll<OutcomeOf<Inv>>,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> Poll<OutcomeOf<Inv>>
    where
        Inner: Step<Set, Inv>,
    {
        let this = self.project();
        let Some(cache) = call.strategy::<Cache>() else {
            if let Poll::Ready(outcome) = &polled
                && let Some(Visit::Write(write)) = this.visit.take().map(|visit| *visit)
            {
                write.end(outcome, call);
            }
            // A reload has brought a cache since this call began, and its URL was not kept.
            if polled.is_ready()
                && let Some(index) = Index::find(&call.rules().resources.cache)
                && CachingOf::<Inv>::is_write(call.protocol)
            {
                index.invalidate_all();
            }
            return polled;
        };
        let outcome = match (polled, this.visit.as_deref()) {
            (Poll::Ready(outcome), _) => outcome,
            (Poll::Pending, Some(Visit::Read(read))) => {
                ready!(call.poll_until(read.early.at()));
                let started = call.history.started;
                let why = call.reason(read.early).after_running(call.now().since(started));
                let limit = read.early.at().since(started);
                call.time_out(limit, TimeoutScope::Total, |call| this.inner.cancel(call, why))
            }
            (Poll::Pending, _) => return Poll::Pending,
        };
        Poll::Ready(match this.visit.take() {
            Some(visit) => visit.end(outcome, cache, call),
            None => outcome,
        })
    }
}
