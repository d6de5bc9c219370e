use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::ServiceInvoker;
use super::mode::Delivery;
use crate::engine::{CallFuture, Invoker, Protocol, Stack};

pin_project! {
    /// The future of a call to a [`Protected`](super::Protected) service.
    #[must_use = "a call does nothing until it is awaited"]
    pub struct ResponseFuture<Set: Stack, Inv: Invoker> {
        #[pin]
        pub(super) run: CallFuture<Set, Inv>,
    }
}

impl<Set, S, Proto, OnGiveUp, E> Future for ResponseFuture<Set, ServiceInvoker<S, Proto, OnGiveUp>>
where
    Set: Stack,
    ServiceInvoker<S, Proto, OnGiveUp>: Invoker<Protocol = Proto, Error = E>,
    Proto: Protocol,
    E: 'static,
    OnGiveUp: Delivery<Proto, E>,
{
    type Output = Result<Proto::Output, OnGiveUp::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().run.poll_or(cx, OnGiveUp::deliver)
    }
}

crate::util::debug::opaque_debug!([Set: Stack, Inv: Invoker] ResponseFuture<Set, Inv>);
