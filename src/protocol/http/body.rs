use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;
use pin_project_lite::pin_project;

use super::observer::BodyObserver;
use super::timed::Timed;
use crate::engine::{Expiry, nesting};
use crate::errors::BoxError;

pin_project! {
    /// The body of a response that came through a policy: the inner service's, or that of a
    /// give-up or a fallback.
    ///
    /// Until it ends or is dropped, it may hold the call's bulkhead slot. An error in it is a
    /// fault for the breaker. If its length is known, it fails once it has kept its reader waiting
    /// for the policy's `timeout`.
    ///
    /// Its error is a `BoxError`. To use `?` on both a call and its body, return
    /// `PolicyError<BoxError>` and give the call `.map_err(|error|
    /// error.map_inner(BoxError::from))`.
    pub struct ResponseBody<B> {
        #[pin]
        content: Content<B>,
        observer: Option<BodyObserver>,
    }
}

pin_project! {
    #[project = ContentProjection]
    enum Content<B> {
        Inner { #[pin] body: B },
        // The lock is there to keep the whole `Sync`.
        Own { body: Mutex<UnsyncBoxBody<Bytes, BoxError>> },
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(super) fn new(body: B) -> Self {
        Self { content: Content::Inner { body }, observer: None }
    }

    pub(super) fn own(body: UnsyncBoxBody<Bytes, BoxError>) -> Self {
        Self { content: Content::Own { body: Mutex::new(body) }, observer: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static> ResponseBody<B> {
    #[inline(always)]
    pub(super) fn observe_with(&mut self, observer: BodyObserver) {
        if let Some(expiry) = self.observer.insert(observer).guards.expiry.take() {
            self.end_at(expiry);
        }
    }

    #[cold]
    fn end_at(&mut self, expiry: Box<Expiry>) {
        let observed = std::mem::replace(self, Self::own(UnsyncBoxBody::default()));
        *self = Self::own(Timed::new(observed.boxed_unsync(), expiry).boxed_unsync());
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let polled = match self.as_mut().project().content.project() {
            ContentProjection::Inner { body } => body.poll_frame(cx).map_err(Into::into),
            ContentProjection::Own { body } => Pin::new(body.get_mut()).poll_frame(cx),
        };
        let is_last = self.observer.is_some() && self.is_end_stream();
        let mut this = self.project();
        let Some(observer) = this.observer else { return polled };
        observer.observe(&polled, is_last);
        if polled.is_ready() {
            return polled;
        }
        let (error, why) = ready!(observer.poll_stall(cx));
        // Dropping the inner body frees its connection, and the slots of nested policies.
        nesting::cancelling(why, || this.content.set(Content::Own { body: Mutex::default() }));
        Poll::Ready(Some(Err(error)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.content {
            Content::Inner { body } => body.is_end_stream(),
            Content::Own { body } => body.lock().is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.content {
            Content::Inner { body } => body.size_hint(),
            Content::Own { body } => body.lock().size_hint(),
        }
    }
}

impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::new(B::default())
    }
}

crate::util::debug::opaque_debug!([B] ResponseBody<B>);
