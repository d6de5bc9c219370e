//! Notices that an HTTP client may have followed a redirect.
//!
//! After a 303, reqwest reports a refused connection exactly as if the POST had never left. Its
//! redirects are followed by tower-http, which starts the next request, calls `wake_by_ref` on its
//! own task and returns `Pending`. Sending a single request does not yield like that, so the
//! attempt is polled with a waker that looks for it. Unlike a watch on the request's body, this
//! also works for streams, and when a middleware holds a copy of the body.
//!
//! Any other future that yields in the same way is taken for a redirect, which only costs a retry.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;
use pin_project_lite::pin_project;

/// Says whether any of a call's attempts may have been redirected.
#[derive(Clone, Default)]
pub struct RedirectFlag(Arc<AtomicBool>);

impl RedirectFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

pin_project! {
    /// An attempt, which sets the flag if it has one.
    pub struct WatchRedirects<F> {
        #[pin]
        attempt: F,
        watch: Option<Arc<Watch>>,
    }
}

impl<F> WatchRedirects<F> {
    #[inline]
    pub fn new(attempt: F, flag: Option<RedirectFlag>) -> Self {
        Self { attempt, watch: flag.map(Watch::new) }
    }
}

impl<F: Future> Future for WatchRedirects<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Some(watch) = this.watch else { return this.attempt.poll(cx) };
        let waker = watch.begin_poll(cx.waker());
        let polled = this.attempt.poll(&mut Context::from_waker(&waker));
        watch.end_poll(polled.is_pending());
        polled
    }
}

/// The attempt's waker, which passes each wake on to the task.
struct Watch {
    flag: RedirectFlag,
    state: Mutex<State>,
}

struct State {
    task: Waker,
    /// The thread that is polling the attempt. A wake from any other is not the attempt's own.
    polling_on: Option<ThreadId>,
    woke_itself: bool,
}

impl Watch {
    fn new(flag: RedirectFlag) -> Arc<Self> {
        let state = State { task: Waker::noop().clone(), polling_on: None, woke_itself: false };
        Arc::new(Self { flag, state: Mutex::new(state) })
    }

    fn begin_poll(self: &Arc<Self>, task: &Waker) -> Waker {
        let mut state = self.state.lock();
        state.task.clone_from(task);
        (state.polling_on, state.woke_itself) = (Some(thread::current().id()), false);
        self.clone().into()
    }

    fn end_poll(&self, is_pending: bool) {
        let mut state = self.state.lock();
        state.polling_on = None;
        if is_pending && state.woke_itself {
            self.flag.0.store(true, Ordering::Release);
        }
    }
}

impl Wake for Watch {
    /// A wake by value is no sign of a redirect: hyper's pool does that with a new connection.
    fn wake(self: Arc<Self>) {
        let task = self.state.lock().task.clone();
        task.wake();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.woke_itself |= state.polling_on.is_some_and(|id| id == thread::current().id());
        let task = state.task.clone();
        drop(state);
        // The task may be the attempt of a layer further out, which watches too.
        task.wake_by_ref();
    }
}
