//! The endpoints that one call has been to. All its hedges share the list.

use std::num::NonZero;

use smallvec::SmallVec;

use super::pending::PendingFaults;
use super::pool::Caller;
use super::waits::Waits;
use crate::util::time::Moment;

/// An endpoint's place in its policy's list.
pub type EndpointId = u16;

/// Nearly every call has one attempt, and so needs no list.
#[derive(Default)]
pub struct Visits {
    first: Option<EndpointId>,
    pub caller: Option<NonZero<Caller>>,
    all: Option<Box<Details>>,
}

#[derive(Default)]
struct Details {
    tried: Tried,
    pending: Option<PendingFaults>,
}

impl Visits {
    pub fn add(&mut self, id: EndpointId) {
        match self.first {
            None => self.first = Some(id),
            Some(_) => self.tried().add(id, Moment::default()),
        }
    }

    pub fn is_before_first(&self) -> bool {
        self.first.is_none()
    }

    pub fn waits(&mut self) -> Option<&mut Waits> {
        Some(&mut self.all.as_mut()?.tried.waits)
    }

    /// `None` before the first attempt.
    pub fn so_far(&mut self) -> Option<&Tried> {
        self.first.is_some().then(|| &*self.tried())
    }

    #[cold]
    pub fn pending(&mut self) -> &mut Option<PendingFaults> {
        &mut self.all.get_or_insert_default().pending
    }

    /// Has the call's faults so far count against their endpoints, since one has answered it.
    pub fn record_answer(&mut self) {
        if let Some(pending) = self.all.as_mut().and_then(|all| all.pending.take()) {
            pending.settle_as_answered();
        }
    }

    #[cold]
    pub fn tried(&mut self) -> &mut Tried {
        let tried = &mut self.all.get_or_insert_default().tried;
        self.first.into_iter().for_each(|id| tried.add(id, Moment::default()));
        tried
    }
}

/// It is made only for a call with a fault, a second attempt or a wait to keep to.
#[derive(Default)]
pub struct Tried {
    /// Whether the call has met a fault that may count against an endpoint.
    pub has_failed: bool,
    /// Each with the end of the wait that it has asked for.
    visits: SmallVec<[(EndpointId, Moment); 4]>,
    pub waits: Waits,
}

impl Tried {
    /// Returns a copy for one pick, which may add the endpoints that it avoids.
    pub fn copy_of(tried: Option<&Self>) -> Self {
        tried.map_or_else(Self::default, |tried| Self {
            has_failed: tried.has_failed,
            visits: tried.visits.clone(),
            waits: Waits::default(),
        })
    }

    /// When the endpoint may be asked again, if the call has been there.
    pub fn not_before(&self, id: EndpointId) -> Option<Moment> {
        self.visits.iter().find(|(visited, _)| *visited == id).map(|(_, not_before)| *not_before)
    }

    pub fn iter(&self) -> impl Iterator<Item = (EndpointId, Moment)> {
        self.visits.iter().copied()
    }

    pub fn add(&mut self, id: EndpointId, not_before: Moment) {
        match self.visits.iter_mut().find(|(visited, _)| *visited == id) {
            Some((_, known)) => *known = not_before.max(*known),
            None => self.visits.push((id, not_before)),
        }
    }
}
