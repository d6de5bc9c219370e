//! One call's request as the steps see it, with the user's types taken off.

use std::any::TypeId;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderMap;

use super::caching::CacheOutput;
use super::nesting::Entered;
use super::result::Judge;
use super::{
    AnyProtocol, Attempt, Background, BackgroundAttempt, Facts, Guards, Launch, Review,
    TransactionState,
};
use crate::errors::outcome::Outcome;
use crate::errors::sealed::Sealed;
use crate::errors::verdict::Verdict;
use crate::errors::{BoxError, Unwrapped};
use crate::options::Endpoint;
use crate::util::time::{Moment, ThreadClock};

/// A call's [`Invoker`](super::Invoker) and [`Protocol`](super::Protocol), its running attempts,
/// and the *output*: the value that goes with [`Outcome::Success`].
///
/// A method without a comment passes on to the one of that name in those two traits.
pub trait AnyRequest: CacheOutput {
    fn protocol(&self) -> &dyn AnyProtocol;
    fn protocol_mut(&mut self) -> &mut dyn AnyProtocol;
    /// The protocol's facts, with what the invoker adds to them.
    fn facts(&self) -> Facts;
    /// Names the types that the steps do not know.
    fn types(&self) -> Types;
    fn clock(&self) -> Option<&ThreadClock>;

    // Making an attempt. Each is known by its number.
    fn aim(&mut self, endpoint: &Endpoint) -> Result<(), BoxError>;
    fn poll_ready(
        &mut self,
        to: Option<&Endpoint>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Sealed>>;
    fn withdraw(&mut self);
    fn launch(&mut self, attempt: Attempt, background: Option<Background>) -> Launch<()>;
    /// Polls the attempt that `judge` is for, or the one in the background if that is given. It
    /// leaves the attempt's scope before the user's classifiers run.
    fn poll_attempt(
        &mut self,
        away: Option<&mut BackgroundAttempt>,
        scope: Entered<'_>,
        judge: &Judge<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Returned>;
    /// Drops the future of a running attempt.
    fn drop_attempt(&mut self, number: u32);

    // Judging a failure.
    /// The dependency's own error, under the wrappers of nested policies.
    fn unwrap_nested<'e>(&self, error: &'e Sealed) -> Unwrapped<'e>;
    fn transaction(&self) -> TransactionState;
    fn waited_for_connection(&self) -> Duration {
        self.transaction().queued_for
    }
    fn review(&mut self, review: Review);

    // Reading the response or value in an outcome, be that a success or a fault.
    fn streams(&self, outcome: &Outcome) -> bool;
    fn content_length(&self, outcome: &Outcome) -> Option<u64>;
    fn headers<'o>(&'o self, outcome: &'o Outcome) -> Option<&'o HeaderMap>;
    fn was_turned_away(&self) -> bool;
    fn add_response_headers(&mut self, outcome: Option<&mut Outcome>, headers: HeaderMap);

    // Changing the output.
    /// Takes a value that was sealed by this call, or by a fallback that fits it.
    fn set_output(&mut self, value: Sealed);
    /// Seals the output, to drop it or to hand it to another task.
    fn take_output(&mut self) -> Option<Sealed>;
    fn attach(&mut self, guards: Guards, ran: Range<Moment>);
    fn note_attempts(&mut self, count: u32);
    fn mark_exhausted(&mut self);
}

/// What an attempt has come to.
pub enum Returned {
    /// Its value is now the output.
    Success,
    /// A response or value that is no plain success.
    Judged(Box<(Sealed, Verdict)>),
    Error(Sealed),
}

/// The types that an attempt returns, to choose a fallback by and to name in a warning.
pub struct Types {
    pub reply_name: &'static str,
    pub error_name: &'static str,
    pub error: TypeId,
    /// Whether a fallback's value of this type can be the output.
    pub adopts: fn(TypeId) -> bool,
}
