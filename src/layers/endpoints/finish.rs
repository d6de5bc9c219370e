//! What the end of an attempt means for its endpoint, and for the call's next attempt.

use http::StatusCode;

use super::Endpoints;
use super::estimate::Sample;
use super::pending::PendingFaults;
use super::pool::{Lease, NextChoice, Pool};
use super::tried::Visits;
use crate::engine::keyed::Entry;
use crate::engine::rules::Rules;
use crate::engine::{BodyEnd, Cancel, GuardsBody, Has, Note, StepContext};
use crate::errors::Fault;
use crate::errors::outcome::{Failure, Outcome};
use crate::errors::verdict::{Health, Resend};
use crate::telemetry::{Cause, FaultKind, OperationId, is_recording};
use crate::util::time::Moment;

impl Endpoints {
    /// `not_before` is what held for the call before this outcome. `release` gives up the step's
    /// lease, which is done once the user's predicate has run.
    #[inline(never)]
    pub(super) fn finish<Set: Has<Self>>(
        &self,
        lease: Lease,
        outcome: &mut Outcome,
        not_before: Moment,
        call: &mut StepContext<'_, Set>,
        release: impl FnOnce(),
    ) {
        let Outcome::Failed(failure) = outcome else {
            release();
            return self.succeeded(lease, call);
        };
        let is_bad =
            failure.verdict.health == Health::Bad && call.rules().breaks(&call.view(failure));
        release();
        self.failed(lease, is_bad, failure, not_before, call);
    }

    fn succeeded<Set: Has<Self>>(&self, lease: Lease, call: &mut StepContext<'_, Set>) {
        // An endpoint that answers everything with a quick 404 must not draw all the traffic.
        let sample = match call.took {
            Some(took) if !call.request.was_turned_away() => Sample::Answer(took),
            took => Sample::AtLeast(took.unwrap_or_default()),
        };
        call.own::<Self>().record_answer();
        let (streams, now) = (call.request.streams(&Outcome::Success), call.now());
        let is_counted = self.change(lease, |pool| {
            if streams {
                pool.begin_stream(lease);
            }
            pool.end(lease, sample, now);
            pool.end_silence(lease);
            // The body may yet fail. A probe cannot wait for that, since it keeps others out.
            let is_counted = !streams || lease.is_probe || !pool.awaits_body(lease);
            if is_counted {
                pool.record(lease, Health::Good, now);
            }
            is_counted
        });
        if streams {
            call.guard_body::<Self>(lease.into_note(is_counted));
        }
    }

    #[cold]
    fn failed<Set: Has<Endpoints>>(
        &self,
        lease: Lease,
        is_bad: bool,
        failure: &mut Failure,
        not_before: Moment,
        call: &mut StepContext<'_, Set>,
    ) {
        if failure.verdict.is_failure() {
            self.note_fault(lease, cause_of(failure, call), is_bad, call);
        }
        let (verdict, took, now) = (&failure.verdict, call.took.unwrap_or_default(), call.now());
        // A conflict, or a key that is still in flight, would be the same at any endpoint.
        let is_in_flight =
            verdict.status == Some(StatusCode::CONFLICT) && verdict.health == Health::Neutral;
        if is_in_flight || verdict.is_conflict() {
            call.own::<Self>().record_answer();
            return self.end(lease, Sample::AtLeast(took), Health::Good, now, |pool| {
                pool.end_silence(lease);
            });
        }
        // A 429 is no reason to eject, but one to send less there.
        let is_reply = verdict.status.is_some() || verdict.grpc.is_some();
        let is_busy = verdict.fault && is_reply;
        let sample = if is_bad || is_busy { Sample::Fault(took) } else { Sample::AtLeast(took) };

        // A wait binds only the endpoint that asked for it. "Never again" binds the call.
        let is_own_wait = verdict.fault && verdict.resend != Resend::Never && !call.is_in_doubt();
        let asked = match verdict.retry_after.filter(|_| is_own_wait) {
            Some(wait) if wait > call.rules().needs.max_delay() => Moment::NEVER,
            wait => now + wait.unwrap_or_default(),
        };
        let (asking, latest) = (self.asking(call), now + call.rules().needs.max_delay());
        let visits = call.own::<Self>();
        visits.tried().add(lease.id, asked);
        let (next_choice, ejects) = self.change(lease, |pool| {
            if is_bad && !is_reply {
                pool.record_no_reply(lease.id, now);
            }
            pool.end(lease, sample, now);
            if is_reply {
                pool.end_silence(lease);
            }
            if is_bad {
                self.record_fault(lease, visits, pool, now);
            } else if lease.is_probe {
                pool.record(lease, Health::Neutral, now);
            }
            (pool.next_choice_for(asking, visits.tried(), latest, now), pool.ejects_soon())
        });
        failure.has_alternative = matches!(next_choice, NextChoice::Untried);
        // Only a fault that leads to an ejection skips the retry budget, or that would never end.
        call.skip_budget(failure.has_alternative && is_bad && ejects);
        if is_own_wait {
            call.history.not_before = match next_choice {
                NextChoice::Untried => not_before,
                NextChoice::Wait(until) => not_before.max(until),
            };
        }
    }

