//! What the engine needs to know of a call's request and of the answers to it.

use std::any::{Any, TypeId};
use std::hash::Hasher;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;

use super::caching::{Cacheable, Caching};
use super::rules::Rules;
use super::{Facts, Guards};
use crate::errors::FaultView;
use crate::errors::verdict::Verdict;
use crate::options::{Charge, Per};
use crate::util::time::Moment;

/// Why a request has no key.
pub enum Unidentified {
    NoPeerAddress,
    /// The key is made of something that calls of this type do not have.
    Unfit,
}

/// The request's own body has failed, so there is nothing to send.
pub struct BodyFailed;

/// What kind of call this is, such as HTTP or opaque. It holds one call's request, and knows how to
/// classify an answer and whether the request may go again.
pub trait Protocol: AnyProtocol + Caching<Self::Output> + Sized {
    /// What an attempt returns.
    type Reply: 'static;
    /// What the caller gets.
    type Output: 'static;
    fn accept(reply: Self::Reply) -> Self::Output;

    /// The verdict on the reply to attempt `number`, unless it is a plain success.
    fn classify(&self, _reply: &Self::Reply, _number: u32, _: &Rules) -> Option<Verdict> {
        None
    }

    /// Tells the caller, if the output has a place for it, that this took more than one attempt.
    fn note_attempts(_output: &mut Self::Output, _count: u32) {}

    /// The headers of an output that is an HTTP response.
    fn headers<'o>(&self, _output: &'o Self::Output) -> Option<&'o HeaderMap> {
        None
    }

    /// Adds headers to what a remote caller gets: to `output`, and to any answer to a give-up.
    fn add_response_headers(&mut self, _output: Option<&mut Self::Output>, _headers: HeaderMap) {}

    /// Records that the call has failed, and that for its caller to try again would multiply the
    /// attempts. `output` is the response, if the caller is to get one.
    fn mark_exhausted(&mut self, _output: Option<&mut Self::Output>) {}

    /// Whether a success is a client error, such as a 404, which says nothing of how long work takes.
    fn was_turned_away(&self, _output: &Self::Output) -> bool {
        false
    }

    /// Whether this reply shows that the operation, whose name a caller chose, exists.
    fn proves_operation(&self, _reply: &Self::Reply) -> bool {
        false
    }

    /// Whether the output has a body that is still to come.
    fn streams(&self, _output: &Self::Output) -> bool {
        false
    }

    /// The length of the output's body, if it is known in advance.
    fn content_length(&self, _output: &Self::Output) -> Option<u64> {
        None
    }

    /// Attaches `guards` to the body of an output that [streams](Self::streams). `ran` spans the time
    /// from the latest launch to now.
    fn attach(&self, _output: &mut Option<Self::Output>, _guards: Guards, _ran: Range<Moment>) {}

    /// Whether a fallback's value of this type can be the output.
    fn adopts(value: TypeId) -> bool {
        value == TypeId::of::<Self::Reply>()
    }

    fn adopt(value: Box<dyn Any>) -> Option<Self::Output> {
        value.downcast().ok().map(|reply| Self::accept(*reply))
    }
}

/// The part of a [`Protocol`] that names none of the user's types, and that steps call directly.
pub trait AnyProtocol: Cacheable {
    fn facts(&self) -> Facts;

    /// The plan and cost of this very request, or of its handle.
    fn charge(&self) -> Charge;

    /// Feeds `key` with whatever tells this caller from others. Callers for whom there is nothing
    /// to feed share one key.
    fn identify(&self, _: &Per, _: &Rules, _key: &mut dyn Hasher) -> Result<(), Unidentified> {
        Err(Unidentified::Unfit)
    }

    /// The host and port in the request's URL, as they are written there.
    fn host(&self) -> Option<&str> {
        None
    }

    /// The path and the headers of an HTTP request, until it is sent for the last time.
    fn path_and_headers(&self) -> Option<(&str, &HeaderMap)> {
        None
    }

    /// Whether the request's head stays until the call ends, because each attempt gets a copy.
    fn keeps_head(&self) -> bool {
        false
    }

    /// The request's head, for a fallback that wants it.
    fn head(&self) -> Option<Parts> {
        None
    }

    /// The headers that further attempts will have.
    fn request_headers(&mut self) -> Option<&mut HeaderMap> {
        None
    }

    /// Waits for the request's body, if [that is read first](Facts::reads_body_first).
    fn poll_body(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BodyFailed>> {
        Poll::Ready(Ok(()))
    }

    /// Gets ready for another attempt, beside running ones if `overlap`, or says why not.
    fn rewind(&mut self, _overlap: bool) -> Result<(), &'static str> {
        Ok(())
    }

    /// Amends a verdict with what only the request knows.
    fn amend(&self, verdict: Verdict, _error: Option<&FaultView<'_>>) -> Verdict {
        verdict
    }

    /// How long attempts have waited for the caller's upload. `Duration::MAX` if one is waiting
    /// now, or if that cannot be told.
    fn waited_for_caller(&self) -> Duration {
        Duration::ZERO
    }
}
