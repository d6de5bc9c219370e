//! A request's body, held for as many attempts as its type allows.
//!
//! A body that cannot be replayed is sent once, intact. The log warns once if its type is the
//! reason, and a debug event gives any other reason. A stream is not retried if it fails itself,
//! and is hedged only once all of it is in memory.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;
use http_body::Body;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{Empty, Full};

use super::rebuild::Rebuild;
use super::replay_buffer::{Allowance, Reader, ReplayBuffer};
use crate::errors::BoxError;

pub enum Payload<B> {
    /// The body is in memory, or empty.
    Copied { body: B, copy: fn(&B) -> B },
    /// The body is a stream, which is recorded as it is sent.
    Recorded { buffer: Arc<ReplayBuffer>, rebuild: fn(Reader) -> B },
    /// The body is of an unknown type, and the user has said how to make another.
    Rebuilt(Box<dyn Rebuild<B>>),
    /// The body is sent once: nothing needs it again, or no other of its type can be made.
    Once { body: Option<B>, is_unwatched: bool },
}

type Wrapper<B> = fn(B, Allowance<'_>) -> Payload<B>;

impl<B: Body + 'static> Payload<B> {
    /// Holds `body` in the way that its type allows, which is known at compile time.
    #[inline]
    pub fn of(body: B, allowance: Allowance<'_>) -> Self {
        fn fits<Known: 'static, B: 'static>(wrapper: Wrapper<Known>) -> Option<Wrapper<B>> {
            (&wrapper as &dyn Any).downcast_ref().copied()
        }
        let wrapper = fits::<Full<Bytes>, B>(cloned)
            .or(fits::<Empty<Bytes>, B>(cloned))
            .or(fits::<String, B>(cloned))
            .or(fits(|body: BoxBody<Bytes, BoxError>, allowance| {
                boxed(body, allowance, BoxBody::new)
            }))
            .or(fits(|body: UnsyncBoxBody<_, _>, allowance| {
                boxed(body, allowance, UnsyncBoxBody::new)
            }));
        #[cfg(feature = "axum")]
        let wrapper = wrapper.or(fits(|body: axum::body::Body, allowance| {
            // Rebuilding wraps the error again.
            boxed(
                http_body_util::BodyExt::map_err(body, axum::Error::into_inner),
                allowance,
                axum::body::Body::new,
            )
        }));
        #[cfg(feature = "reqwest")]
        let wrapper = wrapper
            .or(fits(|body: reqwest::Body, allowance| boxed(body, allowance, reqwest::Body::wrap)));
        #[cfg(feature = "reqwest-012")]
        let wrapper = wrapper.or(fits(|body: reqwest012::Body, allowance| {
            boxed(body, allowance, reqwest012::Body::wrap)
        }));
        #[cfg(feature = "grpc")]
        let wrapper = wrapper.or(fits(|body: tonic::body::Body, allowance| {
            boxed(body, allowance, tonic::body::Body::new)
        }));
        match wrapper {
            Some(hold) => hold(body, allowance),
            None => Self::Once { is_unwatched: !body.is_end_stream(), body: Some(body) },
        }
    }
}

fn cloned<B: Clone>(body: B, _allowance: Allowance<'_>) -> Payload<B> {
    Payload::Copied { body, copy: B::clone }
}

fn boxed<S, B: Default>(source: S, allowance: Allowance<'_>, rebuild: fn(Reader) -> B) -> Payload<B>
where
    S: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    if source.is_end_stream() {
        return Payload::Copied { body: B::default(), copy: |_| B::default() };
    }
    Payload::recorded(source, allowance, rebuild)
}

impl<B> Payload<B> {
    pub fn recorded<S>(source: S, allowance: Allowance<'_>, rebuild: fn(Reader) -> B) -> Self
    where
        S: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self::Recorded { buffer: ReplayBuffer::new(source, allowance), rebuild }
    }

    #[inline]
    pub fn next(&mut self) -> Option<B> {
        match self {
            Self::Copied { body, copy } => Some(copy(body)),
            Self::Recorded { buffer, rebuild } => Some(rebuild(buffer.reader())),
            Self::Rebuilt(rebuild) => rebuild.next(),
            Self::Once { body, .. } => body.take(),
        }
    }

    pub fn rewind(&mut self, overlap: bool) -> Result<(), &'static str> {
        match self {
            Self::Copied { .. } => Ok(()),
            // An attempt that has yet to take it may be waiting in a queue.
            Self::Once { body: Some(_), .. } if !overlap => Ok(()),
            Self::Recorded { buffer, .. } => buffer.rewind(overlap),
            Self::Rebuilt(rebuild) => rebuild.rewind(),
            Self::Once { .. } => Err("this request body cannot be rebuilt"),
        }
    }

    pub fn buffer(&self) -> Option<&Arc<ReplayBuffer>> {
        match self {
            Self::Recorded { buffer, .. } => Some(buffer),
            _ => None,
        }
    }

    /// Whether an attempt may be waiting for an upload that we cannot see.
    pub fn is_unwatched(&self) -> bool {
        match self {
            Self::Once { is_unwatched, .. } => *is_unwatched,
            Self::Rebuilt(rebuild) => rebuild.is_waiting(),
            _ => false,
        }
    }
}
