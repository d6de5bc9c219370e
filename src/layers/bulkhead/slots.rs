//! A semaphore whose limit can change, with a queue of bounded length.

use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use smallvec::SmallVec;

use super::BulkheadOptions;
use super::adaptive::{Adaptive, Decision, Load};
use super::queue::{Position, Queue, WaitState};
use crate::options::Priority;
use crate::util::sync::{AtomicU32, AtomicU64, Mutex, MutexGuard};
use crate::util::time::Moment;

/// This bit is set while calls wait, so that nobody jumps the queue and a call that leaves serves
/// it.
const QUEUED: u64 = 1 << 63;

/// The state's low half counts the calls that hold a slot.
const CALL: u64 = 1;
/// Its high half counts those of them whose response is streaming.
const STREAM: u64 = 1 << 32;

#[derive(Default)]
struct Locked {
    queue: Queue,
    /// How many calls may wait, by the options of the last call that joined.
    max_queued: u32,
    adaptive: Option<Box<Adaptive>>,
    decision: Decision,
}

#[derive(Default)]
pub struct Slots {
    /// The number of calls that hold a slot, how many of them stream, and [`QUEUED`].
    state: AtomicU64,
    /// Copies of the adaptive limit's [`Decision`], to read without the lock. A cap of 0 means
    /// none.
    cap: AtomicU32,
    check_at: std::sync::atomic::AtomicU64,
    locked: Mutex<Locked>,
}

/// Counts the calls that still wait for the dependency's answer. An adaptive limit counts only
/// these, since a few open streams would otherwise lock all others out.
fn working(state: u64) -> u32 {
    (state as u32).saturating_sub(((state & !QUEUED) / STREAM) as u32)
}

impl Slots {
    pub fn limit(&self, max: &AtomicU32) -> u32 {
        self.cap().unwrap_or(u32::MAX).min(max.load(SeqCst))
    }

    pub fn cap(&self) -> Option<u32> {
        Some(self.cap.load(SeqCst)).filter(|cap| *cap > 0)
    }

    pub fn running(&self) -> u32 {
        self.state.load(SeqCst) as u32
    }

    pub fn queued(&self) -> usize {
        self.locked.lock().queue.len()
    }

    pub fn is_idle(&self) -> bool {
        self.state.load(SeqCst) == 0
    }

    fn has_slot(&self, state: u64, max: &AtomicU32, is_critical: bool) -> bool {
        (state as u32) < max.load(SeqCst)
            && (self.cap().is_none_or(|cap| working(state) < cap) || is_critical)
    }

    /// Takes a slot whatever the cap says and whoever waits.
    pub fn try_pass(&self, max: &AtomicU32) -> bool {
        // While calls wait, the count may rise only under the lock.
        let _locked = self.locked.lock();
        let enter = |state| self.has_slot(state, max, true).then(|| state + CALL);
        self.state.fetch_update(SeqCst, SeqCst, enter).is_ok()
    }

    pub fn try_enter(&self, max: &AtomicU32) -> bool {
        let enter =
            |state| (state & QUEUED == 0 && self.has_slot(state, max, false)).then(|| state + CALL);
        self.state.fetch_update(SeqCst, SeqCst, enter).is_ok()
    }

    /// Says that a call has its answer, and keeps its slot only for the response's body.
    pub fn begin_stream(&self, max: &AtomicU32) {
        if self.state.fetch_add(STREAM, SeqCst) & QUEUED != 0 {
            self.grant(max);
        }
    }

    pub fn leave(&self, max: &AtomicU32, was_stream: bool) {
        if self.state.fetch_sub(CALL + STREAM * u64::from(was_stream), SeqCst) & QUEUED != 0 {
            self.grant(max);
        }
    }

    /// Joins the queue. If that is then too long, this call or another is refused.
    pub fn enqueue(
        &self,
        max: &AtomicU32,
        options: &BulkheadOptions,
        (priority, now): (Priority, Moment),
        waker: &Waker,
    ) -> Position {
        let mut locked = self.locked.lock();
        // A call that left just before the flag was set did not look at the queue, so we do.
        self.state.fetch_or(QUEUED, SeqCst);
        locked.max_queued = options.max_queued_actions;
        let position = locked.queue.join(priority, options.queue_order, now, waker);
        self.serve(locked, max, 1);
        position
    }

