//! What the engine needs to know of the thing that it calls.

use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::Instant;

use super::caching::Fork;
use super::nesting::{self, Inherited};
use super::{
    Background, BackgroundAttempt, Deadline, Facts, OutputOf, Protocol, ReplyOf, classify,
};
use crate::errors::sealed::Seal;
use crate::errors::verdict::{Health, Verdict};
use crate::errors::{self, BoxError, ErrorOpener, Unwrapped};
use crate::options::Endpoint;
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

/// Makes attempts: a service or a closure.
pub trait Invoker: Sized {
    type Protocol: Protocol;
    type Error: 'static;
    type Future: Future<Output = Result<ReplyOf<Self>, Self::Error>>;
    /// Whether the call may move between threads.
    type Thread: Seal<OutputOf<Self>> + Seal<Self::Error>;

    /// Adds to the facts what sets this invoker apart from a plain closure.
    fn describe(&self, _: &mut Facts) {}

    /// Shows a closure's error as an `Error`, with its sources. A service's error type need not be one.
    fn error_opener(&self) -> Option<ErrorOpener<Self::Error>> {
        None
    }

    /// The clock of a call that waits by parking its thread.
    #[inline]
    fn clock(&self) -> Option<&ThreadClock> {
        None
    }

    /// What the last attempt has seen, if the invoker [sends COMMIT itself](Facts::sees_commit).
    fn transaction(&self) -> TransactionState {
        TransactionState::default()
    }

    /// Learns whether a failed job is to run again.
    fn review(&mut self, _: Review) {}

    fn unwrap_nested(error: &Self::Error) -> Unwrapped<'_> {
        errors::unwrap_nested(error)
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
    fn fork(&self, _request: impl FnOnce() -> Option<Self::Protocol>) -> Option<Box<dyn Fork>> {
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

#[derive(Clone, Copy, Default)]
pub struct TransactionState {
    /// Whether a COMMIT is unanswered.
    pub is_in_doubt: bool,
    /// Whether a step of our own has found the connection gone.
    pub is_cut_off: bool,
    /// Whether the pool failed to connect, as against being busy.
    pub is_unreachable: bool,
    /// Whether the server has turned out to take no writes.
    pub is_read_only: bool,
    /// How long the attempt waited for a pool that was only busy.
    pub queued_for: Duration,
}

impl TransactionState {
    /// An error of the body's own is how it asks for a rollback. A wrapper may hide the driver's
    /// error, but not that the connection is gone.
    pub(super) fn presume(self) -> Verdict {
        if self.is_cut_off { Verdict::fault().cause(classify::CONNECTION) } else { Verdict::pass() }
    }

    /// Only the invoker has seen the pool, and so knows why it gave no connection. And only it has
    /// asked the server whether it takes writes.
    pub(super) fn amend(self, verdict: Verdict) -> Verdict {
        match self {
            Self { is_unreachable: true, .. } => Verdict { health: Health::Bad, ..verdict },
            Self { is_read_only: true, .. } if !verdict.fault => {
                Verdict { cause: verdict.cause, ..Verdict::fault() }
            }
            Self { queued_for: Duration::MAX, .. } => verdict.neutral(),
            Self { .. } => verdict,
        }
    }
}
