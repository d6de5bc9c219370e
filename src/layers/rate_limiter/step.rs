use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::RateLimiter;
use super::passage::Passage;
use crate::engine::{Cancel, Has, Invoker, OutcomeOf, Step, StepContext};

/// One of the limiter's two places in the order.
#[derive(Default)]
pub struct Place<const PER_ATTEMPT: bool>;

pub type CallLimiterStep<Inner> = LimiterStep<Place<false>, Inner>;
pub type AttemptLimiterStep<Inner> = LimiterStep<Place<true>, Inner>;

pin_project! {
    /// A policy has this step twice. `counts` says which of the two takes permits, and the one
    /// around each attempt follows the server.
    #[derive(Default)]
    pub struct LimiterStep<At, Inner> {
        place: At,
        #[pin]
        inner: Inner,
        is_admitted: bool,
        // Set for a call that has to wait, or that has something left to do as it ends.
        passage: Option<Box<Passage>>,
    }
}

impl<Set: Has<RateLimiter>, Inv: Invoker, Inner: Step<Set, Inv>, const PER_ATTEMPT: bool>
    Step<Set, Inv> for LimiterStep<Place<PER_ATTEMPT>, Inner>
{
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let this = self.project();
        if let Some(limiter) = call.strategy()
            && let duties = limiter.duties[usize::from(PER_ATTEMPT)]
            && (duties.takes || duties.follows)
            && !*this.is_admitted
        {
            if (this.passage.is_some() || !limiter.admits_quickly(duties, this.passage, call))
                && let Err(refusal) = ready!(limiter.poll_admit(this.passage, call, cx))
            {
                return Poll::Ready(call.refuse(refusal));
            }
            *this.is_admitted = true;
        }
        let mut outcome = ready!(this.inner.poll(call, cx));
        *this.is_admitted = false;
        if this.passage.is_some()
            && let (Some(limiter), Some(passage)) = (call.strategy(), this.passage.take())
        {
            limiter.finish(*passage, &mut outcome, call);
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        *this.is_admitted = false;
        let why = match (call.strategy(), this.passage.take()) {
            (Some(limiter), Some(passage)) => limiter.abandon(*passage, why, call),
            _ => why,
        };
        this.inner.cancel(call, why)
    }
}
