//! Times how long a body keeps its reader waiting.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;

use crate::engine::Deadline;
use crate::util::time::{Alarm, Moment};

/// Times a reader's waits, and holds a timer only during one.
pub struct StallTimer {
    alarm: Alarm,
    deadline: Deadline,
}

impl StallTimer {
    #[inline]
    pub fn new() -> Self {
        Self { alarm: Alarm::default(), deadline: Deadline::NONE }
    }

    /// Returns the deadline once `limit` has passed since the first poll after a reset.
    pub fn poll(&mut self, limit: Duration, cx: &mut Context<'_>) -> Poll<Deadline> {
        // A body may be read outside the runtime, where there are no timers.
        if Handle::try_current().is_err() {
            return Poll::Pending;
        }
        if self.deadline.is_none() {
            self.deadline = Deadline::after(Moment::now(), limit);
        }
        self.alarm.poll_until(self.deadline.at(), cx).map(|()| self.deadline)
    }

    #[inline]
    pub fn reset(&mut self) {
        self.deadline = Deadline::NONE;
        self.alarm.clear();
    }
}

impl Drop for StallTimer {
    #[inline]
    fn drop(&mut self) {
        self.alarm.clear();
    }
}
