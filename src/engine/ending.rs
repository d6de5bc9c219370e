//! Turns the outermost step's outcome into what the caller and the enclosing policy get.

use super::nesting::{self, Address, Ended, Report};
use super::{Attempts, CallResult, Review, Stack, StepContext};
use crate::errors::outcome::{Exhausted, Failure, Outcome};
use crate::errors::verdict::{Effect, Health, Overlap, Resend};
use crate::errors::{Fault, GiveUp, Kind, PolicyError};
use crate::telemetry::{Ending, event};

impl<Set: Stack> StepContext<'_, Set> {
    /// What an enclosing policy is to hear of a call that ends in `outcome`.
    pub fn ending(&self, outcome: &Outcome) -> Ended {
        let standalone = self.rules().identity.is_standalone();
        let gave_up = |kind, retry_after| GiveUp { kind, retry_after, standalone }.into();
        let failure = match outcome {
            Outcome::Failed(failure) => failure,
            Outcome::Refused(refusal) => {
                return refusal.into_error::<()>(self.reporter().origin().clone()).give_up().into();
            }
            Outcome::Replaced(result) if result.is_err() => {
                return self
                    .history
                    .trail
                    .as_ref()
                    .and_then(|it| it.replaced)
                    .unwrap_or(Ended::Answered);
            }
            Outcome::Replaced(_) | Outcome::Success => return Ended::Answered,
        };
        let verdict = &failure.verdict;
        let timed_out = matches!(failure.fault, Fault::Timeout { .. });
        match (failure.exhausted, verdict.nested) {
            _ if self.is_in_doubt() => gave_up(Kind::CommitUnknown, None),
            (_, nested) if verdict.echoes_deadline && (timed_out || nested.is_some()) => {
                Ended::TooLate
            }
            (Some(Exhausted::Retries(_)), _) => gave_up(Kind::RetryExhausted, verdict.retry_after),
            (Some(Exhausted::Hedges(_)), _) => gave_up(Kind::HedgingExhausted, verdict.retry_after),
            (None, Some(give_up)) => give_up.into(),
            _ if timed_out => gave_up(Kind::Timeout, None),
            _ if verdict.fault => Ended::Failed {
                // A single layer does not know what the layers around it count.
                is_neutral: verdict.health == Health::Neutral && !standalone,
                is_final: verdict.resend == Resend::Never,
                wait: verdict.retry_after.into(),
            },
            _ => Ended::Answered,
        }
    }
}

/// Tells the attempt that this call was made in, if there is one, that it is over.
#[inline]
pub fn report_outwards<Set: Stack>(last: Option<Ended>, call: &mut StepContext<'_, Set>) {
    if nesting::is_in_attempt() {
        // A single layer cannot know which errors the layers around it classify as never sent.
        let has_run_unsafe_call = call.history.attempts > call.history.never_ran
            && call.facts.overlap != Overlap::Safe
            && !call.rules().identity.is_standalone();
        nesting::report(Report { last, has_run_unsafe_call, ..Report::EMPTY });
        if nesting::is_in_transaction() && !call.facts.is_joined {
            let policy = Address::of(&*call.rules().identity);
            nesting::report_time(policy, call.now().since(call.history.started));
        }
    }
}

