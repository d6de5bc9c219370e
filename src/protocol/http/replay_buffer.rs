//! A streamed request body, recorded as it is sent and never read ahead.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;

use super::recording::Recording;
use crate::engine::rules::Rules;
use crate::errors::BoxError;
use crate::util::time::Moment;

/// The most bytes that one replayed frame holds.
const CHUNK: usize = 64 * 1024;

pub type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// Says whether the upload's source has failed. It may outlive the buffer.
#[derive(Clone, Default)]
pub struct FailureFlag(Arc<AtomicBool>);

impl FailureFlag {
    pub fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// The policy whose bounds a recording keeps to, or `None` for a request that cannot go again.
#[derive(Clone, Copy)]
pub struct Allowance<'a>(pub Option<&'a Rules>);

pub struct ReplayBuffer {
    state: Mutex<State>,
    pub failed: FailureFlag,
}

struct State {
    source: UnsyncBoxBody<Bytes, BoxError>,
    /// How many bytes the source has given.
    taken: u64,
    /// All of those bytes, or the reason why they are not kept.
    recording: Result<Recording, &'static str>,
    trailers: Option<HeaderMap>,
    ended: bool,
    /// Only the reader of this turn may take from the source.
    turn: u32,
    /// If the reader is waiting for the source, this has the start of the wait and its waker.
    waiting: Option<(Moment, Waker)>,
    waited: Duration,
    /// Whether this turn's reader was dropped while it waited for the source.
    was_dropped_waiting: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("this attempt's request body has gone to a later attempt, or its source has failed")]
struct CutOff;

impl ReplayBuffer {
    pub fn new<S>(source: S, allowance: Allowance<'_>) -> Arc<Self>
    where
        S: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let state = State {
            recording: match allowance.0 {
                Some(rules) => Recording::new(source.size_hint().lower(), rules),
                None => Err("the request body was not kept"),
            },
            ended: source.is_end_stream(),
            source: source.map_err(Into::into).boxed_unsync(),
            taken: 0,
            trailers: None,
            turn: 0,
            waiting: None,
            waited: Duration::ZERO,
            was_dropped_waiting: false,
        };
        Arc::new(Self { state: Mutex::new(state), failed: FailureFlag::default() })
    }

    pub fn reader(self: &Arc<Self>) -> Reader {
        Reader {
            buffer: self.clone(),
            turn: self.state.lock().turn,
            position: 0,
            sent_trailers: false,
        }
    }

    /// Makes sure that the next reader gets the whole body. An earlier one that is still at work
    /// is cut off from the source here and now, or it could run past the cap in the meantime.
    pub fn rewind(&self, overlap: bool) -> Result<(), &'static str> {
        let mut state = self.state.lock();
        if self.failed.is_set() {
            return Err("the request body's source failed");
        }
        if let (1.., Err(why)) = (state.taken, &state.recording) {
            return Err(why);
        }
        if overlap && !state.ended {
            return Err("the request body is not yet whole in memory");
        }
        state.turn = state.turn.wrapping_add(1);
        state.was_dropped_waiting = false;
        let parked = state.stop_waiting();
        drop(state);
        parked.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// How many bytes have been read from the source, and whether that is all.
    #[cfg(feature = "hyper")]
    pub fn progress(&self) -> (u64, bool) {
        let state = self.state.lock();
        (state.taken, state.ended)
    }

    /// Whether the source may still have more than one frame's worth to give.
    pub fn has_much_to_come(&self) -> bool {
        let state = self.state.lock();
        !state.ended && state.source.size_hint().upper().is_none_or(|left| left > CHUNK as u64)
    }

    /// How long attempts have waited for the source, and whether one waits now.
    pub fn waited(&self) -> (Duration, bool) {
        let state = self.state.lock();
        let current = state.waiting.as_ref().map(|(since, _)| Moment::now().since(*since));
        (state.waited + current.unwrap_or_default(), current.is_some())
    }

