use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::HeaderMap;

use super::{
    AnyProtocol, AnyRequest, Attempts, Connection, Deadline, ExecutionPlan, Facts, Guards, Has,
    History, Hold, PlanGuard, Stack, Step, Strategy, nesting,
};
use crate::engine::nesting::{Address, Inherited, Loan};
use crate::engine::rules::{BoxFallback, Rules};
use crate::errors::outcome::{Failure, Outcome, Refusal};
use crate::errors::sealed::Sealed;
use crate::errors::{FaultView, Origin, Unwrapped};
use crate::options::{Endpoint, Priority};
use crate::telemetry::{OperationId, Refusals, Reporter};
use crate::util::time::{Alarm, Moment, ThreadClock};

/// What lasts for the whole call. The steps borrow it for each poll.
pub struct CallState<Set: Stack> {
    plan: PlanGuard<Set>,
    operation: OperationId,
    pub history: History,
    of_strategies: Set::CallStates,
}

impl<Set: Stack> CallState<Set> {
    #[inline]
    pub fn new(plan: PlanGuard<Set>, operation: OperationId) -> Self {
        Self { plan, operation, history: History::default(), of_strategies: Default::default() }
    }

    #[inline]
    pub fn lend<'a>(
        &'a mut self,
        request: &'a mut dyn AnyRequest,
        facts: &'a Facts,
    ) -> StepContext<'a, Set> {
        StepContext {
            plan: &self.plan,
            shared_plan: &self.plan,
            operation: &self.operation,
            facts,
            request,
            history: &mut self.history,
            of_strategies: &mut self.of_strategies,
            is_first_poll: false,
            now: None,
            due: Moment::default(),
            wake_at: Moment::NEVER,
            lane: Lane {
                deadline: nesting::deadline(),
                total_timeout_at: Moment::NEVER,
                is_hedged: false,
                hold: None,
                endpoint: None,
                is_at_endpoint: false,
                bulkhead: None,
                probed_circuit: None,
            },
            begun: Begun::default(),
            orphan: Orphan::No,
            is_over_quota: false,
            took: None,
            guards: None,
            deferred: None,
            unreturned_loan: None,
        }
    }
}

/// Everything about a call, lent to its steps for one poll.
pub struct StepContext<'a, Set: Stack> {
    // These last for the whole call.
    pub(super) plan: &'a ExecutionPlan<Set>,
    /// The same plan, to be cloned by what has to outlive the call.
    pub shared_plan: &'a Arc<ExecutionPlan<Set>>,
    pub operation: &'a OperationId,
    pub request: &'a mut dyn AnyRequest,
    pub facts: &'a Facts,
    pub history: &'a mut History,
    of_strategies: &'a mut Set::CallStates,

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
    /// Whether all callers have left, and what the steps then say of going on.
    pub orphan: Orphan,

    // These go outwards together with an outcome.
    pub(super) begun: Begun,
    /// Whether the outcome is a [quota's refusal](Self::note_over_quota).
    pub(super) is_over_quota: bool,
    /// How long the attempt ran, if some strategy [needs](super::Needs::attempt_times) that.
    pub took: Option<Duration>,
    /// What is to stay with the response until its body ends.
    pub guards: Option<Guards>,
    /// A fault in one lane of a hedged call. It is to be recorded only if the whole call fails.
    pub deferred: Option<DeferredFault>,
    /// The loan of the lane's slot, if an attempt has ended while a call inside it still has that.
    pub unreturned_loan: Option<Arc<Loan>>,
}

/// The state of a call that outlives its callers, as a cache's fetch does. It begins no attempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Orphan {
    /// Somebody wants the result.
    No,
    /// No attempt is running, so there is nothing to finish.
    Idle,
    Running,
    /// The call holds a slot that another may need.
    InTheWay,
}

/// How far an attempt has come in one poll. See [`StepContext::poll_watching`].
#[derive(Clone, Copy, Default)]
pub struct Begun {
    /// Its number, if it has just been counted. From then on no step can rule it out.
    pub number: Option<u32>,
    /// Whether it has just been handed to the service or the closure.
    pub is_launched: bool,
}

