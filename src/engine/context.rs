use std::any::TypeId;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use http::HeaderMap;

use super::{
    Attempts, Cancel, Deadline, FailureOf, Guards, Has, History, Hold, Invoker, OutcomeOf,
    OutputOf, Plan, Protocol, Strategy, nesting,
};
use crate::engine::nesting::{Address, Inherited, Loan};
use crate::engine::rules::{BoxFallback, Rules};
use crate::errors::outcome::{Outcome, Refusal};
use crate::errors::verdict::{Resend, Verdict};
use crate::errors::{self, Fault, FaultView, Origin, TimeoutScope, Unwrapped};
use crate::options::{Endpoint, Priority};
use crate::telemetry::{OperationId, Refusals, Reporter};
use crate::util::time::{Moment, ThreadClock};

/// Everything about a call, lent to its steps for one poll.
pub struct StepContext<'a, Set, Inv: Invoker> {
    // These last for the whole call.
    pub(super) plan: &'a Plan<Set>,
    /// The same plan, to be cloned by what has to outlive the call.
    pub shared_plan: &'a Arc<Plan<Set>>,
    pub operation: &'a OperationId,
    pub invoker: &'a mut Inv,
    pub protocol: &'a mut Inv::Protocol,
    pub history: &'a mut History,

    // The rest begins afresh with each poll.
    pub(super) is_first_poll: bool,
    /// The clock's last reading, until the user's code has had a chance to run.
    pub(super) now: Option<Moment>,
    /// Waits up to this moment are over. It is zero unless the timer has just fired.
    pub(super) due: Moment,
    /// The earliest moment that a step is waiting for.
    pub(super) wake_at: Moment,
    /// What the steps so far have decided for those inside them.
    pub lane: Lane,

    // These go outwards together with an outcome.
    /// The value that goes with `Outcome::Success`.
    pub(super) output: Option<OutputOf<Inv>>,
    /// How long the attempt ran, if some strategy [needs](super::Needs::attempt_times) that.
    pub took: Option<Duration>,
    /// What is to stay with the response until its body ends.
    pub guards: Option<Guards>,
    /// A fault in one lane of a hedged call. It is to be recorded only if the whole call fails.
    pub deferred: Option<DeferredFault>,
    /// The loan of the lane's slot, if an attempt has ended while a call inside it still has that.
    pub unreturned_loan: Option<Arc<Loan>>,
}

