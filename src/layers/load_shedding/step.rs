use std::task::{Context, Poll};
use std::time::Duration;

use super::LoadShedding;
use super::gauge::{self, Decision};
use crate::engine::{Cancel, Has, Step, StepContext};
use crate::errors::outcome::{Outcome, Refusal};
use crate::util::time::Moment;

/// This is the shortest wait that `Retry-After` can express.
const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LoadSheddingStep<Inner> {
    inner: Inner,
}

impl<Set: Has<LoadShedding>, Inner: Step<Set>> Step<Set> for LoadSheddingStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let mut timed = None;
        if let Some(LoadShedding { options }) = call.strategy() {
            if !std::mem::replace(&mut call.own::<LoadShedding>().is_admitted, true) {
                match gauge::decide(options.max_lag, call.priority(), call.now()) {
                    Decision::Admit => {}
                    Decision::AdmitAndTime => call.own::<LoadShedding>().is_timed = true,
                    Decision::Shed => {
                        let refusal = Refusal::Overloaded { retry_after: RETRY_AFTER };
                        return Poll::Ready(call.refuse(refusal));
                    }
                }
            }
            if call.own::<LoadShedding>().is_timed {
                timed = Some((options.max_lag, Moment::now()));
            }
        }
        let polled = self.inner.poll(call, cx);
        if let Some((max_lag, began)) = timed {
            gauge::record_poll(max_lag, Moment::now().since(began));
        }
        polled
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        self.inner.cancel(call, why)
    }
}
