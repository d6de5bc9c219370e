//! Ends the waits of a registry's calls when the process shuts down.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};

use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::{Stack, StepContext};

#[derive(Default)]
pub struct Drain {
    /// Whether the process has said that it will drain. Only `readiness` looks at this.
    is_announced: AtomicBool,
    has_begun: AtomicBool,
    waiting: Arc<Notify>,
}

/// A waiting call's place among those that a drain wakes.
pub type Listener = Pin<Box<OwnedNotified>>;

impl Drain {
    pub fn announce(&self) {
        self.is_announced.store(true, SeqCst);
    }

    pub fn is_announced(&self) -> bool {
        self.is_announced.load(SeqCst)
    }

    pub fn begin(&self) {
        self.announce();
        self.has_begun.store(true, SeqCst);
        self.waiting.notify_waiters();
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(SeqCst)
    }

    /// Runs `work` to its end, unless a drain comes first.
    pub async fn interrupt<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut listener, mut work) = (pin!(self.waiting.notified()), pin!(work));
        poll_fn(|cx| {
            if listener.as_mut().poll(cx).is_ready() || self.has_begun() {
                return Poll::Ready(None);
            }
            work.as_mut().poll(cx).map(Some)
        })
        .await
    }
}

impl<Set: Stack> StepContext<'_, Set> {
    pub fn is_draining(&self) -> bool {
        self.rules().resources.drain.has_begun()
    }

    /// Whether a step may go on waiting. If so, a drain wakes the call.
    #[cold]
    pub fn may_wait(&mut self, cx: &Context<'_>) -> bool {
        let drain = &self.rules().resources.drain;
        let listen = || Box::pin(drain.waiting.clone().notified_owned());
        // It listens before it looks, so that a drain in between is not missed.
        let listener = self.history.drain.get_or_insert_with(listen);
        _ = listener.as_mut().poll(&mut Context::from_waker(cx.waker()));
        !drain.has_begun()
    }
}
