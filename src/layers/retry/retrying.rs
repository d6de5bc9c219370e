//! The state of a call after its first fault: whether it is retried, and the wait until then.

use std::ops::ControlFlow::{self, Break, Continue};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::HeaderMap;

use super::Retry;
use super::builder::{NextAttempt, Preparation, Prepare};
use crate::engine::nesting::Inherited;
use crate::engine::{Attempts, Denial, Has, Nesting, StepContext};
use crate::errors::outcome::{Exhausted, Failure, Outcome, Refusal};
use crate::errors::verdict::{Effect, Health, Resend};
use crate::telemetry::{Hook, Metric, event};
use crate::util::time::Moment;

pub static RETRIES: Metric = Metric::new("resilience_retry_attempts_total", "Retries made.");

/// How many kinds of fault a call remembers for [`NextAttempt::is_repeat`].
const MOST_CAUSES: usize = 32;

#[derive(Default)]
pub struct Retrying {
    /// The retries so far, except those that are counted in `conflicts`.
    retries: u32,
    /// The retries after a conflict, if the `sql` table gives those a count of their own.
    conflicts: u32,
    /// When the latest retry starts, or started.
    resume_at: Moment,
    /// Whether some attempt has ended in a fault that counts against the dependency.
    pub dependency_failed: bool,
    stage: Stage,
}

/// Where a retry stands. Until it starts, each stage keeps the failure that the call ends with if
/// the retry is ruled out.
#[derive(Default)]
enum Stage {
    /// The user's `before_retry` runs. The failure still has its response.
    Preparing(Preparation, Box<Failure>),
    Waiting(Box<Failure>),
    /// The backoff is over, but the attempt has not begun. It may be waiting for a rate limit permit.
    Entering(Box<Failure>),
    /// The inner steps are being polled. Only an attempt that panics leaves the retry here.
    Starting,
    #[default]
    Attempting,
}

impl Retrying {
    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Preparing(..) | Stage::Waiting(_))
    }

    /// Returns the last failure if the retry's attempt is yet to begin. The step hands it to
    /// [`after_poll`](Self::after_poll).
    pub fn before_poll(&mut self) -> Option<Box<Failure>> {
        match std::mem::replace(&mut self.stage, Stage::Starting) {
            Stage::Entering(last) => Some(last),
            other => {
                self.stage = other;
                None
            }
        }
    }

    /// Counts the retry once its attempt has begun, since nothing can rule it out after that. If
    /// the rate limiter has refused it, this returns the failure that the call ends with.
    #[cold]
    pub fn after_poll<Set: Has<Retry>>(
        &mut self,
        mut last: Box<Failure>,
        polled: &Poll<Outcome>,
        has_begun: bool,
        call: &mut StepContext<'_, Set>,
    ) -> Option<Box<Failure>> {
        if has_begun {
            self.count_if_started(call);
            return None;
        }
        if let Poll::Ready(Outcome::Refused(refusal)) = polled {
            call.refund();
            if matches!(**refusal, Refusal::RateLimit { .. }) {
                // The refused retry is among those in `made`, and the first attempt is not.
                let calls = self.made();
                last.exhausted = (calls > 1).then_some(Exhausted::Retries(calls));
                self.stage = Stage::Attempting;
                return Some(last);
            }
        }
        self.stage = Stage::Entering(last);
        None
    }

    pub fn count_if_started<Set: Has<Retry>>(&mut self, call: &StepContext<'_, Set>) {
        if matches!(self.stage, Stage::Starting) {
            self.stage = Stage::Attempting;
            call.reporter().count(&RETRIES);
            call.rules().identity.traffic.count(|tally| tally.retries += 1);
        }
    }

    /// Puts the retry back to waiting if the server told another lane to wait or to stop before
    /// this attempt began. If this returns true, the caller must cancel the inner steps.
    #[inline(never)]
    pub fn returns_to_waiting<Set: Has<Retry>>(&mut self, call: &mut StepContext<'_, Set>) -> bool {
        let must = matches!(self.stage, Stage::Entering(_)) && call.now() < call.history.not_before;
        if must && let Stage::Entering(last) = std::mem::take(&mut self.stage) {
            self.stage = Stage::Waiting(last);
        }
        must
    }

    pub fn running_for(&self, now: Moment) -> Duration {
        if self.is_waiting() { Duration::ZERO } else { now.since(self.resume_at) }
    }

    fn made(&self) -> u32 {
        self.retries.saturating_add(self.conflicts)
    }

    /// Waits until the retry may start, or returns the outcome that ends the call without it.
    #[inline(never)]
    pub fn poll_wait<Set: Has<Retry>>(
        &mut self,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<ControlFlow<Outcome>> {
        if !self.is_waiting() {
            return Poll::Ready(Continue(()));
        }
        let may_wait = call.may_wait(cx);
        let is_called_off = may_wait && !ready!(self.poll_prepare(call, cx));
        // A server's wait binds every lane, whichever of them it was given to.
        let may_retry =
            may_wait && !is_called_off && call.history.not_before < call.lane.deadline.at();
        self.resume_at = self.resume_at.max(call.history.not_before);
        if may_retry && self.resume_at > call.now() {
            ready!(call.poll_until(self.resume_at));
        }
        // A task that the failed attempt left behind may have written during the wait.
        let may_retry = may_retry && !call.has_written() && !call.is_in_doubt();
        Poll::Ready(match std::mem::take(&mut self.stage) {
            Stage::Preparing(_, mut last) | Stage::Waiting(mut last) if !may_retry => {
                call.refund();
                if is_called_off {
                    last.verdict.resend = Resend::Never;
                }
                Break(Outcome::Failed(last))
            }
            Stage::Preparing(_, last) | Stage::Waiting(last) => {
                self.stage = Stage::Entering(last);
                Continue(())
            }
            Stage::Entering(_) | Stage::Starting | Stage::Attempting => Continue(()),
        })
    }

    /// Returns whether the user still wants the retry.
    fn poll_prepare<Set: Has<Retry>>(
        &mut self,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        let Stage::Preparing(preparation, _) = &mut self.stage else { return Poll::Ready(true) };
        call.forget_time();
        let Some(next) = ready!(preparation.as_mut().poll(cx)) else { return Poll::Ready(false) };
        call.history.has_changed_request |= !next.changes.is_empty();
        if let Some(headers) = call.protocol_mut().request_headers() {
            for (name, value) in &next.changes {
                _ = headers.try_insert(name, value.clone());
            }
        }
        self.resume_at = self.resume_at.max(call.now());
        if let Stage::Preparing(_, failure) = std::mem::take(&mut self.stage) {
            self.begin_wait(failure, call);
        }
        Poll::Ready(true)
    }

    fn next_attempt<Set: Has<Retry>>(
        failure: &Failure,
        call: &mut StepContext<'_, Set>,
    ) -> NextAttempt {
        let fault = call.view(failure);
        let causes = &mut call.own::<Retry>().causes;
        let is_repeat = causes.contains(&fault.cause_id());
        if !is_repeat && causes.len() < MOST_CAUSES {
            causes.push(fault.cause_id());
        }
        let headers = call.protocol_mut().request_headers().cloned().unwrap_or_default();
        NextAttempt { status: fault.status(), is_repeat, headers, changes: HeaderMap::new() }
    }

    /// Announces the retry, and releases the failed response.
    fn begin_wait<Set: Has<Retry>>(
        &mut self,
        mut failure: Box<Failure>,
        call: &mut StepContext<'_, Set>,
    ) {
        let (wait, fault) = (self.resume_at.since(call.now()), call.view(&failure));
        let (attempt, reporter) = (self.made(), call.reporter());
        event!(debug, reporter, attempt, ?wait, %fault, "retrying");
        reporter.hook(Hook::Retry, Some(fault), Some(attempt), Some(wait));
        failure.value = None;
        self.stage = Stage::Waiting(failure);
    }
}

