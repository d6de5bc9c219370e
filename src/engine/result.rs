//! Turns what an attempt returned into an outcome.
//!
//! 1. The user's classifier gives the verdict, or else the built-in rules do.
//! 2. The request amends it with what only it knows, such as a failed upload.
//! 3. So do the policy calls that were made inside the attempt.

use std::time::Duration;

use super::invoker::Reply;
use super::nesting::{self, Ended, Report};
use super::{Attempts, Invoker, OutcomeOf, Protocol, StepContext};
use crate::engine::classify;

use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Health, Resend, Verdict};
use crate::errors::{self, Fault, FaultView, Kind};
use crate::telemetry::OperationId;
use crate::util::time::Moment;

/// `number` says which attempt this was, and `nested` what happened inside it.
#[inline(always)]
pub fn classify<Set, Inv: Invoker>(
    reply: Reply<Inv>,
    number: u32,
    nested: Report,
    call: &mut StepContext<'_, Set, Inv>,
) -> OutcomeOf<Inv> {
    let reply = match reply {
        Ok(reply) => reply,
        Err(error) => return failed(error, nested, call),
    };
    let rules = call.rules();
    if let OperationId::Unlisted(origin) = call.operation
        && call.protocol.proves_operation(&reply)
    {
        rules.identity.operations.prove(origin);
    }
    let verdict =
        match (rules.classify_value(&reply), call.protocol.classify(&reply, number, rules)) {
            // A nested give-up stays one, whatever the user's classifier says.
            (_, Some(ours)) if ours.nested.is_some() => ours,
            (Some(users), _) if !users.fault => return call.succeed(Inv::Protocol::accept(reply)),
            (Some(users), Some(ours)) => overrule(ours, users),
            (Some(verdict), None) => verdict,
            (None, Some(verdict)) if verdict.fault => beside_sql(verdict, call),
            _ if rules.is_fault(&reply) => Verdict::fault(),
            (None, Some(verdict)) => verdict,
            (None, None) => return call.succeed(Inv::Protocol::accept(reply)),
        };
    let fault = match (verdict.grpc, verdict.status) {
        (Some(code), _) => Fault::Grpc { code },
        (None, Some(status)) => Fault::Status { status, retry_after: verdict.retry_after },
        (None, None) => Fault::Value,
    };
    let verdict = apply_nested_report(nested, call.protocol.amend(verdict, None), call);
    Outcome::failed(fault, Some(Inv::Protocol::accept(reply)), verdict)
}

/// The user's verdict on a response, with what its server has said.
#[cold]
fn overrule(ours: Verdict, users: Verdict) -> Verdict {
    let is_forbidden = ours.fault && ours.resend == Resend::Never;
    Verdict {
        status: ours.status,
        grpc: ours.grpc,
        retry_after: ours.retry_after.max(users.retry_after),
        resend: if is_forbidden { Resend::Never } else { users.resend },
        ..users
    }
}

#[cold]
#[inline(never)]
fn failed<Set, Inv: Invoker>(
    error: Inv::Error,
    nested: Report,
    call: &StepContext<'_, Set, Inv>,
) -> OutcomeOf<Inv> {
    if let Some(open) = call.invoker.error_opener() {
        errors::introduce(open);
    }
    let (unwrapped, rules) = (call.unwrap_nested(&error), call.rules());
    let is_in_doubt = unwrapped.give_up.is_some_and(|give_up| give_up.kind == Kind::CommitUnknown);
    let verdict = match rules.classify(&unwrapped.fault) {
        Some(users) if !is_in_doubt => users,
        _ => {
            let known = classify::error(unwrapped, rules).map(|verdict| beside_sql(verdict, call));
            let ours = known.unwrap_or_else(|| Verdict {
                retry_after: unwrapped.retry_after,
                ..presume(&unwrapped.fault, nested, call)
            });
            let ours = classify::excuse(call.invoker.amend(ours), &unwrapped.fault);
            apply_nested_report(nested, ours, call)
        }
    };
    let verdict = call.protocol.amend(verdict, Some(&unwrapped.fault));
    Outcome::failed(Fault::Error(error), None, verdict)
}

/// In a call that runs SQL, an HTTP fault is another dependency's. It says nothing against the
/// database, nor that the statements before it have not run. Only a driver's verdict has a cause.
#[cold]
fn beside_sql<Set, Inv: Invoker>(verdict: Verdict, call: &StepContext<'_, Set, Inv>) -> Verdict {
    if !call.is_sql() || verdict.cause.is_some() {
        return verdict;
    }
    match verdict.resend {
        Resend::Always | Resend::IfRepeatable => verdict.neutral().resend(Resend::IfIdempotent),
        _ => verdict.neutral(),
    }
}

