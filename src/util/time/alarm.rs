//! Waking a task at a moment, with timers that are used again.
//!
//! Registering and dropping a tokio timer costs more than the rest of a call, and takes a lock
//! that all workers share. So a timer that has not fired stays registered, and its thread lends
//! it to the next call. That call's deadline is nearly always later: the timer then fires too
//! early, at most once per timeout, and is only then moved.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tokio::runtime::{self, Handle};
use tokio::task::{self, coop::unconstrained};
use tokio::time::{Instant, Sleep, sleep_until};

use super::Moment;

/// How many idle timers a thread keeps. Each holds on to the shell of its last task.
const MOST_IDLE: usize = 256;

thread_local! {
    #[allow(clippy::vec_box, reason = "timers move in and out as one word")]
    static IDLE: RefCell<Vec<Box<Timer>>> = const { RefCell::new(Vec::new()) };
}

/// Wakes a task at a moment. It costs nothing until it is first polled.
#[derive(Default)]
pub struct Alarm(Option<Box<Timer>>);

impl Alarm {
    #[inline]
    pub fn poll_until(&mut self, at: Moment, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.0.get_or_insert_with(|| Timer::take(at));
        if timer.at <= at && timer.waker.will_wake(cx.waker()) && !timer.sleep.is_elapsed() {
            return Poll::Pending;
        }
        timer.poll(at, cx)
    }

    #[inline]
    pub fn clear(&mut self) {
        if let Some(timer) = self.0.take() {
            timer.put_back();
        }
    }
}

struct Timer {
    sleep: Pin<Box<Sleep>>,
    /// When it fires and whom it wakes, once it has been polled.
    at: Moment,
    waker: Waker,
    runtime: runtime::Id,
    /// The last task that used it. A task stays on its runtime, and is cheaper to recognise.
    task: Option<task::Id>,
    reusable: bool,
}

impl Timer {
    #[inline]
    fn take(at: Moment) -> Box<Self> {
        let task = task::try_id();
        match IDLE.try_with(|idle| idle.borrow_mut().pop()).ok().flatten() {
            Some(timer) if task.is_some() && timer.task == task => timer,
            idle => Self::for_another_task(idle, task, at),
        }
    }

    fn for_another_task(idle: Option<Box<Self>>, task: Option<task::Id>, at: Moment) -> Box<Self> {
        let runtime = Handle::current().id();
        if let Some(mut timer) = idle {
            if timer.runtime == runtime {
                timer.task = task;
                return timer;
            }
            // The thread has gone over to another runtime, and these keep the old one's memory.
            drop(IDLE.try_with(RefCell::take));
        }
        let (sleep, waker) = (Box::pin(sleep_until(at.instant())), Waker::noop().clone());
        Box::new(Self { sleep, at: Moment::NEVER, waker, runtime, task, reusable: false })
    }

    fn poll(&mut self, at: Moment, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.clone_from(cx.waker());
        loop {
            if self.at > at || (self.at < at && self.sleep.is_elapsed()) {
                self.sleep.as_mut().reset(at.instant());
                (self.at, self.reusable) = (at, clock_is_real());
            }
            // A call that uses up tokio's budget on every poll must still meet its deadline.
            let polled = pin!(unconstrained(&mut self.sleep)).poll(cx);
            if polled.is_pending() || self.at == at {
                return polled;
            }
        }
    }

    #[inline]
    fn put_back(self: Box<Self>) {
        let mut timer = self.reusable.then_some(self);
        // One that is not kept is dropped after the borrow, since dropping a waker runs any code.
        let _ = IDLE.try_with(|idle| {
            let mut idle = idle.borrow_mut();
            if let Some(timer) = timer.take_if(|_| idle.len() < MOST_IDLE) {
                idle.push(timer);
            }
        });
    }
}

/// A paused clock jumps to the next timer whenever the runtime is idle, so none may be left over.
#[allow(clippy::disallowed_methods, reason = "it compares the two clocks")]
fn clock_is_real() -> bool {
    let (before, tokios) = (std::time::Instant::now(), Instant::now().into_std());
    (before..=std::time::Instant::now()).contains(&tokios)
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use tokio::runtime::{Builder, Runtime};

    use super::*;

    const SOON: Duration = Duration::from_millis(20);
    const NEVER: Duration = Duration::from_secs(3_600);

    /// Arms a timer and gives it back before it fires.
    async fn leave_timer(after: Duration) {
        let mut alarm = Alarm::default();
        let _ = poll_fn(|cx| Poll::Ready(alarm.poll_until(Moment::now() + after, cx))).await;
        alarm.clear();
    }

    async fn wait(span: Duration) {
        let (mut alarm, at) = (Alarm::default(), Moment::now() + span);
        poll_fn(|cx| alarm.poll_until(at, cx)).await;
        assert!(Moment::now() >= at, "it fired early");
        alarm.clear();
    }

    fn runtime() -> Runtime {
        Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap()
    }

    #[tokio::test]
    async fn a_used_timer_fires_for_its_new_task_at_its_new_time() {
        for left_at in [Duration::ZERO, SOON / 2, NEVER] {
            tokio::spawn(leave_timer(left_at)).await.unwrap();
            let same_task = async move {
                wait(SOON).await;
                leave_timer(left_at).await;
                wait(SOON).await;
            };
            tokio::spawn(same_task).await.unwrap();
            assert_eq!(IDLE.with_borrow(Vec::len), 1);
        }
    }

    #[test]
    fn a_timer_is_not_lent_to_another_runtime() {
        let stalled = Builder::new_current_thread().enable_time().build().unwrap();
        stalled.block_on(leave_timer(SOON / 2));
        // Each of these is shut down before the next one asks for a timer on this thread.
        runtime().block_on(wait(SOON));
        runtime().block_on(leave_timer(SOON / 2));
        runtime().block_on(wait(SOON));
    }

    #[tokio::test(start_paused = true)]
    async fn no_timer_is_left_for_a_paused_clock_to_jump_to() {
        let start = Moment::now();
        leave_timer(NEVER).await;
        let (sender, receiver) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            std::thread::sleep(SOON);
            sender.send(())
        });
        receiver.await.unwrap();
        assert_eq!(Moment::now(), start);
    }
}