    /// The dependency as a whole is not to blame for a timeout while it has another endpoint.
    pub(super) fn abandon<Set: Has<Endpoints>>(
        &self,
        lease: Lease,
        is_bad: bool,
        why: Cancel,
        call: &mut StepContext<'_, Set>,
    ) -> Cancel {
        let (took, now) = (call.took.unwrap_or_default(), call.now());
        if !is_bad {
            self.end(lease, Sample::AtLeast(took), Health::Neutral, now, |_| ());
            return why;
        }
        let cause = Cause::Other(FaultKind::Timeout, "no answer before the call's timeout");
        self.note_fault(lease, cause, true, call);
        let visits = call.own::<Self>();
        let next_choice = self.change(lease, |pool| {
            pool.record_no_reply(lease.id, now);
            pool.end(lease, Sample::Fault(took), now);
            self.record_fault(lease, visits, pool, now);
            pool.next_choice(visits.tried())
        });
        match next_choice {
            NextChoice::Untried => Cancel::Neutral,
            NextChoice::Wait(_) => why,
        }
    }

    /// Tells the snapshot of a fault. With `is_bad` it also counts against the endpoint itself.
    #[cold]
    fn note_fault<Set: Has<Self>>(
        &self,
        lease: Lease,
        cause: Cause,
        is_bad: bool,
        call: &mut StepContext<'_, Set>,
    ) {
        if !call.rules().identity.traffic.is_kept() {
            return;
        }
        let now = call.now();
        let endpoint = self.shared.change(|pool| {
            if is_bad {
                pool.note_fault(lease, cause.clone(), now);
            }
            pool.name(lease.id)
        });
        call.reporter().failed_at(endpoint, cause);
    }

    /// Leaves a fault pending until it is known how the call fares elsewhere, if there is an elsewhere.
    fn record_fault(&self, lease: Lease, visits: &mut Visits, pool: &mut Pool, now: Moment) {
        visits.tried().has_failed = true;
        if !pool.has_several() {
            return pool.record(lease, Health::Bad, now);
        }
        let pending =
            visits.pending().get_or_insert_with(|| PendingFaults::new(self.shared.clone()));
        pending.push(pool.defer(lease, now));
    }

    /// Ends a lease, and has `then` look at the pool under the same lock.
    pub(super) fn end<R>(
        &self,
        lease: Lease,
        sample: Sample,
        health: Health,
        now: Moment,
        then: impl FnOnce(&mut Pool) -> R,
    ) -> R {
        self.change(lease, |pool| {
            pool.end(lease, sample, now);
            if health != Health::Neutral || lease.is_probe {
                pool.record(lease, health, now);
            }
            then(pool)
        })
    }

    /// Has `work` end an attempt, and reports that attempt.
    fn change<R>(&self, lease: Lease, work: impl FnOnce(&mut Pool) -> R) -> R {
        if !is_recording() {
            return self.shared.change(work);
        }
        let (answer, endpoint, gauges) =
            self.shared.change(|pool| (work(pool), pool.name(lease.id), pool.gauges(lease.id)));
        self.shared.report.attempt(&endpoint, gauges);
        answer
    }
}

fn cause_of<Set: Has<Endpoints>>(failure: &Failure, call: &StepContext<'_, Set>) -> Cause {
    match (&failure.fault, failure.verdict.nested) {
        (_, Some(give_up)) => Cause::Nested(give_up.kind),
        (Fault::Timeout { limit, .. }, _) if failure.verdict.health == Health::Bad => {
            Cause::NoAnswer(*limit)
        }
        (Fault::Timeout { limit, .. }, _) => Cause::OutOfTime(*limit),
        _ => Cause::of(&call.view(failure), Some(call.request.types().error_name)),
    }
}

impl Lease {
    /// `is_counted` says that the success has been recorded already.
    fn into_note(self, is_counted: bool) -> Note {
        let number = u64::from(self.epoch) << 32 | u64::from(self.id) << 16 | u64::from(is_counted);
        Note { entry: Entry::Whole, number }
    }
}

impl GuardsBody for Endpoints {
    fn end(&self, Note { number, .. }: Note, end: BodyEnd<'_>, rules: &Rules, _: &OperationId) {
        let (health, cause) = match end {
            BodyEnd::Complete if number & 1 == 0 => (Health::Good, None),
            BodyEnd::Fault(fault) if rules.breaks(fault) => {
                (Health::Bad, Some(Cause::of(fault, None)))
            }
            _ => (Health::Neutral, None),
        };
        let lease =
            Lease { id: (number >> 16) as u16, epoch: (number >> 32) as u32, is_probe: false };
        self.shared.change(|pool| {
            if let Some(cause) = cause {
                pool.note_fault(lease, cause, Moment::now());
            }
            if health != Health::Neutral {
                pool.record(lease, health, Moment::now());
            }
            pool.end_stream(lease);
        });
    }
}
