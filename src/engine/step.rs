use std::task::{Context, Poll};

use super::{Cancel, Stack, StepContext};
use crate::errors::outcome::Outcome;

/// One call's way through one strategy and everything inside it.
///
/// A step is like a future that wraps the next step. It differs in four ways:
///
/// - **It owns nothing of the call.** The request, the plan and the clock are lent to it for each
///   poll, as a [`StepContext`]. So steps are small, and hedges can share one request.
/// - **It knows none of the user's types.** It reaches the request, the running attempt and the
///   response through [`AnyRequest`](super::AnyRequest). So it is compiled once, and needs no pinning.
/// - **It can be used again.** Once it is ready or cancelled it holds nothing, and is the same as
///   `default()`. To retry is to poll the inner step again, and to hedge is to poll a second copy.
/// - **It has no `Drop`.** What it holds, such as a slot, can only be freed with the plan at hand.
///   So whoever leaves a step unfinished must [`cancel`](Self::cancel) it. The call's future does
///   that when it is dropped, also in a panic.
///
/// A step whose strategy is not in the plan only polls the inner one.
///
/// # One poll
///
/// Under `timeout > bulkhead > retry`, with an attempt that fails:
///
/// 1. The timeout sets `call.lane.deadline`, and polls the bulkhead.
/// 2. The bulkhead takes a slot, and polls the retry step, which polls the attempt.
/// 3. The attempt ends, and is classified: `Outcome::Failed`, with a verdict that it is a fault.
/// 4. The retry step sees that its wait ends before the deadline, asks to be woken then, and is
///    `Pending`.
/// 5. The bulkhead keeps its slot, and the timeout asks to be woken at its deadline.
/// 6. The call's future sets its one timer for the earlier of the two.
///
/// When the timer fires, the next poll goes in the same way. If the retry's wait is over, the
/// attempt starts afresh. If the deadline has come, the timeout cancels the bulkhead, which cancels
/// the retry step and frees its slot.
///
/// # Talking to other steps
///
/// Inwards, a step sets [`StepContext::lane`]. That lasts for one poll, so it does so on every poll.
/// Outwards, it returns an outcome, and may [guard the body](StepContext::guard_body) of a
/// response. It may also answer by itself, with [`StepContext::refuse`], and read a response on its
/// way out through [`StepContext::request`].
pub trait Step<Set: Stack>: Default + Send + Unpin + 'static {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome>;

    /// Drops what runs and frees what is held, here and in the inner steps. It may be called on a
    /// step that has not begun.
    ///
    /// `why` goes inwards, less any time that this step kept the call waiting. The answer comes
    /// back outwards: [`Cancel::Neutral`] if the dependency is not to blame after all.
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel;
}