/// Records a fault with the breaker that admitted the attempt.
pub type DeferredFault = Box<dyn FnOnce(FaultView<'_>) + Send + Sync>;

/// The deadline, endpoint and slot that the next attempt runs with. A *lane* is one way through the
/// steps inside hedging: a call has one, and one more for each hedge.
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
    /// Whether the attempt has an endpoint, whose step then lists any fault under its name.
    pub is_at_endpoint: bool,
    /// The bulkhead in which the lane holds a slot.
    pub bulkhead: Option<Address>,
    /// The circuit that the lane is a probe of.
    pub probed_circuit: Option<Address>,
}

impl<'a, Set: Stack> StepContext<'a, Set> {
    #[inline]
    pub fn strategy<S: Strategy>(&self) -> Option<&'a S>
    where
        Set: Has<S>,
    {
        if self.facts.is_joined && !S::APPLIES_WHEN_JOINED {
            return None;
        }
        match self.facts.connection {
            Some(Connection::Lost) => None,
            Some(Connection::New) if !S::APPLIES_TO_CONNECTIONS => None,
            _ => self.plan.strategy(),
        }
    }

    pub fn protocol(&self) -> &dyn AnyProtocol {
        self.request.protocol()
    }

    pub fn protocol_mut(&mut self) -> &mut dyn AnyProtocol {
        self.request.protocol_mut()
    }

    /// What the strategy `S` remembers of this call.
    #[inline]
    pub fn own<S: Strategy>(&mut self) -> &mut S::CallState
    where
        Set: Has<S>,
    {
        Set::call_state(self.of_strategies)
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
        self.facts.priority.or(self.rules().priority).unwrap_or_else(nesting::priority)
    }

    /// What the calls inside attempt `number` take over.
    #[inline]
    pub fn inherited(&self, number: u32) -> Inherited {
        Inherited {
            number,
            deadline: self.lane.deadline,
            priority: self.priority(),
            is_in_transaction: self.facts.is_transaction || nesting::is_in_transaction(),
            effect: self.facts.effect,
            policy: Some(Address::of(&*self.rules().identity)),
            bulkhead: self.lane.bulkhead,
            probed_circuit: self.lane.probed_circuit,
        }
    }

    /// Whether attempts run away from the caller's task.
    #[inline]
    pub fn is_in_background(&self) -> bool {
        self.facts.detaches || (self.rules().needs.background && self.facts.connection.is_none())
    }

    /// Adds headers to the answer that a route's caller gets, whatever becomes of `outcome`.
    pub fn add_response_headers(
        &mut self,
        outcome: Option<&mut Outcome>,
        headers: Option<HeaderMap>,
    ) {
        if let Some(headers) = headers {
            self.request.add_response_headers(outcome, headers);
        }
    }

    /// Drops all that goes outwards together with an outcome.
    pub fn discard_outcome(&mut self) {
        self.request.take_output();
        (self.guards, self.deferred) = (None, None);
    }

    /// Counts one more attempt, and gives its number.
    #[inline]
    pub fn count_attempt(&mut self) -> u32 {
        let number = self.history.attempts;
        self.history.attempts = number.saturating_add(1);
        self.begun.number = Some(number);
        number
    }

    /// Polls an inner step, and says whether an attempt began in that poll.
    #[inline]
    pub fn poll_watching(
        &mut self,
        inner: &mut impl Step<Set>,
        cx: &mut Context<'_>,
    ) -> (Poll<Outcome>, Begun) {
        let before = std::mem::take(&mut self.begun);
        let (polled, begun) = (inner.poll(self, cx), self.begun);
        // A step further out may be watching too.
        self.begun.number = begun.number.or(before.number);
        self.begun.is_launched |= before.is_launched;
        (polled, begun)
    }

    /// Ends the call, or this lane of it, without an attempt.
    #[cold]
    pub fn refuse(&self, refusal: Refusal) -> Outcome {
        self.refuse_as(refusal, |refused| &mut refused.circuit_breaker)
    }

