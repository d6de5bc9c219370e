use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::{LoadShedding, gauge};
use crate::engine::{Cancel, Has, Invoker, OutcomeOf, Step, StepContext};
use crate::errors::outcome::Refusal;

/// This is the shortest wait that `Retry-After` can express.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pin_project! {
    #[derive(Default)]
    pub struct LoadSheddingStep<Inner> {
        #[pin]
        inner: Inner,
    }
}

impl<Set: Has<LoadShedding>, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv>
    for LoadSheddingStep<Inner>
{
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        // Nothing outside this step runs it twice, so the call's history can hold its one flag.
        if let Some(LoadShedding { options }) = call.strategy()
            && !std::mem::replace(&mut call.history.was_let_in, true)
            && gauge::should_shed(options.max_lag, call.priority(), call.now())
        {
            return Poll::Ready(call.refuse(Refusal::Overloaded { retry_after: RETRY_AFTER }));
        }
        self.project().inner.poll(call, cx)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        self.project().inner.cancel(call, why)
    }
}
