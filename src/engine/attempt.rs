//! The innermost step: one attempt.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::invoker::Reply;
use super::nesting::{self, Report, Scope};
use super::rules::Rules;
use super::{
    Attempt, Background, BackgroundAttempt, Cancel, FailureOf, Invoker, Launch, OutcomeOf,
    Protocol, Step, StepContext, result,
};
use crate::errors::Fault;
use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Effect, Resend, Verdict};
use crate::telemetry::Warning;

pin_project! {
    pub struct AttemptStep<Inv: Invoker> {
        phase: Phase,
        // Which of the call's attempts this is, from `Readying` on.
        number: u32,
        // While `Running`, one of these two is set.
        #[pin]
        here: Option<Inv::Future>,
        away: Option<Box<BackgroundAttempt<Reply<Inv>>>>,
        scope: Scope,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Idle,
    /// It waits for the service's `poll_ready`.
    Readying,
    Running,
    /// It has ended because its time was up, and waits for the timeout's step to say so.
    Overdue,
}

impl<Inv: Invoker> Default for AttemptStep<Inv> {
    #[inline]
    fn default() -> Self {
        Self { phase: Phase::Idle, number: 0, here: None, away: None, scope: Scope::default() }
    }
}

impl<Set, Inv: Invoker> Step<Set, Inv> for AttemptStep<Inv> {
    fn poll(
        mut self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<OutcomeOf<Inv>> {
        let is_new = self.phase != Phase::Running;
        if is_new && let Err(outcome) = ready!(self.as_mut().poll_ready(call, cx)) {
            return Poll::Ready(outcome);
        }
        let mut this = self.project();
        if is_new && let Err(outcome) = begin(this.scope, call) {
            return Poll::Ready(outcome);
        }
        // The user's code is about to run, and may take any time.
        call.now = None;
        let entered = this.scope.enter(call.inherited(*this.number), call.history.writes.as_ref());
        if is_new {
            let attempt = Attempt {
                number: *this.number,
                deadline: call.lane.deadline,
                endpoint: call.lane.endpoint.take(),
            };
            let background = call.is_in_background().then(|| background(call));
            match call.invoker.launch(call.protocol, attempt, background) {
                Launch::Here(future) => {
                    this.here.set(Some(future));
                    if call.is_in_background() && !Inv::DETACHES {
                        warn_of_borrowing(call.rules());
                    }
                }
                Launch::Away(away) => *this.away = Some(away),
            }
            *this.phase = Phase::Running;
        }
        let polled = match this.here.as_mut().as_pin_mut() {
            Some(future) => future.poll(cx),
            None => BackgroundAttempt::poll(this.away, cx),
        };
        drop(entered);
        let report = read_report(this.scope, call, cx);
        let reply = ready!(polled);

        this.here.set(None);
        *this.phase = Phase::Idle;
        let mut outcome = result::classify(reply, *this.number, report, call);
        let Outcome::Failed(failure) = &mut outcome else {
            end(this.scope, call);
            return Poll::Ready(outcome);
        };
        settle_write(this.scope, failure, call);
        if failure.verdict.fault {
            this.scope.revoke(Cancel::Neutral);
        }
        end(this.scope, call);
        if result::is_our_timeout(&mut failure.verdict, call) {
            *this.phase = Phase::Overdue;
            return Poll::Pending;
        }
        result::update_history(&mut failure.verdict, call);
        Poll::Ready(outcome)
    }

    #[cold]
    fn cancel(self: Pin<&mut Self>, call: &mut StepContext<'_, Set, Inv>, why: Cancel) -> Cancel {
        let mut this = self.project();
        let mut why = why.after_waiting(call.protocol.waited_for_caller());
        if std::mem::replace(this.phase, Phase::Idle) == Phase::Readying {
            call.history.readying -= 1;
            // Hedges share the service, and another may still be waiting for it.
            if call.history.readying == 0 {
                call.invoker.withdraw();
            }
        }
        let mut away = this.away.take();
        if away.as_ref().is_some_and(|away| !away.has_begun()) {
            why = Cancel::Neutral;
        }
        // What the total timeout leaves behind may finish. Anything else is told to stop.
        if away.is_some() && call.now() >= call.lane.total_timeout_at {
            away = None;
            end(this.scope, call);
        }
        let was_here = this.here.is_some();
        let entered = this.scope.enter(call.inherited(*this.number), None);
        nesting::cancelling(why, || this.here.set(None));
        drop(entered);
        this.scope.revoke(why);
        end(this.scope, call);
        if let Some(away) = away {
            away.stop();
        }
        if was_here { why.after_waiting(call.invoker.waited_for_connection()) } else { why }
    }
}

impl<Inv: Invoker> AttemptStep<Inv> {
    /// Waits until the attempt may start, or gives the outcome of one that cannot.
    #[inline(always)]
    fn poll_ready<Set>(
        mut self: Pin<&mut Self>,
        call: &mut StepContext<'_, Set, Inv>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), OutcomeOf<Inv>>> {
        if self.phase == Phase::Overdue {
            return Poll::Pending;
        }
        if !call.lane.deadline.is_none() && call.now() >= call.lane.deadline.at() {
            // A slot or a retry came due together with our timeout, whose step is about to fire.
            if call.lane.deadline.is_before(nesting::deadline()) {
                return Poll::Pending;
            }
            self.as_mut().cancel(call, Cancel::Neutral);
            return Poll::Ready(Err(call.too_late()));
        }
        let this = self.project();
        if *this.phase == Phase::Idle {
            (*this.phase, *this.number) = (Phase::Readying, call.count_attempt());
            call.history.readying += 1;
        }
        let readiness = ready!(call.invoker.poll_ready(call.lane.endpoint.as_ref(), cx));
        *this.phase = Phase::Idle;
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
fn begin<Set, Inv: Invoker>(
    scope: &mut Scope,
    call: &mut StepContext<'_, Set, Inv>,
) -> Result<(), OutcomeOf<Inv>> {
    if !nesting::is_in_attempt() {
        return Ok(());
    }
    scope.nest();
    // The call may be using the connection of the transaction around it, so it is not hedged.
    call.history.has_transaction |= nesting::is_in_transaction();
    if call.protocol.is_transaction() {
        nesting::report(Report { has_transaction: true, ..Report::EMPTY });
    }
    // A transaction that can no longer commit is no write.
    if let Effect::Write(id) = call.effect()
        && !(Inv::SEES_COMMIT && scope.is_revoked())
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
fn read_report<Set, Inv: Invoker>(
    scope: &Scope,
    call: &mut StepContext<'_, Set, Inv>,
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
fn settle_write<Set, Inv: Invoker>(
    scope: &mut Scope,
    failure: &FailureOf<Inv>,
    call: &StepContext<'_, Set, Inv>,
) {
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
fn end<Set, Inv: Invoker>(scope: &mut Scope, call: &mut StepContext<'_, Set, Inv>) {
    if Inv::SEES_COMMIT {
        // If it came as far as COMMIT, that has put a write of its own on record.
        scope.undo_write();
    }
    if let Some((report, loan)) = scope.end() {
        call.history.has_transaction |= report.has_transaction;
        call.unreturned_loan = loan;
    }
}

#[cold]
fn background<Set, Inv: Invoker>(call: &StepContext<'_, Set, Inv>) -> Background {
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
