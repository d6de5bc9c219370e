use std::task::{Context, Poll, ready};

use super::RateLimiter;
use super::passage::Passage;
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::Outcome;

pub type CallLimiterStep<Inner> = LimiterStep<false, Inner>;
pub type AttemptLimiterStep<Inner> = LimiterStep<true, Inner>;

/// A policy has this step twice. `counts` says which of the two takes permits, and the one
/// around each attempt follows the server.
#[derive(Default)]
pub struct LimiterStep<const PER_ATTEMPT: bool, Inner> {
    inner: Inner,
    is_admitted: bool,
    /// Set for a call that has to wait, or that has something left to do as it ends.
    passage: Option<Box<Passage>>,
}

impl<Set: Has<RateLimiter>, Inner: Step<Set>, const PER_ATTEMPT: bool> Step<Set>
    for LimiterStep<PER_ATTEMPT, Inner>
{
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { is_admitted, passage, inner, .. } = self;
        if let Some(limiter) = call.strategy()
            && let duties = limiter.duties[usize::from(PER_ATTEMPT)]
            && (duties.takes || duties.follows)
            && !*is_admitted
        {
            if (passage.is_some() || !limiter.admits_quickly(duties, passage, call))
                && let Err(refusal) = ready!(limiter.poll_admit(passage, call, cx))
            {
                return Poll::Ready(call.refuse(refusal));
            }
            *is_admitted = true;
        }
        let mut outcome = ready!(inner.poll(call, cx));
        *is_admitted = false;
        if passage.is_some()
            && let (Some(limiter), Some(passage)) = (call.strategy(), passage.take())
        {
            limiter.finish(*passage, &mut outcome, call);
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { is_admitted, passage, inner, .. } = self;
        *is_admitted = false;
        let why = match (call.strategy(), passage.take()) {
            (Some(limiter), Some(passage)) => limiter.abandon(*passage, why, call),
            _ => why,
        };
        inner.cancel(call, why)
    }
}