/// The verdict on an error that no classifier knows.
fn presume<Set, Inv: Invoker>(
    fault: &FaultView<'_>,
    nested: Report,
    call: &StepContext<'_, Set, Inv>,
) -> Verdict {
    let follows_give_up = nested.last.and_then(Ended::give_up).is_some();
    match call.invoker.presume() {
        Some(verdict) => verdict,
        None if call.is_sql() && !follows_give_up => {
            classify::unknown_sql_error(fault, std::any::type_name::<Inv::Error>(), call.rules())
        }
        None => Verdict::fault(),
    }
}

/// The outcome of an attempt whose service failed in `poll_ready`, so that nothing was sent.
#[cold]
pub fn never_ready<Set, Inv: Invoker>(
    error: Inv::Error,
    call: &mut StepContext<'_, Set, Inv>,
) -> OutcomeOf<Inv> {
    let mut outcome = failed(error, Report::EMPTY, call);
    if let Outcome::Failed(failure) = &mut outcome {
        failure.verdict.resend = Resend::Always;
        update_history(&mut failure.verdict, call);
    }
    outcome
}

/// Amends a verdict with what the policy calls inside the attempt have reported.
#[cold]
fn apply_nested_report<Set, Inv: Invoker>(
    nested: Report,
    mut verdict: Verdict,
    call: &StepContext<'_, Set, Inv>,
) -> Verdict {
    if !verdict.is_failure() {
        return verdict;
    }
    verdict.echoes_deadline |= nested.last == Some(Ended::TooLate);
    if verdict.nested.is_some() {
        return verdict;
    }
    if nested.has_run_unsafe_call && verdict.resend == Resend::Always {
        verdict.resend = Resend::IfRepeatable;
    }
    if let Some(give_up) = nested.last.and_then(Ended::give_up) {
        return classify::nested(give_up, verdict, call.rules());
    }
    if let Some(Ended::Failed { is_neutral, is_final, wait }) = nested.last {
        verdict.retry_after = verdict.retry_after.max(wait.get());
        if is_neutral {
            verdict.health = Health::Neutral;
        }
        // A job comes back much later, when the server may well think otherwise.
        if is_final && Inv::ATTEMPTS != Attempts::One {
            verdict.resend = Resend::Never;
        }
    }
    verdict
}

/// Notes what a failed attempt means for the call's other attempts.
#[cold]
pub fn update_history<Set, Inv: Invoker>(
    verdict: &mut Verdict,
    call: &mut StepContext<'_, Set, Inv>,
) {
    // The error may have come from a task that no nesting context reaches.
    if verdict.nested.is_some_and(|give_up| give_up.kind == Kind::CommitUnknown) {
        call.history.is_in_doubt = true;
        nesting::report_doubt();
    }
    if call.history.has_commit_in_doubt() && !call.invoker.is_in_doubt() {
        (verdict.health, verdict.resend) = (Health::Neutral, Resend::Never);
    }
    if !verdict.fault {
        return;
    }
    call.history.never_ran += u32::from(verdict.resend == Resend::Always);
    let not_before = match verdict.retry_after {
        _ if verdict.resend == Resend::Never => Moment::NEVER,
        Some(wait) if wait > call.rules().needs.max_delay() => Moment::NEVER,
        Some(wait) => call.now() + wait,
        None => return,
    };
    call.history.not_before = call.history.not_before.max(not_before);
}

/// Whether a failure is the same event as one of this call's timeouts, and must end the same way.
///
/// A server that was told the deadline may enforce it a tick before we do. So may a nested policy.
/// And an attempt that blocks its thread can only fail after the deadline.
#[cold]
pub fn is_our_timeout<Set, Inv: Invoker>(
    verdict: &mut Verdict,
    call: &mut StepContext<'_, Set, Inv>,
) -> bool {
    const TICKS: Duration = Duration::from_millis(3);

    if call.lane.deadline.is_none() {
        return false;
    }
    let (now, at) = (call.now(), call.lane.deadline.at());
    let is_due = match verdict.echoes_deadline {
        true => now + TICKS >= at,
        false => Inv::BLOCKS && verdict.fault && now >= at,
    };
    if !is_due {
        return false;
    }
    if call.lane.deadline.is_before(nesting::deadline()) {
        return true;
    }
    // The deadline is an enclosing policy's, which may have left this attempt to finish.
    let why = call.lane.deadline.reason(at).after_running(now.since(call.history.started));
    if !why.blames() {
        verdict.health = Health::Neutral;
    }
    false
}
