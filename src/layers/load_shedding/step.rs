use std::task::{Context, Poll};
use std::time::Duration;

use super::{LoadShedding, gauge};
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::{Outcome, Refusal};

/// This is the shortest wait that `Retry-After` can express.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LoadSheddingStep<Inner> {
    inner: Inner,
}

impl<Set: Has<LoadShedding>, Inner: Step<Set>> Step<Set> for LoadSheddingStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(LoadShedding { options }) = call.strategy()
            && !std::mem::replace(&mut call.own::<LoadShedding>().is_admitted, true)
            && gauge::should_shed(options.max_lag, call.priority(), call.now())
        {
            return Poll::Ready(call.refuse(Refusal::Overloaded { retry_after: RETRY_AFTER }));
        }
        self.inner.poll(call, cx)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        self.inner.cancel(call, why)
    }
}
