//! What the engine needs to know of the thing that it calls.

use std::any::{Any, TypeId};
use std::hash::Hasher;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderMap;
use http::request::Parts;
use tokio::time::Instant;

use super::caching::Fork;
use super::nesting::{self, Inherited};
use super::{Background, BackgroundAttempt, Deadline, Guards, OutputOf, ReplyOf};
use crate::engine::rules::Rules;
use crate::errors::sealed::Seal;
use crate::errors::verdict::{Effect, Overlap, Repeat, Verdict};
use crate::errors::{self, BoxError, ErrorOpener, FaultView, Unwrapped};
use crate::options::{Charge, Endpoint, Per, Priority};
use crate::telemetry::Side;
use crate::util::time::{Moment, ThreadClock};

/// Which attempt this is, how long it has, and where it is to go.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) number: u32,
    pub(crate) deadline: Deadline,
    pub(crate) endpoint: Option<Endpoint>,
}

impl Attempt {
    /// The attempt that the calling code runs in, for a layer or a handler inside a policy.
    ///
    /// ```
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::{Attempt, Registry};
    /// # #[tokio::main] async fn main() -> Result<(), tower_policy::BoxError> {
    /// let registry = Registry::from_toml("resilience.policies.rates.retry.base_delay = '1ms'")?;
    /// let service = registry.layer("rates").cloned().layer(service_fn(async |()| {
    ///     Attempt::current().map(|it| it.number()).filter(|number| *number == 2).ok_or("not yet")
    /// }));
    /// assert_eq!(service.send(()).await?, 2);
    /// # Ok(()) }
    /// ```
    ///
    /// Under nested policies it is that of the innermost. It has no [endpoint](Self::endpoint),
    /// which is in the request's URL by then. Another task has it only with [`Nesting`](crate::Nesting).
    pub fn current() -> Option<Self> {
        let Inherited { number, deadline, .. } = nesting::inherited()?;
        Some(Self { number, deadline, endpoint: None })
    }

    /// Counts retries and hedges alike, from 0.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// When the nearest timeout fires: the attempt's, the policy's or an enclosing policy's.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.moment().map(Moment::instant)
    }

    /// The endpoint to call, if the policy has `endpoints`.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.endpoint.as_ref()
    }

    /// The time left until [`deadline`](Self::deadline).
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.moment().map(|at| at.since(Moment::now()))
    }
}

/// How a call may be attempted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attempts {
    /// There is no retry, hedge or fallback, since a job's queue or an enclosing transaction decides
    /// what follows a fault.
    One,
    /// Retries, but no hedges.
    InTurn,
    /// Retries and hedges.
    SideBySide,
}

/// Makes attempts: a service or a closure.
pub trait Invoker: Sized {
    type Protocol: Protocol;
    type Error: 'static;
    type Future: Future<Output = Result<ReplyOf<Self>, Self::Error>>;
    /// Whether the call may move between threads.
    type Thread: Seal<OutputOf<Self>> + Seal<Self::Error>;

    /// Whether attempts run in the background under any timeout, not only a pessimistic one.
    const DETACHES: bool = false;
    /// Whether an attempt runs to its end as it is launched.
    const BLOCKS: bool = false;
    const ATTEMPTS: Attempts = Attempts::SideBySide;
    /// Whether `endpoints` applies. If not, its calls pass that strategy by.
    const HAS_ENDPOINTS: bool = true;
    /// Whether it sends COMMIT itself, and so knows that nothing has taken effect before that.
    const SEES_COMMIT: bool = false;

    /// Whether it is a part of a transaction that another call owns.
    #[inline]
    fn is_joined(&self) -> bool {
        false
    }

    /// Shows a closure's error as an `Error`, with its sources. A service's error type need not be one.
    fn error_opener(&self) -> Option<ErrorOpener<Self::Error>> {
        None
    }

    /// The clock of a call that waits by parking its thread.
    #[inline]
    fn clock(&self) -> Option<&ThreadClock> {
        None
    }

    /// Whether a COMMIT has been sent and not answered.
    fn is_in_doubt(&self) -> bool {
        false
    }

    /// Learns whether a failed job is to run again.
    fn review(&mut self, _: Review) {}

    /// Whether the caller brings a fallback, which then stands in for the policy's.
    fn has_fallback(&self) -> bool {
        false
    }

    fn unwrap_nested(error: &Self::Error) -> Unwrapped<'_> {
        errors::unwrap_nested(error)
    }

    /// The invoker's verdict on an error that no classifier knows.
    fn presume(&self) -> Option<Verdict> {
        None
    }

    /// Amends a built-in verdict with what only the invoker knows.
    fn amend(&self, verdict: Verdict) -> Verdict {
        verdict
    }

    /// How long the last attempt waited for a pool that was only busy.
    fn waited_for_connection(&self) -> Duration {
        Duration::ZERO
    }

    /// Gives up whatever [`poll_ready`](Self::poll_ready) has queued for.
    fn withdraw(&mut self) {}

    /// Gets ready for an attempt at this endpoint, or says why none can reach it.
    fn aim(&mut self, _: &Endpoint) -> Result<(), BoxError> {
        Ok(())
    }

    fn poll_ready(
        &mut self,
        _: Option<&Endpoint>,
        _: &mut Context<'_>,
    ) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    /// A call of its own with the `request`, for another task. An invoker that borrows has none.
    fn fork(&self, _request: impl FnOnce() -> Self::Protocol) -> Option<Box<dyn Fork>> {
        None
    }

    /// Starts an attempt, in the `background` if one is offered and the invoker can use it.
    fn launch(
        &mut self,
        protocol: &mut Self::Protocol,
        attempt: Attempt,
        background: Option<Background>,
    ) -> Launch<Self::Future>;
}