    /// Whether attempts have waited this long for the source, and the latest was left waiting. A
    /// service that gives up on an upload may drop the body before it says so.
    pub fn has_stalled_for(&self, least: Duration) -> bool {
        let (waited, waits_now) = self.waited();
        waited >= least && (waits_now || self.state.lock().was_dropped_waiting)
    }
}

impl State {
    fn stop_waiting(&mut self) -> Option<Waker> {
        let (since, waker) = self.waiting.take()?;
        self.waited += Moment::now().since(since);
        Some(waker)
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Polled {
        let Poll::Ready(frame) = Pin::new(&mut self.source).poll_frame(cx) else {
            let (_, waker) =
                self.waiting.get_or_insert_with(|| (Moment::now(), cx.waker().clone()));
            waker.clone_from(cx.waker());
            return Poll::Pending;
        };
        self.stop_waiting();
        match &frame {
            Some(Ok(frame)) => self.record(frame),
            Some(Err(_)) => {}
            None => self.ended = true,
        }
        Poll::Ready(frame)
    }

    fn record(&mut self, frame: &Frame<Bytes>) {
        let data = frame.data_ref().map_or(&[][..], |data| data);
        self.taken += data.len() as u64;
        if let Ok(recording) = &mut self.recording
            && let Err(why) = recording.push(data)
        {
            self.recording = Err(why);
        }
        self.trailers = frame.trailers_ref().cloned();
        // hyper does not poll a body again once it says that it has ended.
        self.ended = self.trailers.is_some() || self.source.is_end_stream();
    }
}

/// One attempt's body: what has been recorded, and then the rest of the source.
pub struct Reader {
    buffer: Arc<ReplayBuffer>,
    turn: u32,
    position: u64,
    sent_trailers: bool,
}

impl Body for Reader {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let mut state = this.buffer.state.lock();
        let behind = this.position < state.taken;
        if behind
            && let Ok(recording) = &state.recording
            && let Some(rest) = recording.bytes().get(this.position as usize..)
        {
            let chunk = Bytes::copy_from_slice(&rest[..rest.len().min(CHUNK)]);
            this.position += chunk.len() as u64;
            return Poll::Ready(Some(Ok(Frame::data(chunk))));
        }
        if !behind && state.ended {
            let first = !std::mem::replace(&mut this.sent_trailers, true);
            return Poll::Ready(
                state.trailers.clone().filter(|_| first).map(|t| Ok(Frame::trailers(t))),
            );
        }
        // This must be an error and not an end, or half a body would pass for the whole.
        if behind || this.turn != state.turn || this.buffer.failed.is_set() {
            return Poll::Ready(Some(Err(CutOff.into())));
        }
        // The call has its answer, and a long stream must not go on using the policy's memory.
        if Arc::strong_count(&this.buffer) == 1 {
            state.recording = Err("the call is over");
        }
        let polled = state.poll_source(cx);
        (this.position, this.sent_trailers) = (state.taken, state.trailers.is_some());
        if let Poll::Ready(Some(Err(_))) = polled {
            this.buffer.failed.0.store(true, Ordering::Release);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        let state = self.buffer.state.lock();
        state.ended
            && self.position == state.taken
            && (self.sent_trailers || state.trailers.is_none())
    }

    fn size_hint(&self) -> SizeHint {
        let state = self.buffer.state.lock();
        let (rest, behind) = (state.source.size_hint(), state.taken - self.position);
        // A length would have HTTP/1.1 leave out the trailers.
        let upper = if state.ended { state.trailers.is_none().then_some(0) } else { rest.upper() };
        let mut hint = SizeHint::new();
        hint.set_lower(behind.saturating_add(if state.ended { 0 } else { rest.lower() }));
        if let Some(upper) = upper {
            hint.set_upper(behind.saturating_add(upper));
        }
        hint
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.buffer.state.lock();
        if self.turn == state.turn {
            state.was_dropped_waiting = state.stop_waiting().is_some();
        }
    }
}