/// Deals with every outcome but a plain success.
#[cold]
pub fn conclude<Set: Stack>(
    outcome: Outcome,
    call: &mut StepContext<'_, Set>,
) -> (CallResult, Ending) {
    report_outwards(Some(call.ending(&outcome)), call);
    let origin = call.origin();
    let is_trouble = match &outcome {
        _ if call.is_over_quota => false,
        Outcome::Refused(refusal) => {
            !refusal.into_error::<()>(origin.clone()).give_up().is_deliberate()
        }
        Outcome::Failed(failure) => {
            failure.verdict.is_failure() && failure.verdict.nested.is_none()
        }
        // A fallback has run. Without a failed attempt, it may have stood in for a quota's refusal.
        _ => call.history.recorded() > 0,
    };
    let was_fault = matches!(&outcome, Outcome::Failed(failure) if failure.verdict.is_failure());
    let is_spent = matches!(&outcome, Outcome::Failed(failure) if is_spent(failure, call));
    let is_replaced = matches!(outcome, Outcome::Replaced(_));
    let result = match outcome {
        Outcome::Success => unreachable!("a success never reaches `conclude`"),
        Outcome::Refused(refusal) => Err(refusal.into_error(origin.clone())),
        // If a nested COMMIT is in doubt, the caller gets the attempt's own result. Only a timeout
        // becomes `CommitUnknown`.
        Outcome::Failed(failure)
            if call.request.transaction().is_in_doubt
                || (call.is_in_doubt() && matches!(failure.fault, Fault::Timeout { .. })) =>
        {
            Err(PolicyError::CommitUnknown { origin: origin.clone(), cause: failure.fault })
        }
        Outcome::Failed(mut failure) => {
            if call.facts.attempts == Attempts::One {
                review_job(&mut failure, call);
            }
            // The response to a nested give-up says more than we could, above all of a COMMIT.
            let is_own = failure.verdict.nested.is_none() && !call.is_in_doubt();
            if failure.verdict.fault && is_own && call.facts.faults_are_errors {
                failure.value = None;
            }
            failure.into_result(origin.clone(), call.rules().needs.prefers_last_outcome)
        }
        Outcome::Replaced(result) => *result,
    };
    let result = result.map(|value| call.request.set_output(value));
    if is_spent {
        call.request.mark_exhausted();
    }
    let ending = match &result {
        _ if is_replaced => Ending::Fallback,
        Ok(_) if was_fault => Ending::Failure,
        Ok(_) => Ending::Success,
        Err(error) => error.kind().into(),
    };
    call.reporter().failed(&origin, ending, is_trouble, call.now());
    (result, ending)
}

/// Tells a job, whose queue makes its next attempt, whether one is worth making.
fn review_job<Set: Stack>(failure: &mut Failure, call: &mut StepContext<'_, Set>) {
    // The time ran out in our queue.
    if call.history.attempts == 0 {
        return;
    }
    // A nested policy has given up for now, and a job is there to try later.
    let is_nested = failure.verdict.nested.is_some() && !call.is_in_doubt();
    // A queue delivers a job at least once, so it may follow a write or a timeout.
    let timed_out = matches!(failure.fault, Fault::Timeout { .. });
    // A new connection repeats nothing that was sent on the last one.
    let is_allowed =
        timed_out || call.facts.connection.is_some() || call.allows(failure.verdict.resend);
    let is_worthwhile =
        (failure.verdict.fault && is_nested) || (is_allowed && call.wants_retry(failure));
    if is_worthwhile && call.facts.connection.is_some() {
        // No caller ever sees this fault.
        event!(warn, call.reporter(), fault = %call.view(failure), "the connection has failed");
    }
    failure.value.take_if(|_| failure.verdict.fault);
    call.request.review(match is_worthwhile {
        true => Review::Worthwhile { not_before: failure.verdict.retry_after.unwrap_or_default() },
        false => Review::Hopeless,
    });
}

/// Whether a remote caller is not to try again: this policy, a nested one or a server further on
/// has had its tries, or another would repeat a write.
fn is_spent<Set: Stack>(failure: &Failure, call: &StepContext<'_, Set>) -> bool {
    let elsewhere = match failure.verdict.nested {
        Some(nested) => matches!(nested.kind, Kind::RetryExhausted | Kind::HedgingExhausted),
        None => failure.verdict.resend == Resend::Never,
    };
    let has_tried = call.history.attempts > 1 || failure.exhausted.is_some();
    // Only the caller of a POST knows that it has asked for a write.
    let hides_write = call.has_written() && !matches!(call.effect(), Effect::Write(_));
    failure.verdict.fault && (has_tried || elsewhere || hides_write || call.is_in_doubt())
}