pub enum Launch<F> {
    Here(F),
    Away(Box<BackgroundAttempt>),
}

/// Whether a job that has failed is worth another run.
pub enum Review {
    Worthwhile { not_before: Duration },
    Hopeless,
}

/// Why a request has no key.
pub enum Unidentified {
    NoPeerAddress,
    /// The key is made of something that calls of this type do not have.
    Unfit,
}

/// What kind of call this is, such as HTTP or opaque. It holds one call's request, and knows how to
/// classify an answer and whether the request may go again.
pub trait Protocol: Sized {
    /// Whether nothing is known of the request, so that it may be SQL.
    const IS_OPAQUE: bool = true;
    /// What an attempt returns.
    type Reply: 'static;
    /// What the caller gets.
    type Output: 'static;
    type Caching: super::caching::Caching<Self>;

    fn accept(reply: Self::Reply) -> Self::Output;

    /// The verdict on the reply to attempt `number`, unless it is a plain success.
    fn classify(&self, reply: &Self::Reply, number: u32, rules: &Rules) -> Option<Verdict>;

    /// Amends a verdict with what only the request knows.
    fn amend(&self, verdict: Verdict, _error: Option<&FaultView<'_>>) -> Verdict {
        verdict
    }

    /// How long attempts have waited for the caller's upload. `Duration::MAX` if one is waiting
    /// now, or if that cannot be told.
    fn waited_for_caller(&self) -> Duration {
        Duration::ZERO
    }

    fn repeat(&self) -> Repeat;

    fn overlap(&self) -> Overlap;

    fn effect(&self) -> Effect;

    #[inline]
    fn is_transaction(&self) -> bool {
        false
    }

    /// Whether the caller wants an error in place of a response or value that is a fault.
    fn faults_are_errors(&self) -> bool;

    /// The headers that further attempts will have.
    fn request_headers(&mut self) -> Option<&mut HeaderMap> {
        None
    }

    /// Tells the caller, if the output has a place for it, that this took more than one attempt.
    fn note_attempts(_output: &mut Self::Output, _count: u32) {}

    /// Gets ready for another attempt, beside running ones if `overlap`, or says why not.
    fn rewind(&mut self, _overlap: bool) -> Result<(), &'static str> {
        Ok(())
    }

    /// The deadline that the request itself asks for.
    #[inline]
    fn deadline(&self) -> Deadline {
        Deadline::NONE
    }

    /// The priority of this very request, or of its handle.
    fn priority(&self) -> Option<Priority>;

    /// The plan and cost of this very request, or of its handle.
    fn charge(&self) -> Charge;

    /// The headers of an output that is an HTTP response.
    fn headers<'o>(&self, output: &'o Self::Output) -> Option<&'o HeaderMap>;

    /// Adds headers to what a remote caller gets: to `output`, and to any answer to a give-up.
    fn add_response_headers(&mut self, _output: Option<&mut Self::Output>, _headers: HeaderMap) {}

    /// Hears that the call has failed, and that for its caller to try again would multiply the
    /// attempts. `output` is the response, if the caller is to get one.
    fn mark_exhausted(&mut self, _output: Option<&mut Self::Output>) {}

    /// Whether a success was turned away at the door, and so says nothing of how long work takes.
    #[inline]
    fn was_turned_away(&self, _output: &Self::Output) -> bool {
        false
    }

    /// Whether this reply shows that the operation, whose name a caller chose, exists.
    fn proves_operation(&self, _reply: &Self::Reply) -> bool {
        false
    }

    fn is_grpc(&self) -> bool {
        false
    }

    /// Feeds `key` with whatever tells this caller from others. Callers for whom there is nothing
    /// to feed share one key.
    fn identify(&self, per: &Per, rules: &Rules, key: &mut dyn Hasher) -> Result<(), Unidentified>;

    /// The host and port in the request's URL, as they are written there.
    fn host(&self) -> Option<&str> {
        None
    }

    fn side(&self) -> Side {
        Side::Client
    }

    /// Whether the output has a body that is still to come.
    fn streams(&self, output: &Self::Output) -> bool;

    /// The length of the output's body, if it is known in advance.
    fn content_length(&self, _output: &Self::Output) -> Option<u64> {
        None
    }

    /// Attaches `guards` to the body of an output that [streams](Self::streams). `ran` spans the time
    /// from the latest launch to now.
    fn attach(&self, output: &mut Option<Self::Output>, guards: Guards, ran: Range<Moment>);

    /// The request's head, for a fallback that wants it.
    fn head(&self) -> Option<Parts> {
        None
    }

    fn has_head(&self) -> bool {
        false
    }

    /// Whether a fallback's value of this type can be the output.
    fn adopts(value: TypeId) -> bool {
        value == TypeId::of::<Self::Reply>()
    }

    fn adopt(value: Box<dyn Any>) -> Option<Self::Output> {
        value.downcast().ok().map(|reply| Self::accept(*reply))
    }
}
