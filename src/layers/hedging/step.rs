use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::Hedging;
use super::race::Race;
use crate::engine::{Attempts, Cancel, Has, Invoker, OutcomeOf, Step, StepContext};
use crate::errors::outcome::Outcome;
use crate::util::time::Moment;

pin_project! {
    pub struct HedgingStep<Inv: Invoker, Inner> {
        // The steps of the first lane. A hedge gets a copy of its own.
        #[pin]
        first: Inner,
        state: State<Inv, Inner>,
    }
}

enum State<Inv: Invoker, Inner> {
    Idle,
    /// The first lane runs alone, as it does to the end in nearly all calls.
    Alone {
        hedge_at: Moment,
    },
    /// The first lane was slow or has failed.
    Racing(Box<Race<Inv, Inner>>),
}

impl<Inv: Invoker, Inner: Default> Default for HedgingStep<Inv, Inner> {
    #[inline]
    fn default() -> Self {
        Self { first: Inner::default(), state: State::Idle }
    }
}

impl<Set: Has<Hedging>, Inv: Invoker, Inner: Step<Set, Inv>> Step<Set, Inv>
    for HedgingStep<Inv, Inner>
{
    fn poll(
        self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let mut this = self.project();
        let hedging = hedging(call);
        call.lane.is_hedged = hedging.is_some();
        if !matches!(this.state, State::Racing(_)) {
            if let (Some(hedging), State::Idle) = (hedging, &this.state) {
                let hedge_at = hedging.next_hedge(1, call).unwrap_or(Moment::NEVER);
                *this.state = State::Alone { hedge_at };
            }
            let polled = this.first.as_mut().poll(call, cx);
            let Some(hedging) = hedging else { return polled };
            if let Some(outcome) = ready!(this.state.poll_alone(polled, hedging, call)) {
                return Poll::Ready(outcome);
            }
        }
        let (Some(hedging), State::Racing(race)) = (hedging, &mut *this.state) else {
            unreachable!("a lane that is not left alone begins a race")
        };
        let outcome = ready!(race.poll(this.first, hedging, call, cx));
        *this.state = State::Idle;
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let this = self.project();
        // With one lane, its result is the call's, and the breaker need not hold it back.
        call.lane.is_hedged = matches!(this.state, State::Racing(_));
        let why = match this.state {
            State::Racing(race) => race.cancel(this.first, call, why),
            State::Idle | State::Alone { .. } => this.first.cancel(call, why),
        };
        *this.state = State::Idle;
        why
    }
}

#[inline(always)]
fn hedging<'a, Set: Has<Hedging>, Inv: Invoker>(
    call: &StepContext<'a, Set, Inv>,
) -> Option<&'a Hedging> {
    let hedging = call.strategy()?;
    (call.allowed_attempts() == Attempts::SideBySide).then_some(hedging)
}

impl<Inv: Invoker, Inner> State<Inv, Inner> {
    /// Deals with a poll of the first lane. Gives the call's outcome, or `None` once a race is on.
    #[inline]
    fn poll_alone<Set>(
        &mut self,
        polled: Poll<OutcomeOf<Inv>>,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> Poll<Option<OutcomeOf<Inv>>> {
        let ended = match (polled, &mut *self) {
            (Poll::Ready(Outcome::Success), _) => {
                hedging.learn(call);
                *self = Self::Idle;
                return Poll::Ready(Some(Outcome::Success));
            }
            (Poll::Ready(outcome), _) => Some(outcome),
            (Poll::Pending, Self::Alone { hedge_at }) if *hedge_at != Moment::NEVER => {
                if *hedge_at > call.now() {
                    ready!(call.poll_until(*hedge_at));
                }
                None
            }
            (Poll::Pending, _) => return Poll::Pending,
        };
        *self = Self::Idle;
        match Race::begin(ended, hedging, call) {
            Ok(race) => *self = Self::Racing(race),
            Err(outcome) => return Poll::Ready(Some(outcome)),
        }
        Poll::Ready(None)
    }
}

impl Hedging {
    /// When to hedge a lane that starts now, with `opened` lanes so far.
    #[inline]
    pub(super) fn next_hedge<Set, Inv: Invoker>(
        &self,
        opened: u32,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> Option<Moment> {
        let may_hedge = opened < self.options.max_attempts && self.applies(call);
        may_hedge.then(|| call.now() + self.delay(call))
    }
}
