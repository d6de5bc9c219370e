//! One call's request as the steps see it, with the user's types taken off.

use std::any::TypeId;
use std::hash::Hasher;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;

use super::caching::Cacheable;
use super::nesting::Entered;
use super::result::Judge;
use super::rules::Rules;
use super::{
    Attempt, Attempts, Background, BackgroundAttempt, Deadline, Guards, Launch, Review,
    Unidentified,
};
use crate::errors::outcome::Outcome;
use crate::errors::sealed::Sealed;
use crate::errors::verdict::{Effect, Overlap, Repeat, Verdict};
use crate::errors::{BoxError, FaultView, Unwrapped};
use crate::options::{Charge, Endpoint, Per, Priority};
use crate::telemetry::Side;
use crate::util::time::{Moment, ThreadClock};

/// A call's [`Invoker`](super::Invoker) and [`Protocol`](super::Protocol), its running attempts,
/// and the *output*: the value that goes with [`Outcome::Success`].
///
/// A method without a comment is that of the same name in one of those two traits.
pub trait AnyRequest: Cacheable {
    fn facts(&self) -> Facts;
    fn types(&self) -> Types;
    fn clock(&self) -> Option<&ThreadClock>;
    fn charge(&self) -> Charge;
    fn host(&self) -> Option<&str>;
    fn identify(&self, per: &Per, rules: &Rules, key: &mut dyn Hasher) -> Result<(), Unidentified>;
    fn head(&self) -> Option<Parts>;
    fn request_headers(&mut self) -> Option<&mut HeaderMap>;
    fn rewind(&mut self, overlap: bool) -> Result<(), &'static str>;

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
    fn drop_attempt(&mut self, number: u32);

    // Judging a failure.
    /// The dependency's own error, under the wrappers of nested policies.
    fn unwrap_nested<'e>(&self, error: &'e Sealed) -> Unwrapped<'e>;
    fn presume(&self) -> Option<Verdict>;
    /// [`Invoker::amend`](super::Invoker::amend).
    fn amend_built_in(&self, verdict: Verdict) -> Verdict;
    /// [`Protocol::amend`](super::Protocol::amend).
    fn amend(&self, verdict: Verdict, error: Option<&FaultView<'_>>) -> Verdict;
    fn is_in_doubt(&self) -> bool;
    fn waited_for_caller(&self) -> Duration;
    fn waited_for_connection(&self) -> Duration;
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

/// What holds for a whole call. The fields are explained in [`Invoker`](super::Invoker) and
/// [`Protocol`](super::Protocol).
#[derive(Clone, Copy)]
pub struct Facts {
    pub deadline: Deadline,
    pub priority: Option<Priority>,
    pub repeat: Repeat,
    pub overlap: Overlap,
    pub effect: Effect,
    pub side: Side,
    pub attempts: Attempts,
    pub is_opaque: bool,
    pub is_closure: bool,
    pub is_grpc: bool,
    pub is_transaction: bool,
    pub is_joined: bool,
    pub is_cacheable: bool,
    /// Whether its error type is a SQL driver's own.
    pub has_driver_error: bool,
    pub has_endpoints: bool,
    pub has_fallback: bool,
    pub has_head: bool,
    pub faults_are_errors: bool,
    pub sees_commit: bool,
    pub detaches: bool,
    pub blocks: bool,
}

impl Facts {
    /// Whether the call is known to run SQL, by its error type, its policy or its mark.
    pub fn is_sql(&self, rules: &Rules) -> bool {
        self.is_opaque && (self.has_driver_error || self.is_transaction || rules.sql.is_set())
    }
}

/// The types that an attempt returns, to choose a fallback by and to name in a warning.
pub struct Types {
    pub reply_name: &'static str,
    pub error_name: &'static str,
    pub error: TypeId,
    /// Whether a fallback's value of this type can be the output.
    pub adopts: fn(TypeId) -> bool,
}
