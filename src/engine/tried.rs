//! The endpoints that one call has been to. All its hedges share the list.

use smallvec::SmallVec;

use crate::util::time::Moment;

/// An endpoint's place in its policy's list.
pub type EndpointId = u16;

/// It is made only for a call with a fault or a second attempt.
#[derive(Default)]
pub struct Tried {
    /// Each with the end of the wait that it has asked for.
    visits: SmallVec<[(EndpointId, Moment); 4]>,
    /// Whether the next attempt may go ahead when the retry budget is spent.
    pub skips_budget: bool,
    /// Whether the last one did, and so has nothing to get back.
    pub is_unpaid: bool,
}

impl Tried {
    /// When the endpoint may be asked again, if the call has been there.
    pub fn not_before(&self, id: EndpointId) -> Option<Moment> {
        self.visits.iter().find(|(visited, _)| *visited == id).map(|(_, not_before)| *not_before)
    }

    pub fn add(&mut self, id: EndpointId, not_before: Moment) {
        match self.visits.iter_mut().find(|(visited, _)| *visited == id) {
            Some((_, known)) => *known = not_before.max(*known),
            None => self.visits.push((id, not_before)),
        }
    }
}
