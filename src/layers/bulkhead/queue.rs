//! The calls that wait for a slot: who is next, and who must go when there are too many.

use std::collections::{BTreeMap, BTreeSet};
use std::task::Waker;
use std::time::Duration;

use super::QueueOrder;
use crate::options::Priority;
use crate::util::time::Moment;

/// A queue that has not been empty for this long is a standing queue, and not a burst.
const STANDING: Duration = Duration::from_millis(100);

/// A call's position in the queue. Positions sort by priority, and then by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    rank: usize,
    number: u64,
}

impl Position {
    pub fn is_critical(self) -> bool {
        self.rank == Priority::Critical.rank()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitState {
    Waiting,
    Granted,
    Refused,
}

/// A call that is in neither `waiting` nor `refused` has been given a slot.
#[derive(Default)]
pub struct Queue {
    /// Each has the moment at which it joined.
    waiting: BTreeMap<Position, (Waker, Moment)>,
    /// The calls that were pushed out and have not left yet.
    refused: BTreeSet<Position>,
    issued: u64,
    last_empty: Moment,
    is_standing: bool,
    /// While an adaptive limit has a cap, calls that joined before this go in order, and of the
    /// others the newest goes first.
    pub in_order_before: Option<Moment>,
    /// Calls that joined before this go first, whatever their priority.
    pub overdue_before: Moment,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn join(
        &mut self,
        priority: Priority,
        order: QueueOrder,
        now: Moment,
        waker: &Waker,
    ) -> Position {
        if self.waiting.is_empty() {
            self.last_empty = now;
        }
        self.is_standing = order == QueueOrder::Adaptive && self.last_empty + STANDING <= now;
        self.issued += 1;
        let position = Position { rank: priority.rank(), number: self.issued };
        self.waiting.insert(position, (waker.clone(), now));
        position
    }

    pub fn wait_state(&mut self, position: Position, waker: &Waker) -> WaitState {
        match self.waiting.get_mut(&position) {
            Some((kept, _)) => {
                kept.clone_from(waker);
                WaitState::Waiting
            }
            None if self.refused.contains(&position) => WaitState::Refused,
            None => WaitState::Granted,
        }
    }

    /// Forgets a call, and returns the state that it was in.
    pub fn leave(&mut self, position: Position) -> WaitState {
        match self.waiting.remove(&position) {
            Some(_) => WaitState::Waiting,
            None if self.refused.remove(&position) => WaitState::Refused,
            None => WaitState::Granted,
        }
    }

    /// Grants the next call a slot, if `fits` finds one for it.
    pub fn grant_next(&mut self, fits: impl Fn(Position) -> bool) -> Option<Waker> {
        let rank = self.waiting.first_key_value()?.0.rank;
        let in_turn = || self.end_of(rank, self.is_newest_first(rank));
        let next =
            self.overdue().filter(|it| fits(*it)).or_else(|| in_turn().filter(|it| fits(*it)))?;
        self.waiting.remove(&next).map(|(waker, _)| waker)
    }

    /// Refuses the call that would be served last.
    pub fn refuse_last(&mut self) -> Option<Waker> {
        let rank = self.waiting.last_key_value()?.0.rank;
        let last = self.end_of(rank, !self.is_newest_first(rank))?;
        self.refused.insert(last);
        self.waiting.remove(&last).map(|(waker, _)| waker)
    }

    /// Returns the oldest call of all, if it is overdue.
    fn overdue(&self) -> Option<Position> {
        let first_after = |(of, _): &(&Position, _)| {
            self.waiting.range(Position { rank: of.rank + 1, number: 0 }..).next()
        };
        let firsts = std::iter::successors(self.waiting.first_key_value(), first_after);
        let (oldest, (_, joined)) = firsts.min_by_key(|(position, _)| position.number)?;
        (*joined < self.overdue_before).then_some(*oldest)
    }

    fn is_newest_first(&self, rank: usize) -> bool {
        let joined = self.end_of(rank, false).and_then(|oldest| self.waiting.get(&oldest));
        let is_young = |(before, (_, joined)): (Moment, &(Waker, Moment))| *joined >= before;
        self.is_standing || self.in_order_before.zip(joined).is_some_and(is_young)
    }

    fn end_of(&self, rank: usize, newest: bool) -> Option<Position> {
        let all = Position { rank, number: 0 }..=Position { rank, number: u64::MAX };
        let mut positions = self.waiting.range(all).map(|(position, _)| *position);
        if newest { positions.next_back() } else { positions.next() }
    }
}