impl Retry {
    /// Decides after a fault whether the call ends, or when it is retried.
    #[cold]
    pub(super) fn decide<Set: Has<Retry>>(
        &self,
        retrying: &mut Option<Box<Retrying>>,
        mut failure: Box<Failure>,
        call: &mut StepContext<'_, Set>,
    ) -> ControlFlow<Outcome, Moment> {
        if call.allowed_attempts() == Attempts::One || !call.may_resend(&failure) {
            return Break(Outcome::Failed(failure));
        }
        let retrying = retrying.get_or_insert_default();
        let made = retrying.made();
        let (options, count) = match &self.for_conflicts {
            Some(options) if failure.verdict.is_conflict() => (options, &mut retrying.conflicts),
            _ => (&self.options, &mut retrying.retries),
        };
        let has_more = *count < options.max_retries;
        if has_more && let Some(refusal) = failure.circuit_open {
            return Break(call.refuse(refusal));
        }
        // A backoff spares the endpoint that failed, so a retry at another endpoint needs none.
        let wait = if failure.has_alternative || failure.verdict.skips_backoff {
            Duration::ZERO
        } else {
            options.backoff(*count, fastrand::f64())
        };
        let at = match call.next_start(wait) {
            Some(at) if has_more => at,
            _ => {
                failure.exhausted = (made > 0).then(|| Exhausted::Retries(made.saturating_add(1)));
                return Break(Outcome::Failed(failure));
            }
        };
        if let Err(denial) = call.prepare_another(false) {
            if denial == Denial::OverBudget {
                failure.exhausted = Some(Exhausted::Retries(made.saturating_add(1)));
            }
            return Break(Outcome::Failed(failure));
        }
        *count += 1;
        retrying.resume_at = at;
        retrying.dependency_failed |=
            failure.verdict.health == Health::Bad && !failure.has_alternative;
        match call.rules().code.get::<Prepare>() {
            Some(prepare) => {
                let next = Retrying::next_attempt(&failure, call);
                // A write in `before_retry`, as for a token, must not rule out the retry.
                let inherited = call.inherited(call.history.attempts);
                let inherited = Inherited { effect: Effect::Idempotent, ..inherited };
                let preparation = Box::pin(Nesting::between_attempts(inherited, prepare(next)));
                retrying.stage = Stage::Preparing(preparation, failure);
            }
            None => retrying.begin_wait(failure, call),
        }
        Continue(at)
    }
}
