//! Follows a response's body, and tells its guards how it ended.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::replay_buffer::{FailureFlag, Polled, ReplayBuffer};
use super::stall::StallTimer;
use crate::engine::{BodyEnd, Cancel, Guards, classify, nesting};
use crate::errors::verdict::Health;
use crate::errors::{self, BoxError, FaultView, grpc};
use crate::util::time::{Moment, nanos};

/// An upload or a reader that has kept the other end waiting this long may be why it hung up.
pub const STALL: Duration = Duration::from_secs(1);

pub struct BodyObserver {
    pub(super) guards: Guards,
    upload: Option<(FailureFlag, Weak<ReplayBuffer>)>,
    /// Whether a gRPC caller has set a deadline of its own.
    caller_has_deadline: bool,
    /// Whether the reader is waiting for a frame. Otherwise the body is waiting for the reader.
    is_waiting: bool,
    /// When `is_waiting` last changed.
    since: Moment,
    /// For how many nanoseconds the body has waited for the reader before that.
    unread_for: u64,
    /// When the attempt began, moved on by the time that it waited for the upload.
    launched: Moment,
    stall: StallTimer,
}

impl BodyObserver {
    #[inline(always)]
    pub(super) fn new(
        guards: Guards,
        ran: Range<Moment>,
        upload: Option<&Arc<ReplayBuffer>>,
        caller_has_deadline: bool,
    ) -> Self {
        Self {
            guards,
            launched: upload.map_or(ran.start, |buffer| ran.start + buffer.waited().0),
            upload: upload.map(|buffer| (buffer.failed.clone(), Arc::downgrade(buffer))),
            caller_has_deadline,
            is_waiting: false,
            since: ran.end,
            unread_for: 0,
            stall: StallTimer::new(),
        }
    }

    /// Observes one poll of the body. After a frame that `is_last`, a reader need not poll again.
    pub(super) fn observe(&mut self, polled: &Polled, is_last: bool) {
        if polled.is_ready() {
            self.stall.reset();
        }
        if self.guards.is_empty() {
            return;
        }
        match polled {
            Poll::Ready(Some(Ok(frame))) => {
                self.guards.frame(frame);
                match frame.trailers_ref() {
                    Some(trailers) => self.end_with(trailers),
                    None if is_last => self.end(BodyEnd::Complete),
                    None => self.keep_time(false),
                }
            }
            Poll::Ready(Some(Err(error))) => self.broke(error),
            Poll::Ready(None) => self.end(BodyEnd::Complete),
            Poll::Pending => self.keep_time(true),
        }
    }

    /// Times a reader's wait. If that is too long, it ends the guards, and returns the reader's
    /// error and the reason to drop the body with.
    pub(super) fn poll_stall(&mut self, cx: &mut Context<'_>) -> Poll<(BoxError, Cancel)> {
        let Some(limit) = self.guards.stall_limit() else { return Poll::Pending };
        let why = ready!(self.stall.poll(limit, cx)).reason(Moment::now());
        self.cancelled(why);
        self.guards.time_out().map_or(Poll::Pending, |error| Poll::Ready((error, why)))
    }

    fn end_with(&mut self, trailers: &http::HeaderMap) {
        let Some(verdict) = classify::grpc_status(trailers) else {
            return self.end(BodyEnd::Complete);
        };
        match verdict.grpc {
            Some(grpc::DEADLINE_EXCEEDED) if self.caller_has_deadline => self.end(BodyEnd::Neutral),
            Some(code) if verdict.health == Health::Bad => {
                self.end(BodyEnd::Fault(&FaultView::grpc(code)));
            }
            _ => self.end(BodyEnd::Neutral),
        }
    }

    /// Notes who waits for whom from now on.
    fn keep_time(&mut self, is_waiting: bool) {
        let now = Moment::now();
        if !self.is_waiting {
            self.unread_for += nanos(now.since(self.since));
        }
        (self.is_waiting, self.since) = (is_waiting, now);
    }

    #[cold]
    fn broke(&mut self, error: &BoxError) {
        self.keep_time(false);
        let unwrapped = errors::unwrap_nested(error);
        let is_nested = unwrapped.give_up.is_some_and(|give_up| !give_up.standalone);
        let is_readers_doing = Duration::from_nanos(self.unread_for) >= STALL;
        let counts = !is_nested && !is_readers_doing;
        self.end(if counts { BodyEnd::Fault(&unwrapped.fault) } else { BodyEnd::Neutral });
    }

    /// A policy is dropping the body. If its timeout has fired, that counts against a dependency
    /// that had half of the time and has left the reader waiting.
    #[cold]
    fn cancelled(&mut self, why: Cancel) {
        let buffer = self.upload.as_ref().and_then(|(_, buffer)| buffer.upgrade());
        let waits_for_upload = buffer.is_some_and(|buffer| buffer.waited().1);
        let had = Moment::now().since(self.launched + Duration::from_nanos(self.unread_for));
        let counts = self.is_waiting && !waits_for_upload && why.after_running(had).blames();
        self.end(if counts { BodyEnd::Fault(&FaultView::TIMEOUT) } else { BodyEnd::Neutral });
    }

    /// After the caller's upload has failed, the response says nothing of the dependency.
    fn end(&mut self, end: BodyEnd<'_>) {
        let upload_failed = self.upload.as_ref().is_some_and(|(failed, _)| failed.is_set());
        self.guards.end(if upload_failed { BodyEnd::Neutral } else { end });
    }
}

impl Drop for BodyObserver {
    #[inline]
    fn drop(&mut self) {
        if self.guards.is_empty() {
            return;
        }
        match nesting::cancel_reason() {
            Some(why) => self.cancelled(why),
            None => self.end(BodyEnd::Complete),
        }
    }
}
