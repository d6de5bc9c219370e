//! Attempts that may outlive their call.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::thread;

use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Deadline, Hold, Nesting, Threads};
use crate::errors::sealed::Sealed;
use crate::util::time::Moment;

/// Lets an attempt keep running after its caller has timed out. Use it inside the attempt's
/// nesting scope, which it carries along.
pub struct Background {
    pub(super) deadline: Deadline,
    pub(super) hold: Option<Hold>,
    pub(super) hedged: bool,
    pub(super) threads: Arc<Threads>,
}

/// The caller's end of an attempt in the background. Dropping it lets the attempt finish.
pub struct BackgroundAttempt {
    result: Option<oneshot::Receiver<thread::Result<Sealed>>>,
    stop: oneshot::Sender<()>,
    has_begun: Arc<AtomicBool>,
}

impl Background {
    pub fn spawn<R: Send + 'static>(
        self,
        work: impl Future<Output = R> + Send + 'static,
    ) -> Box<BackgroundAttempt> {
        self.spawn_boxed(Box::pin(async { Sealed::new(work.await) }))
    }

    fn spawn_boxed(
        self,
        work: Pin<Box<dyn Future<Output = Sealed> + Send>>,
    ) -> Box<BackgroundAttempt> {
        let Self { deadline, hold, threads, .. } = self;
        let ((answer, result), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let has_begun = Arc::new(AtomicBool::new(false));
        let (work, begins) = (Nesting::current().scope(work), has_begun.clone());
        let attempt = async move {
            if Moment::now() >= deadline.at() {
                return;
            }
            begins.store(true, Relaxed);
            let result = run_unless_stopped(work, stopped).await;
            // A caller who has the result also finds the slot free.
            drop(hold);
            if let Some(result) = result {
                let _ = answer.send(result);
            }
        };
        threads.spawn(attempt.in_current_span());
        Box::new(BackgroundAttempt { result: Some(result), stop, has_begun })
    }

    /// Gives blocking `work` a thread of its own. `None` if its caller has nothing to do but wait
    /// for it, or if there is no thread to be had.
    pub fn spawn_thread<R: Send + 'static>(
        self,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> Option<Box<BackgroundAttempt>> {
        let Self { deadline, hold, hedged, .. } = self;
        if deadline.is_none() && !hedged {
            return None;
        }
        let (answer, result) = oneshot::channel();
        let (nesting, span) = (Nesting::current(), tracing::Span::current());
        let attempt = move || {
            let work = || span.in_scope(|| Sealed::new(nesting.sync_scope(work)));
            let result = catch_unwind(AssertUnwindSafe(work));
            drop(hold);
            let _ = answer.send(result);
        };
        thread::Builder::new().name("tower-policy".into()).spawn(attempt).ok()?;
        let (stop, has_begun) = (oneshot::channel().0, Arc::new(AtomicBool::new(true)));
        Some(Box::new(BackgroundAttempt { result: Some(result), stop, has_begun }))
    }
}

async fn run_unless_stopped<R>(
    work: impl Future<Output = R>,
    stopped: oneshot::Receiver<()>,
) -> Option<thread::Result<R>> {
    let (mut work, mut stopped) = (pin!(work), Some(stopped));
    poll_fn(|cx| {
        match stopped.as_mut().map(|stopped| Pin::new(stopped).poll(cx)) {
            Some(Poll::Ready(Ok(()))) => return Poll::Ready(None),
            // The caller has gone without a word, and so lets the work finish.
            Some(Poll::Ready(Err(_))) => stopped = None,
            Some(Poll::Pending) | None => {}
        }
        match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))) {
            Ok(polled) => polled.map(|result| Some(Ok(result))),
            Err(panic) => Poll::Ready(Some(Err(panic))),
        }
    })
    .await
}

impl BackgroundAttempt {
    /// An attempt that came too late to start, or lost its runtime, never answers: the timeout
    /// does.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Sealed> {
        let Some(result) = &mut self.result else { return Poll::Pending };
        let answer = ready!(Pin::new(result).poll(cx));
        self.result = None;
        let Ok(answer) = answer else { return Poll::Pending };
        Poll::Ready(answer.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// False while the attempt waits for a thread.
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stop.is_closed()
    }

    /// Has the attempt dropped. It learns why from its nesting scope, so revoke that first.
    pub(super) fn stop(self) {
        let _ = self.stop.send(());
    }
}