    /// Returns the state of a waiting call, and when an adaptive limit is to be reviewed.
    pub fn wait_state(&self, position: Position, waker: &Waker) -> (WaitState, Option<Moment>) {
        let mut locked = self.locked.lock();
        (locked.queue.wait_state(position, waker), locked.decision.review_at)
    }

    /// Returns when an adaptive limit refuses a call that has just joined the queue, if it does.
    pub fn refuses_at(&self, now: Moment, deadline: Moment) -> Moment {
        let locked = self.locked.lock();
        let (Some(adaptive), Some(_)) = (&locked.adaptive, locked.decision.cap) else {
            return Moment::NEVER;
        };
        match locked.decision.max_wait {
            Some(wait) if locked.queue.len() > locked.max_queued as usize => now + wait,
            // It could no longer be answered in time.
            _ if deadline < Moment::NEVER => deadline - adaptive.latency(),
            _ => Moment::NEVER,
        }
    }

    /// Gives up a place in the queue, or the slot that it has just been given.
    pub fn withdraw(&self, position: Position, max: &AtomicU32) {
        let mut locked = self.locked.lock();
        if locked.queue.leave(position) == WaitState::Granted {
            self.state.fetch_sub(CALL, SeqCst);
        }
        self.serve(locked, max, 0);
    }

    /// Hands free slots to those who wait.
    #[cold]
    pub fn grant(&self, max: &AtomicU32) {
        self.serve(self.locked.lock(), max, 0);
    }

