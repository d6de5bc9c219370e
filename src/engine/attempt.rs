//! The innermost step: one attempt.

use std::task::{Context, Poll, ready};

use super::nesting::{self, Report, Scope};
use super::result::Judge;
use super::rules::Rules;
use super::{
    Attempt, Background, BackgroundAttempt, Cancel, Launch, Orphan, Stack, Step, StepContext,
    result,
};
use crate::errors::Fault;
use crate::errors::outcome::{Failure, Outcome};
use crate::errors::verdict::{Effect, Resend, Verdict};
use crate::telemetry::Warning;
use crate::util::time::Moment;

#[derive(Default)]
pub struct AttemptStep {
    phase: Phase,
    /// Which of the call's attempts this is, from `Readying` on.
    number: u32,
    /// Set while it runs in the background. Otherwise the request holds its future.
    away: Option<Box<BackgroundAttempt>>,
    scope: Scope,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Idle,
    /// It waits for the service's `poll_ready`.
    Readying,
    Running,
    /// It has ended because its time was up, and waits for the timeout's step to say so.
    Overdue,
}

impl<Set: Stack> Step<Set> for AttemptStep {
    fn poll(&mut self, call: &mut StepContext<'_, Set>, cx: &mut Context<'_>) -> Poll<Outcome> {
        let is_new = self.phase != Phase::Running;
        if is_new && let Err(outcome) = ready!(self.poll_ready(call, cx)) {
            return Poll::Ready(outcome);
        }
        let Self { phase, number, away, scope } = self;
        if is_new && let Err(outcome) = begin(scope, call) {
            return Poll::Ready(outcome);
        }
        // The user's code is about to run, and may take any time.
        call.now = None;
        let entered = scope.enter(call.inherited(*number), call.history.writes.as_ref());
        if is_new {
            let attempt = Attempt {
                number: *number,
                deadline: call.lane.deadline,
                endpoint: call.lane.endpoint.take(),
            };
            let background = call.is_in_background().then(|| background(call));
            match call.request.launch(attempt, background) {
                Launch::Here(()) if call.is_in_background() && !call.facts.detaches => {
                    warn_of_borrowing(call.rules());
                }
                Launch::Here(()) => {}
                Launch::Away(launched) => *away = Some(launched),
            }
            (*phase, call.begun.is_launched) = (Phase::Running, true);
        }
        let (rules, operation) = (call.rules(), call.operation);
        let judge = Judge { number: *number, rules, operation, facts: call.facts };
        let polled = call.request.poll_attempt(away.as_deref_mut(), entered, &judge, cx);
        let report = read_report(scope, call, cx);
        if call.orphan == Orphan::Idle && polled.is_pending() {
            call.orphan = Orphan::Running;
        }
        let returned = ready!(polled);

        (*phase, *away) = (Phase::Idle, None);
        let mut outcome = result::outcome(returned, report, call);
        let Outcome::Failed(failure) = &mut outcome else {
            end(scope, call);
            return Poll::Ready(outcome);
        };
        settle_write(scope, failure, call);
        if failure.verdict.fault {
            scope.revoke(Cancel::Neutral);
        }
        end(scope, call);
        if result::is_our_timeout(&mut failure.verdict, call) {
            *phase = Phase::Overdue;
            return Poll::Pending;
        }
        result::update_history(&mut failure.verdict, call);
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(&mut self, call: &mut StepContext<'_, Set>, why: Cancel) -> Cancel {
        let Self { phase, number, away, scope } = self;
        let was_here = *phase == Phase::Running && away.is_none();
        let mut why = why.after_waiting(call.protocol().waited_for_caller());
        if std::mem::replace(phase, Phase::Idle) == Phase::Readying {
            call.history.readying -= 1;
            // Hedges share the service, and another may still be waiting for it.
            if call.history.readying == 0 {
                call.request.withdraw();
            }
        }
        let mut away = away.take();
        if away.as_ref().is_some_and(|away| !away.has_begun()) {
            why = Cancel::Neutral;
        }
        // A hedge may have ended in a give-up that nobody has read yet. That binds the other lanes.
        let give_up = scope.report(None).and_then(|(report, _)| report.last?.give_up());
        if give_up.is_some() && away.as_ref().is_some_and(|away| away.has_ended()) {
            call.history.not_before = Moment::NEVER;
        }
        // What the total timeout leaves behind may finish. Anything else is told to stop.
        if away.is_some() && call.now() >= call.lane.total_timeout_at {
            away = None;
            end(scope, call);
        }

        let entered = scope.enter(call.inherited(*number), None);
        if was_here {
            nesting::cancelling(why, || call.request.drop_attempt(*number));
        }
        drop(entered);
        scope.revoke(why);
        // The database is idle while a transaction's body waits for another dependency.
        if call.facts.is_transaction {
            why = why.after_waiting(scope.time_elsewhere());
        }
        end(scope, call);
        if let Some(away) = away {
            away.stop();
        }
        if was_here { why.after_waiting(call.request.waited_for_connection()) } else { why }
    }
}

impl AttemptStep {
    /// Waits until the attempt may start, or gives the outcome of one that cannot.
    #[inline(always)]
    fn poll_ready<Set: Stack>(
        &mut self,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Outcome>> {
        if self.phase == Phase::Overdue || call.orphan != Orphan::No {
            return Poll::Pending;
        }
        if !call.lane.deadline.is_none() && call.now() >= call.lane.deadline.at() {
            // A slot or a retry came due together with our timeout, whose step is about to fire.
            if call.lane.deadline.is_before(nesting::deadline()) {
                return Poll::Pending;
            }
            self.cancel(call, Cancel::Neutral);
            return Poll::Ready(Err(call.too_late()));
        }
        if call.facts.reads_body_first && ready!(call.protocol_mut().poll_body(cx)).is_err() {
            let verdict = Verdict::fault().neutral().resend(Resend::Never);
            return Poll::Ready(Err(Outcome::failed(Fault::RequestBody, None, verdict)));
        }
        let Self { phase, number, .. } = self;
        if *phase == Phase::Idle {
            (*phase, *number) = (Phase::Readying, call.count_attempt());
            call.history.readying += 1;
        }
        let readiness = ready!(call.request.poll_ready(call.lane.endpoint.as_ref(), cx));
        *phase = Phase::Idle;
        call.history.readying -= 1;
        if let Err(error) = readiness {
            return Poll::Ready(Err(result::never_ready(error, call)));
        }

        if !call.lane.deadline.is_none() {
            call.history.last_launch = call.now();
        }
        Poll::Ready(Ok(()))
    }
}

/// Tells the enclosing attempts of one that is about to start, or gives the outcome of a write that
/// they rule out.
#[inline]
fn begin<Set: Stack>(scope: &mut Scope, call: &mut StepContext<'_, Set>) -> Result<(), Outcome> {
    if !nesting::is_in_attempt() {
        return Ok(());
    }
    scope.nest();
    // The call may be using the connection of the transaction around it, so it is not hedged.
    call.history.has_transaction |= nesting::is_in_transaction();
    if call.facts.is_transaction {
        nesting::report(Report { has_transaction: true, ..Report::EMPTY });
    }
    // A transaction that can no longer commit is no write.
    if let Effect::Write(id) = call.effect()
        && !(call.facts.sees_commit && scope.is_revoked())
        && !scope.begin_write(id)
    {
        scope.end();
        call.history.never_ran += 1;
        let verdict = Verdict::fault().neutral().resend(Resend::Never);
        return Err(Outcome::failed(Fault::DuplicateWrite, None, verdict));
    }
    Ok(())
}

#[inline]
fn read_report<Set: Stack>(
    scope: &Scope,
    call: &mut StepContext<'_, Set>,
    cx: &Context<'_>,
) -> Report {
    let waker = call.lane.is_hedged.then(|| cx.waker());
    let Some((report, writes)) = scope.report(waker) else { return Report::EMPTY };
    call.history.writes.get_or_insert_with(|| writes.clone());
    call.history.has_transaction |= report.has_transaction;
    report
}

/// Corrects what the enclosing attempts know of this one, by what its failure shows.
#[cold]
fn settle_write<Set: Stack>(scope: &mut Scope, failure: &Failure, call: &StepContext<'_, Set>) {
    let verdict = &failure.verdict;
    // A database that answers with the code of a fault has not run the statement, or has undone it.
    let has_code = call.is_sql() && verdict.cause.is_some();
    match verdict.resend {
        _ if !verdict.fault => {}
        Resend::Always | Resend::AsTransaction => scope.undo_write(),
        Resend::IfRepeatable if has_code => scope.undo_write(),
        // Only the error shows that this closure was a write.
        Resend::IfIdempotent if call.effect() == Effect::Unknown => {
            scope.begin_write(None);
        }
        _ => {}
    }
}

#[inline]
fn end<Set: Stack>(scope: &mut Scope, call: &mut StepContext<'_, Set>) {
    if call.facts.sees_commit {
        // If it came as far as COMMIT, that has put a write of its own on record.
        scope.undo_write();
    }
    if let Some((report, loan)) = scope.end() {
        call.history.has_transaction |= report.has_transaction;
        call.unreturned_loan = loan;
    }
}

#[cold]
fn background<Set: Stack>(call: &StepContext<'_, Set>) -> Background {
    Background {
        deadline: call.lane.deadline,
        hold: call.lane.hold.clone(),
        hedged: call.lane.is_hedged,
        threads: call.rules().resources.threads.clone(),
    }
}

#[cold]
fn warn_of_borrowing(rules: &Rules) {
    let message = format_args!(
        "the timeout is pessimistic, but a closure that may borrow cannot run in the background; \
         use the `_owned` form"
    );
    rules.identity.warn_once(Warning::CannotDetach, message);
}