    /// Like [`refuse`](Self::refuse), for a strategy other than the breaker that refuses as an open
    /// circuit does.
    /// `own` picks the strategy's count in the status.
    #[cold]
    pub fn refuse_as(&self, refusal: Refusal, own: fn(&mut Refusals) -> &mut u64) -> Outcome {
        self.reporter().refused(refusal, own);
        Outcome::Refused(Box::new(refusal))
    }

    #[inline(always)]
    pub fn now(&mut self) -> Moment {
        match self.now {
            Some(now) => now,
            None => self.read_clock(),
        }
    }

    /// Takes this moment for the call's start.
    #[inline]
    pub fn start_clock(&mut self) {
        self.history.started = self.now();
        self.history.last_launch = self.history.started;
    }

    /// Says that the user's code has run, which may have taken any time.
    pub fn forget_time(&mut self) {
        self.now = None;
    }

    #[inline(never)]
    fn read_clock(&mut self) -> Moment {
        *self.now.insert(self.request.clock().map_or_else(Moment::now, ThreadClock::now))
    }

    /// Is ready if the call's timer has just fired at or after `at`. It does not read the clock.
    /// Otherwise the call is woken then, provided that a step asks again in each poll. A call has
    /// one timer, which is set for the earliest moment that was asked for.
    #[inline]
    pub fn poll_until(&mut self, at: Moment) -> Poll<()> {
        if at <= self.due {
            return Poll::Ready(());
        }
        self.wake_at = self.wake_at.min(at);
        Poll::Pending
    }

    /// Sets the call's timer for what its steps are waiting for. If that has come, it gets the
    /// context ready for them to be polled again.
    pub fn poll_timer(&mut self, alarm: &mut Alarm, cx: &mut Context<'_>) -> Poll<()> {
        let at = self.wake_at;
        if at == Moment::NEVER {
            alarm.clear();
            return Poll::Pending;
        }
        match self.request.clock() {
            Some(clock) => ready!(clock.poll_until(at)),
            None => ready!(alarm.poll_until(at, cx)),
        }
        self.now = None;
        (self.due, self.wake_at) = (self.now().max(at), Moment::NEVER);
        self.lane.deadline = nesting::deadline();
        Poll::Ready(())
    }

    /// The policy and operation, for an error.
    pub fn origin(&self) -> Origin {
        let origin = self.reporter().origin();
        let origin = if self.facts.is_grpc { origin.for_grpc() } else { origin.clone() };
        match &self.history.trail {
            Some(trail) => origin.with_attempts(trail.attempts(self.history.started)),
            None => origin,
        }
    }

    /// The dependency's own error, under the wrappers of nested policies and of the user.
    pub fn unwrap_nested<'e>(&self, error: &'e Sealed) -> Unwrapped<'e> {
        self.rules().look_inside(self.request.unwrap_nested(error))
    }

    /// A failure as predicates and hooks see it.
    pub fn view<'f>(&self, failure: &'f Failure) -> FaultView<'f> {
        let view = failure.fault.view(|error| self.unwrap_nested(error).fault);
        let is_unknown = failure.verdict.is_presumed && self.rules().code.break_if.is_empty();
        FaultView {
            status: view.status.or(failure.verdict.status),
            grpc: view.grpc.or(failure.verdict.grpc),
            cause: failure.verdict.cause.as_deref(),
            unknown_type: is_unknown.then(|| self.request.types().error_name),
            ..view
        }
    }

    /// Whether it is unknown if a transaction was committed.
    pub fn is_in_doubt(&self) -> bool {
        self.request.transaction().is_in_doubt || self.history.has_commit_in_doubt()
    }

    /// Whether a fault would go to a fallback.
    pub fn may_fall_back(&self) -> bool {
        let fallbacks = &self.rules().code.fallbacks;
        (self.facts.has_fallback || fallbacks.iter().any(|fallback| self.fits(fallback)))
            && self.allowed_attempts() != Attempts::One
    }

    /// Whether a fallback takes this call's error, and gives what its caller expects.
    pub fn fits(&self, fallback: &BoxFallback) -> bool {
        let types = self.request.types();
        (types.adopts)(fallback.output)
            && fallback.error.is_none_or(|error| error == types.error)
            && (!fallback.wants_head || self.facts.has_head)
    }
}
