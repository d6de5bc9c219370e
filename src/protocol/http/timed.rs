//! A response body that ends at a deadline, whether or not anybody is reading it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body, SizeHint};
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::replay_buffer::Polled;
use crate::engine::{Expiry, nesting};
use crate::errors::BoxError;
use crate::util::time::Moment;

pub struct Timed {
    state: Arc<Mutex<State>>,
    /// The task that waits for the deadline. Without a runtime, only reading checks the time.
    timer: Option<AbortHandle>,
}

struct State {
    body: UnsyncBoxBody<Bytes, BoxError>,
    /// This is `None` once the body has ended or the time is up.
    expiry: Option<Box<Expiry>>,
    /// The timeout, until the reader has been given it.
    error: Option<BoxError>,
    reader: Option<Waker>,
}

impl Timed {
    pub fn new(body: UnsyncBoxBody<Bytes, BoxError>, expiry: Box<Expiry>) -> Self {
        let at = expiry.deadline.at().instant();
        let state = State { body, expiry: Some(expiry), error: None, reader: None };
        let state = Arc::new(Mutex::new(state));
        let weak = Arc::downgrade(&state);
        let wait = async move {
            tokio::time::sleep_until(at).await;
            if let Some(state) = weak.upgrade() {
                expire(&state);
            }
        };
        Self {
            state,
            timer: Handle::try_current().ok().map(|tokio| tokio.spawn(wait).abort_handle()),
        }
    }
}

/// Drops the inner body, which frees its connection and whatever slots it holds.
fn expire(state: &Mutex<State>) {
    let mut locked = state.lock();
    let Some(expiry) = locked.expiry.take() else { return };
    let (body, reader) = (std::mem::take(&mut locked.body), locked.reader.take());
    locked.error = Some(expiry.error);
    // Hooks run below, and they run outside locks.
    drop(locked);
    (expiry.report)();
    nesting::cancelling(expiry.deadline.reason(Moment::now()), || drop(body));
    if let Some(reader) = reader {
        reader.wake();
    }
}

impl Body for Timed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let at = self.state.lock().expiry.as_ref().map(|expiry| expiry.deadline.at());
        if at.is_some_and(|at| Moment::now() >= at) {
            expire(&self.state);
        }
        let state = &mut *self.state.lock();
        if let Some(error) = state.error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let polled = Pin::new(&mut state.body).poll_frame(cx);
        match &polled {
            Poll::Pending => state.reader = Some(cx.waker().clone()),
            Poll::Ready(Some(Ok(frame))) if frame.is_data() && !state.body.is_end_stream() => {}
            Poll::Ready(_) => state.expiry = None,
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        let state = self.state.lock();
        state.error.is_none() && state.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let state = self.state.lock();
        // A length of zero would let a body that was cut off pass for a whole one.
        if state.error.is_some() { SizeHint::new() } else { state.body.size_hint() }
    }
}

impl Drop for Timed {
    fn drop(&mut self) {
        if let Some(timer) = &self.timer {
            timer.abort();
        }
    }
}
