//! Ends a call, or an attempt, whose time is up.

use std::time::Duration;

use super::{Cancel, Deadline, Stack, StepContext};
use crate::errors::outcome::Outcome;
use crate::errors::verdict::{Resend, Verdict};
use crate::errors::{Fault, TimeoutScope};

impl<Set: Stack> StepContext<'_, Set> {
    /// Why to cancel, now that `deadline` has passed.
    pub fn reason(&mut self, deadline: Deadline) -> Cancel {
        // A blocking attempt delays the timer, which must not be taken for a stall of the process.
        deadline.reason(if self.facts.blocks { deadline.at() } else { self.now() })
    }

    /// Reports a timeout, has `cancel` drop what runs, and makes the outcome.
    #[cold]
    pub fn time_out(
        &mut self,
        limit: Duration,
        scope: TimeoutScope,
        cancel: impl FnOnce(&mut Self) -> Cancel,
    ) -> Outcome {
        self.reporter().timed_out(limit, scope);
        let recorded = self.history.recorded();
        let why = cancel(self);
        if let Some(trail) = &mut self.history.trail {
            trail.timed_out_since(recorded);
        }
        if why.blames() {
            // Any hedges have run out with the first attempt, which `ran_out` counts.
            let counted = u32::from(!self.lane.is_at_endpoint);
            let ended = (self.history.recorded() - recorded).max(1);
            (counted..ended).for_each(|_| self.reporter().count_failed_attempt());
        }
        if !self.lane.is_at_endpoint {
            self.reporter().ran_out(limit, why.blames());
        }
        self.history.was_neutral = !why.blames();
        let verdict = match why {
            Cancel::Timeout { .. } => Verdict::fault(),
            Cancel::Neutral => Verdict::fault().neutral(),
        };
        // The database goes on with a statement whose caller has left, so this is a lost answer.
        let verdict =
            if self.may_use_driver() { verdict.resend(Resend::IfIdempotent) } else { verdict };
        Outcome::failed(Fault::Timeout { limit, scope }, None, verdict)
    }

    /// Times the call out at `early`, which is [ahead of](Deadline::with_a_tenth_left) a deadline
    /// that somebody else has set. `cancel` drops what runs.
    #[cold]
    pub fn time_out_early(
        &mut self,
        early: Deadline,
        cancel: impl FnOnce(&mut Self, Cancel) -> Cancel,
    ) -> Outcome {
        let started = self.history.started;
        let why = self.reason(early).after_running(self.now().since(started));
        self.time_out(early.at().since(started), TimeoutScope::Total, |call| cancel(call, why))
    }

    /// The outcome of a call or attempt that cannot begin, because an enclosing deadline has passed.
    #[cold]
    pub fn too_late(&self) -> Outcome {
        let (limit, scope) = (self.lane.deadline.budget(), TimeoutScope::Total);
        self.reporter().timed_out(limit, scope);
        let verdict = Verdict::fault().neutral().resend(Resend::Never);
        let verdict = Verdict { echoes_deadline: true, ..verdict };
        Outcome::failed(Fault::Timeout { limit, scope }, None, verdict)
    }
}
