use std::task::{Context, Poll, ready};

use super::RateLimiter;
use super::admission::Admission;
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::Outcome;

pub type CallLimiterStep<Inner> = LimiterStep<false, Inner>;
pub type AttemptLimiterStep<Inner> = LimiterStep<true, Inner>;

/// A policy has this step twice: around the call, and around each attempt. `counts` says which of
/// the two takes permits. The one around each attempt reads the server's rate limit headers.
#[derive(Default)]
pub struct LimiterStep<const PER_ATTEMPT: bool, Inner> {
    inner: Inner,
    is_admitted: bool,
    /// `None` if the call was admitted at once, with no store, headers, estimated cost or server
    /// to follow.
    admission: Option<Box<Admission>>,
}

impl<Set: Has<RateLimiter>, Inner: Step<Set>, const PER_ATTEMPT: bool> Step<Set>
    for LimiterStep<PER_ATTEMPT, Inner>
{
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { is_admitted, admission, inner } = self;
        if let Some(limiter) = call.strategy()
            && let role = limiter.roles[usize::from(PER_ATTEMPT)]
            && (role.takes_permit || role.follows_server)
            && !*is_admitted
        {
            // `try_admit` fills `admission` if it cannot admit the call at once.
            let must_wait = admission.is_some() || !limiter.try_admit(role, admission, call);
            if must_wait && let Err(refusal) = ready!(limiter.poll_admit(admission, call, cx)) {
                return Poll::Ready(call.refuse(refusal));
            }
            *is_admitted = true;
        }
        let mut outcome = ready!(inner.poll(call, cx));
        *is_admitted = false;
        if admission.is_some()
            && let (Some(limiter), Some(admission)) = (call.strategy(), admission.take())
        {
            limiter.finish(*admission, &mut outcome, call);
        }
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        self.is_admitted = false;
        let why = match (call.strategy(), self.admission.take()) {
            (Some(limiter), Some(admission)) => limiter.abandon(*admission, why, call),
            _ => why,
        };
        self.inner.cancel(call, why)
    }
}