    /// Hands out free slots, and then refuses up to `refusals` of the calls that have no room.
    /// The bound keeps a reload that shortens the queue from refusing those who are in it.
    fn serve(&self, mut locked: MutexGuard<'_, Locked>, max: &AtomicU32, refusals: usize) {
        let Locked { queue, max_queued, .. } = &mut *locked;
        let mut woken = SmallVec::<[Waker; 2]>::new();
        // While the flag is set, the count rises only here.
        let fits = |next: Position| self.has_slot(self.state.load(SeqCst), max, next.is_critical());
        while let Some(waker) = queue.grant_next(fits) {
            self.state.fetch_add(CALL, SeqCst);
            woken.push(waker);
        }
        // A call that is held back takes the room of the slot that it would have had.
        let held = max.load(SeqCst).saturating_sub(self.running())
            * u32::from(queue.in_order_before.is_some());
        let excess = queue.len().saturating_sub(max_queued.saturating_add(held) as usize);
        woken.extend((0..excess.min(refusals)).filter_map(|_| queue.refuse_last()));
        if queue.len() == 0 {
            self.state.fetch_and(!QUEUED, SeqCst);
        }
        drop(locked);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Returns whether a call that arrives now must be reported to the adaptive limit.
    pub fn is_check_due(&self, now: Moment) -> bool {
        now.bits() >= self.check_at.load(SeqCst)
    }

    /// Runs `record` on the adaptive limit and applies its decision. Also returns the new limit, if
    /// that has changed.
    pub fn adapt<R>(
        &self,
        max: &AtomicU32,
        now: Moment,
        record: impl FnOnce(&mut Adaptive, Load) -> R,
    ) -> (R, Option<u32>) {
        let mut locked = self.locked.lock();
        let load =
            Load { working: working(self.state.load(SeqCst)), held: locked.queue.len() as u32 };
        let adaptive = locked.adaptive.get_or_insert_default();
        let (answer, decision) = (record(adaptive, load), adaptive.decision());
        let order =
            (decision.cap.map(|_| adaptive.in_order_before(now)), adaptive.overdue_before(now));
        (locked.queue.in_order_before, locked.queue.overdue_before) = order;
        (answer, if decision == locked.decision { None } else { self.apply(decision, locked, max) })
    }

    pub fn stop_adapting(&self, max: &AtomicU32) {
        let mut locked = self.locked.lock();
        (locked.adaptive, locked.queue.in_order_before) = (None, None);
        locked.queue.overdue_before = Moment::default();
        self.apply(Decision::default(), locked, max);
    }

    #[cold]
    fn apply(
        &self,
        decision: Decision,
        mut locked: MutexGuard<'_, Locked>,
        max: &AtomicU32,
    ) -> Option<u32> {
        let before = std::mem::replace(&mut locked.decision, decision);
        self.cap.store(decision.cap.unwrap_or(0), SeqCst);
        self.check_at.store(decision.check_at.bits(), SeqCst);
        self.serve(locked, max, 0);
        (before.cap != decision.cap).then(|| self.limit(max))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::Wake;

    use super::*;
    use crate::util::sync::{explore, spawn};

    #[derive(Default)]
    struct Rig {
        slots: Slots,
        limit: AtomicU32,
        wakes: std::sync::atomic::AtomicU32,
    }

    impl Wake for Rig {
        fn wake(self: Arc<Self>) {
            self.wakes.fetch_add(1, SeqCst);
        }
    }

    /// One slot, which is taken.
    fn full() -> (Arc<Rig>, Waker) {
        let rig = Arc::new(Rig { limit: AtomicU32::new(1), ..Rig::default() });
        assert!(rig.slots.try_enter(&rig.limit));
        (rig.clone(), rig.into())
    }

    fn leave(rig: &Rig) {
        rig.slots.leave(&rig.limit, false);
    }

    fn enqueue(rig: &Rig, max_queued: u32, waker: &Waker) -> Position {
        let options = BulkheadOptions::default().max_queued_actions(max_queued);
        rig.slots.enqueue(&rig.limit, &options, (Priority::Normal, Moment::default()), waker)
    }

    fn wait_state(rig: &Rig, position: Position) -> WaitState {
        rig.slots.wait_state(position, Waker::noop()).0
    }

    fn is_granted(rig: &Rig, position: Position) -> bool {
        wait_state(rig, position) == WaitState::Granted
    }

    #[test]
    fn a_call_that_queues_as_a_slot_comes_free_is_woken() {
        fn race(free_a_slot: fn(&Rig)) {
            let (rig, waker) = full();
            let other = spawn(&rig, free_a_slot);
            let position = enqueue(&rig, 1, &waker);
            other.join().unwrap();
            assert!(is_granted(&rig, position) && rig.wakes.load(SeqCst) == 1);
        }
        explore(|| race(leave));
        explore(|| {
            race(|rig| {
                rig.limit.store(2, SeqCst);
                rig.slots.grant(&rig.limit);
            });
        });
    }

    #[test]
    fn a_waiter_who_leaves_as_it_is_served_takes_no_slot_along() {
        explore(|| {
            let (rig, waker) = full();
            let position = enqueue(&rig, 1, &waker);
            let holder = spawn(&rig, leave);
            rig.slots.withdraw(position, &rig.limit);
            holder.join().unwrap();
            assert!(rig.slots.is_idle());
        });
    }

    #[test]
    fn a_newcomer_never_takes_the_slot_of_one_who_waits() {
        explore(|| {
            let (rig, waker) = full();
            let position = enqueue(&rig, 1, &waker);
            let holder = spawn(&rig, leave);
            assert!(!rig.slots.try_enter(&rig.limit));
            holder.join().unwrap();
            assert!(is_granted(&rig, position) && rig.slots.running() == 1);
        });
    }

    #[test]
    fn the_queue_has_its_length_and_its_order() {
        use WaitState::{Granted, Refused, Waiting};
        explore(|| {
            let (rig, waker) = full();
            let slots = &rig.slots;
            assert_eq!(wait_state(&rig, enqueue(&rig, 0, &waker)), Refused);
            let positions = [(); 3].map(|()| enqueue(&rig, 2, &waker));
            assert_eq!(
                positions.map(|position| wait_state(&rig, position)),
                [Waiting, Waiting, Refused]
            );
            assert_eq!((slots.running(), slots.queued()), (1, 2));
            leave(&rig);
            assert_eq!(
                positions.map(|position| wait_state(&rig, position)),
                [Granted, Waiting, Refused]
            );
            (0..2).for_each(|_| leave(&rig));
            assert!(slots.is_idle());
            assert!(is_granted(&rig, enqueue(&rig, 0, &waker)), "a free slot needs no room");
        });
    }

    #[test]
    fn a_call_that_queues_as_another_begins_to_stream_gets_its_place_under_the_cap() {
        explore(|| {
            let (rig, waker) = full();
            rig.limit.store(2, SeqCst);
            rig.slots.cap.store(1, SeqCst);
            let holder = spawn(&rig, |rig| rig.slots.begin_stream(&rig.limit));
            let position = enqueue(&rig, 1, &waker);
            holder.join().unwrap();
            assert!(is_granted(&rig, position) && rig.slots.running() == 2);
        });
    }
}
