use std::task::{Context, Poll, ready};

use super::Hedging;
use super::race::Race;
use crate::engine::{Attempts, Cancel, Has, Stack, Step, StepContext};
use crate::errors::outcome::Outcome;
use crate::util::time::Moment;

#[derive(Default)]
pub struct HedgingStep<Inner> {
    /// The steps of the first lane. A hedge gets a copy of its own.
    first: Inner,
    state: State<Inner>,
}

#[derive(Default)]
enum State<Inner> {
    #[default]
    Idle,
    /// The first lane runs alone, as it does to the end in nearly all calls.
    Alone { hedge_at: Moment },
    /// The first lane was slow or has failed.
    Racing(Box<Race<Inner>>),
}

impl<Set: Has<Hedging>, Inner: Step<Set>> Step<Set> for HedgingStep<Inner> {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let Self { state, first } = self;
        let hedging = hedging(call);
        call.lane.is_hedged = hedging.is_some();
        if !matches!(state, State::Racing(_)) {
            if let (Some(hedging), State::Idle) = (hedging, &state) {
                let hedge_at = hedging.next_hedge(1, call).unwrap_or(Moment::NEVER);
                *state = State::Alone { hedge_at };
            }
            let polled = first.poll(call, cx);
            let Some(hedging) = hedging else { return polled };
            if let Some(outcome) = ready!(state.poll_alone(polled, hedging, call)) {
                return Poll::Ready(outcome);
            }
        }
        let (Some(hedging), State::Racing(race)) = (hedging, &mut *state) else {
            unreachable!("a lane that is not left alone begins a race")
        };
        let outcome = ready!(race.poll(first, hedging, call, cx));
        *state = State::Idle;
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { state, first } = self;
        // With one lane, its result is the call's, and the breaker need not hold it back.
        call.lane.is_hedged = matches!(state, State::Racing(_));
        let why = match state {
            State::Racing(race) => race.cancel(first, call, why),
            State::Idle | State::Alone { .. } => first.cancel(call, why),
        };
        *state = State::Idle;
        why
    }
}

#[inline(always)]
fn hedging<'a, Set: Has<Hedging>>(call: &StepContext<'a, Set>) -> Option<&'a Hedging> {
    let hedging = call.strategy()?;
    (call.allowed_attempts() == Attempts::SideBySide).then_some(hedging)
}

impl<Inner> State<Inner> {
    /// Handles a poll of the first lane. Returns the call's outcome, or `None` once a race is on.
    fn poll_alone<Set: Stack>(
        &mut self,
        polled: Poll<Outcome>,
        hedging: &Hedging,
        call: &mut StepContext<'_, Set>,
    ) -> Poll<Option<Outcome>> {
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
    pub(super) fn next_hedge<Set: Stack>(
        &self,
        opened: u32,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Moment> {
        let may_hedge = opened < self.options.max_attempts && self.applies(call);
        may_hedge.then(|| call.now() + self.delay(call))
    }
}
