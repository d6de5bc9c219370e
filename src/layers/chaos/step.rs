use std::task::{Context, Poll, ready};

use super::Chaos;
use crate::engine::{Cancel, Has, Stack, Step, StepContext};
use crate::errors::Fault;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::Verdict;
use crate::telemetry::{Metric, event};
use crate::util::time::Moment;

pub static INJECTIONS: Metric =
    Metric::new("resilience_chaos_injections_total", "Attempts that chaos failed or delayed.");

#[derive(Default)]
pub struct ChaosStep<Inner> {
    inner: Inner,
    injection: Option<Box<Injection>>,
}

struct Injection {
    fails: bool,
    delayed_until: Option<Moment>,
}

impl<Set: Has<Chaos>, Inner: Step<Set>> Step<Set> for ChaosStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { injection, inner } = self;
        let chaos = call.strategy();
        if let Some(chaos) = chaos
            && let Some(fault) = ready!(chaos.poll_injection(injection, call))
        {
            return Poll::Ready(fault);
        }
        let outcome = ready!(inner.poll(call, cx));
        if chaos.is_some() {
            *injection = None;
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        if self.injection.take().is_some_and(|injection| injection.delayed_until.is_some()) {
            call.count_attempt();
        }
        self.inner.cancel(call, why)
    }
}

impl Chaos {
    /// Waits out the attempt's delay, and returns its fault if it is to have one.
    #[cold]
    fn poll_injection<Set: Stack>(
        &self,
        drawn: &mut Option<Box<Injection>>,
        call: &mut StepContext<'_, Set>,
    ) -> Poll<Option<Outcome>> {
        let injection = drawn.get_or_insert_with(|| self.draw(call));
        if let Some(at) = injection.delayed_until {
            ready!(call.poll_until(at));
            injection.delayed_until = None;
        }
        if !injection.fails {
            return Poll::Ready(None);
        }
        *drawn = None;
        call.count_attempt();
        Poll::Ready(Some(Outcome::failed(Fault::Injected, None, Verdict::fault().cause("chaos"))))
    }

    fn draw<Set: Stack>(&self, call: &mut StepContext<'_, Set>) -> Box<Injection> {
        let mut random = self.random.lock();
        let [fails, lags] =
            [self.options.fault_rate, self.options.latency_rate].map(|rate| random.f64() < rate);
        drop(random);
        if fails || lags {
            call.reporter().count(&INJECTIONS);
            event!(debug, call.reporter(), fails, lags, "injecting chaos");
        }
        let delayed_until = lags.then(|| call.now() + self.options.latency);
        Box::new(Injection { fails, delayed_until })
    }
}
