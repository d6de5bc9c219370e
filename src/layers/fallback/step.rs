use std::any::type_name;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::engine::rules::{BoxFallback, FallbackFuture, FallbackInput};
use crate::engine::{Attempts, Cancel, Invoker, OutcomeOf, OutputOf, Protocol, Step, StepContext};
use crate::errors::outcome::{Outcome, Refusal};
use crate::errors::{Fault, PolicyError};
use crate::telemetry::Warning;
use crate::telemetry::{Hook, Metric, event};

pub static FALLBACKS: Metric = Metric::new("resilience_fallbacks_total", "Fallbacks run.");

pin_project! {
    #[derive(Default)]
    pub struct FallbackStep<Inner> {
        #[pin]
        inner: Inner,
        running: Option<FallbackFuture>,
    }
}

impl<Set, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv> for FallbackStep<Inner> {
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.project();
        let running = match this.running {
            Some(running) => running,
            None => match ready!(this.inner.poll(call, cx)) {
                Outcome::Success => return Poll::Ready(Outcome::Success),
                other => match start(other, call) {
                    Ok(running) => this.running.insert(running),
                    Err(outcome) => return Poll::Ready(outcome),
                },
            },
        };
        let result = ready!(poll_result::<Inv>(running, cx));
        *this.running = None;
        Poll::Ready(Outcome::Replaced(Box::new(result)))
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        *this.running = None;
        this.inner.cancel(call, why)
    }
}

const FITS: &str = "a fallback starts only if its types fit the call";

/// Starts the policy's fallback, or gives back the outcome to end with.
#[inline(never)]
fn start<Set, Inv: Invoker>(
    outcome: OutcomeOf<Inv>,
    call: &mut StepContext<'_, Set, Inv>,
) -> Result<FallbackFuture, OutcomeOf<Inv>> {
    let has_none = call.rules().code.fallbacks.is_empty() && !call.invoker.has_fallback();
    if has_none || call.allowed_attempts() == Attempts::One || call.is_in_doubt() {
        return Err(outcome);
    }
    let fault = match &outcome {
        // A fallback would hide that the server is set up wrongly.
        Outcome::Refused(refusal)
            if !matches!(
                **refusal,
                Refusal::MissingPeer | Refusal::MissingClient | Refusal::UnlistedHost
            ) =>
        {
            None
        }
        // Another attempt is making this write, so there is nothing to replace or to compensate.
        Outcome::Failed(failure) if matches!(failure.fault, Fault::DuplicateWrite) => {
            return Err(outcome);
        }
        Outcome::Failed(failure) if failure.verdict.fault => Some(call.view(failure)),
        _ => return Err(outcome),
    };
    if fault.is_some_and(|fault| !call.rules().falls_back(&fault)) {
        return Err(outcome);
    }
    let fallback = match call.invoker.has_fallback() {
        true => None,
        false => match choose(call) {
            None => return Err(outcome),
            chosen => chosen,
        },
    };

    let reporter = call.reporter();
    reporter.count(&FALLBACKS);
    event!(debug, reporter, fault = fault.map(tracing::field::display), "falling back");
    reporter.hook(Hook::Fallback, fault, None, None);
    call.history.before_fallback = Some(call.ending(&outcome));
    // The failed response is dropped, and so is whatever was to last as long as its body.
    call.guards = None;
    let origin = call.origin();
    let error = match outcome {
        Outcome::Refused(refusal) => refusal.into_error(origin),
        Outcome::Failed(failure) => failure.into_error(origin),
        other => return Err(other),
    };
    let Some(fallback) = fallback else { return Err(Outcome::Replaced(Box::new(Err(error)))) };

    let head = if fallback.wants_head { call.protocol.head() } else { None };
    let started = match fallback.error {
        Some(_) => (fallback.start)(FallbackInput { error: &mut Some(error), head }),
        None => (fallback.start)(FallbackInput { error: &mut Some(error.map_inner(drop)), head }),
    };
    Ok(started.unwrap_or_else(|| unreachable!("{FITS}")))
}

/// The first fallback that fits the call's types.
fn choose<'a, Set, Inv: Invoker>(call: &StepContext<'a, Set, Inv>) -> Option<&'a BoxFallback> {
    let rules = call.rules();
    let chosen = rules.code.fallbacks.iter().find(|fallback| call.fits(fallback));
    if chosen.is_none() {
        let (value, error) =
            (type_name::<<Inv::Protocol as Protocol>::Reply>(), type_name::<Inv::Error>());
        let message =
            format_args!("no fallback fits a call that returns `Result<{value}, {error}>`");
        rules.identity.warn_once(Warning::UnfitFallback, message);
    }
    chosen
}

#[inline(never)]
fn poll_result<Inv: Invoker>(
    running: &mut FallbackFuture,
    cx: &mut Context<'_>,
) -> Poll<Result<OutputOf<Inv>, PolicyError<Inv::Error>>> {
    let typed = match ready!(running.as_mut().poll(cx)) {
        Ok(value) => Inv::Protocol::adopt(value).map(Ok),
        Err(error) => error.downcast().ok().map(|error| Err(*error)),
    };
    Poll::Ready(typed.unwrap_or_else(|| unreachable!("{FITS}")))
}