/// Records a fault with the breaker that admitted the attempt.
pub type DeferredFault = Box<dyn FnOnce(FaultView<'_>) + Send + Sync>;

/// The terms under which the next attempt runs. A call has one lane, and one more for each hedge.
///
/// A step inside hedging that changes these must put them back afterwards, so that one lane never
/// sees another's.
pub struct Lane {
    /// The nearest deadline, an enclosing policy's included.
    pub deadline: Deadline,
    /// When this policy's total timeout fires. From then on, an attempt in the background is left
    /// to finish and no longer stopped.
    pub total_timeout_at: Moment,
    /// Whether other lanes may run beside this one.
    pub is_hedged: bool,
    /// What an attempt in the background is to keep until it ends.
    pub hold: Option<Hold>,
    /// Where the attempt is to go. It takes this as it starts.
    pub endpoint: Option<Endpoint>,
    /// The bulkhead in which the lane holds a slot.
    pub bulkhead: Option<Address>,
    /// The circuit that it is a probe of.
    pub probed_circuit: Option<Address>,
}

impl<'a, Set, Inv: Invoker> StepContext<'a, Set, Inv> {
    #[inline]
    pub fn strategy<S: Strategy>(&self) -> Option<&'a S>
    where
        Set: Has<S>,
    {
        if self.invoker.is_joined() && !S::APPLIES_WHEN_JOINED {
            return None;
        }
        self.plan.strategy()
    }

    #[inline]
    pub fn rules(&self) -> &'a Rules {
        &self.plan.rules
    }

    #[inline]
    pub fn reporter(&self) -> Reporter<'a> {
        self.rules().reporter(self.operation)
    }

    #[inline]
    pub fn priority(&self) -> Priority {
        self.protocol.priority().or(self.rules().priority).unwrap_or_else(nesting::priority)
    }

    /// What the calls inside attempt `number` take over.
    #[inline]
    pub fn inherited(&self, number: u32) -> Inherited {
        Inherited {
            number,
            deadline: self.lane.deadline,
            priority: self.priority(),
            is_in_transaction: self.protocol.is_transaction() || nesting::is_in_transaction(),
            effect: self.protocol.effect(),
            policy: Some(Address::of(&*self.rules().identity)),
            bulkhead: self.lane.bulkhead,
            probed_circuit: self.lane.probed_circuit,
        }
    }

    /// Whether attempts run away from the caller's task.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        Inv::DETACHES || self.rules().needs.background
    }

    /// Ends the call, or this lane of it, with a value.
    #[inline]
    pub fn succeed(&mut self, output: OutputOf<Inv>) -> OutcomeOf<Inv> {
        self.output = Some(output);
        Outcome::Success
    }

    /// The value or response in an outcome, be it a success or a fault.
    #[inline]
    pub fn output<'o>(&'o self, outcome: &'o OutcomeOf<Inv>) -> Option<&'o OutputOf<Inv>> {
        match outcome {
            Outcome::Failed(failure) => failure.value.as_ref(),
            _ => self.output.as_ref(),
        }
    }

    /// Adds headers to the answer that a route's caller gets, whatever becomes of `outcome`.
    pub fn tell_caller(
        &mut self,
        outcome: Option<&mut OutcomeOf<Inv>>,
        headers: Option<HeaderMap>,
    ) {
        let output = match outcome {
            Some(Outcome::Success) => self.output.as_mut(),
            Some(Outcome::Failed(failure)) => failure.value.as_mut(),
            _ => None,
        };
        if let Some(headers) = headers {
            self.protocol.tell_caller(output, headers);
        }
    }

    /// Takes the value of a success, with the guards attached to its body.
    #[cfg(feature = "cache")]
    pub fn take_output(&mut self) -> Option<OutputOf<Inv>> {
        if let Some(guards) = self.guards.take() {
            let times = self.history.last_launch..self.now();
            self.protocol.attach(&mut self.output, guards, times);
        }
        self.output.take()
    }

    /// Drops all that goes outwards together with an outcome.
    pub fn discard_outcome(&mut self) {
        (self.output, self.guards, self.deferred) = (None, None, None);
    }

    /// Counts one more attempt, and gives its number.
    #[inline]
    pub fn count_attempt(&mut self) -> u32 {
        let number = self.history.attempts;
        self.history.attempts = number.saturating_add(1);
        number
    }

    /// Ends the call, or this lane of it, without an attempt.
    #[cold]
    pub fn refuse(&self, refusal: Refusal) -> OutcomeOf<Inv> {
        self.refuse_as(refusal, |refused| &mut refused.circuit_breaker)
    }

    /// The same, for a strategy that is no breaker and yet refuses as an open circuit does.
    /// `own` picks its count.
    #[cold]
    pub fn refuse_as(
        &self,
        refusal: Refusal,
        own: fn(&mut Refusals) -> &mut u64,
    ) -> OutcomeOf<Inv> {
        self.reporter().refused(refusal);
        self.reporter().tally_refusal(refusal, own);
        Outcome::Refused(Box::new(refusal))
    }

    #[inline(always)]
    pub fn now(&mut self) -> Moment {
        match self.now {
            Some(now) => now,
            None => self.read_clock(),
        }
    }

    /// Says that the user's code has run, which may have taken any time.
    pub fn forget_time(&mut self) {
        self.now = None;
    }

    #[inline(never)]
    fn read_clock(&mut self) -> Moment {
        *self.now.insert(self.invoker.clock().map_or_else(Moment::now, ThreadClock::now))
    }

    /// Whether `at` has come. If not, the call is woken then, provided that a step asks again in
    /// each poll. A call has one timer, which is set for the earliest moment that was asked for.
    #[inline]
    pub fn poll_until(&mut self, at: Moment) -> Poll<()> {
        if at <= self.due {
            return Poll::Ready(());
        }
        self.wake_at = self.wake_at.min(at);
        Poll::Pending
    }

    /// The policy and operation, for an error.
    pub fn origin(&self) -> Origin {
        let origin = self.reporter().origin();
        if self.protocol.is_grpc() { origin.for_grpc() } else { origin.clone() }
    }

    /// Whether the outcome has a response whose body is still to come.
    #[inline]
    pub fn streams(&self, outcome: &OutcomeOf<Inv>) -> bool {
        self.output(outcome).is_some_and(|output| self.protocol.streams(output))
    }

    /// The dependency's own error, under the wrappers of nested policies and of the user.
    pub fn unwrap_nested<'e>(&self, error: &'e Inv::Error) -> Unwrapped<'e> {
        self.rules().look_inside(match self.invoker.error_opener() {
            Some(open) => errors::unwrap_own(error, open),
            None => Inv::unwrap_nested(error),
        })
    }

    /// A failure as predicates and hooks see it.
    pub fn view<'f>(&self, failure: &'f FailureOf<Inv>) -> FaultView<'f> {
        let view = failure.fault.view(|error| self.unwrap_nested(error).fault);
        FaultView {
            status: view.status.or(failure.verdict.status),
            grpc: view.grpc.or(failure.verdict.grpc),
            cause: failure.verdict.cause.as_deref(),
            ..view
        }
    }

    /// Whether it is unknown if a transaction was committed.
    pub fn is_in_doubt(&self) -> bool {
        self.invoker.is_in_doubt() || self.history.has_commit_in_doubt()
    }

    /// Whether a fault would go to a fallback.
    #[inline]
    pub fn may_fall_back(&self) -> bool {
        let fallbacks = &self.rules().code.fallbacks;
        (self.invoker.has_fallback() || fallbacks.iter().any(|fallback| self.fits(fallback)))
            && self.allowed_attempts() != Attempts::One
    }

    /// Whether a fallback takes this call's error, and gives what its caller expects.
    pub fn fits(&self, fallback: &BoxFallback) -> bool {
        Inv::Protocol::adopts(fallback.output)
            && fallback.error.is_none_or(|error| error == TypeId::of::<Inv::Error>())
            && (!fallback.wants_head || self.protocol.has_head())
    }

    /// Why to cancel, now that `deadline` has passed.
    pub fn reason(&mut self, deadline: Deadline) -> Cancel {
        // A blocking attempt delays the timer, which must not be taken for a stall of the process.
        deadline.reason(if Inv::BLOCKS { deadline.at() } else { self.now() })
    }

    /// Reports a timeout, has `cancel` drop what runs, and makes the outcome.
    #[cold]
    pub fn time_out(
        &mut self,
        limit: Duration,
        scope: TimeoutScope,
        cancel: impl FnOnce(&mut Self) -> Cancel,
    ) -> OutcomeOf<Inv> {
        self.reporter().timed_out(limit, scope);
        let why = cancel(self);
        self.reporter().ran_out(limit, why.blames());
        let verdict = match why {
            Cancel::Timeout { .. } => Verdict::fault(),
            Cancel::Neutral => Verdict::fault().neutral(),
        };
        // The database goes on with a statement whose caller has left, so this is a lost answer.
        let verdict = if self.is_sql() { verdict.resend(Resend::IfIdempotent) } else { verdict };
        Outcome::failed(Fault::Timeout { limit, scope }, None, verdict)
    }

    /// The outcome of a call or attempt that cannot begin, because an enclosing deadline has passed.
    #[cold]
    pub fn too_late(&self) -> OutcomeOf<Inv> {
        let (limit, scope) = (self.lane.deadline.budget(), TimeoutScope::Total);
        self.reporter().timed_out(limit, scope);
        let verdict = Verdict::fault().neutral().resend(Resend::Never);
        let verdict = Verdict { echoes_deadline: true, ..verdict };
        Outcome::failed(Fault::Timeout { limit, scope }, None, verdict)
    }
}
