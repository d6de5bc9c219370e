//! What a call's attempts have come to so far.

use std::sync::Arc;

use super::nesting::{Ended, Writes};
use super::{EndpointId, Tried};
use crate::util::time::Moment;

/// All of a call's hedges share it.
#[derive(Default)]
pub struct History {
    /// When the call was first polled.
    pub started: Moment,
    /// When the latest attempt began. It is kept up only under a deadline, which is what reads it.
    pub last_launch: Moment,
    /// No attempt may start before this: a server has asked for a wait, or for no more attempts.
    pub not_before: Moment,
    /// How many attempts have begun.
    pub attempts: u32,
    /// How many of them are known to have had no effect.
    pub never_ran: u32,
    /// How many of them are waiting for the service to be ready.
    pub readying: u16,
    /// Whether the cache has had its look at the call.
    #[cfg(feature = "cache")]
    pub was_looked_up: bool,
    /// Whether load shedding has had its look at the call.
    pub was_let_in: bool,
    /// Whether some lane has asked an adaptive bulkhead for a slot.
    pub has_asked_for_slot: bool,
    /// Whether some lane waits its turn at the rate limiter.
    pub awaits_permit: bool,
    /// Whether the call has earned its share of the retry budget.
    pub has_earned: bool,
    /// Whether some attempt's error has told of a COMMIT that went unanswered.
    pub is_in_doubt: bool,
    /// Whether some attempt has begun a transaction.
    pub has_transaction: bool,
    /// Set once a policy has been called inside some attempt.
    pub writes: Option<Arc<Writes>>,

    /// How the call would have ended, once a fallback has taken over.
    pub before_fallback: Option<Ended>,
    /// Where its first attempt went, and where all of them did once that is more.
    pub first_endpoint: Option<EndpointId>,
    pub tried: Option<Box<Tried>>,
    /// Set once the user's `before_retry` has run.
    pub prepared: Option<Box<Prepared>>,
    /// Set once the call has had to wait.
    pub drain: Option<super::drain::Listener>,
}

#[derive(Default)]
pub struct Prepared {
    /// The faults that it has been told of, in any lane.
    pub causes: Vec<u64>,
    pub has_changed_request: bool,
}

impl History {
    #[inline]
    pub fn add_endpoint(&mut self, id: EndpointId) {
        match self.first_endpoint {
            None => self.first_endpoint = Some(id),
            Some(_) => self.tried().add(id, Moment::default()),
        }
    }

    #[cold]
    pub fn tried(&mut self) -> &mut Tried {
        let tried = self.tried.get_or_insert_default();
        self.first_endpoint.into_iter().for_each(|id| tried.add(id, Moment::default()));
        tried
    }

    /// Whether a COMMIT inside some attempt is unanswered.
    pub fn has_commit_in_doubt(&self) -> bool {
        self.is_in_doubt || self.writes.as_ref().is_some_and(|writes| writes.is_in_doubt())
    }
}
