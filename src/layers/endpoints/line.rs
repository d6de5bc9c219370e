//! Calls that wait for any endpoint to have quota take turns, by priority and then by arrival.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use super::pool::Caller;
use crate::layers::server_limits::Segment;
use crate::options::Priority;
use crate::util::time::Moment;

/// A path with a named quota has a line of its own. All others have the default segment.
pub type LineKey = (Caller, Segment);

/// A line, the rank of a priority, when the call began, and a number that grows with each arrival.
/// So a retry, which holds a slot while it waits, goes before the calls that came after its own.
type Place = (LineKey, usize, Moment, u64);

#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    places: BTreeMap<Place, Waker>,
    arrivals: u64,
}

impl Waiting {
    fn first(&self, line: LineKey) -> Option<(&Place, &Waker)> {
        self.places
            .range((line, 0, Moment::default(), 0)..)
            .next()
            .filter(|(place, _)| place.0 == line)
    }
}

/// A call's place in a line, which it leaves by being dropped.
pub struct Turn {
    lines: Lines,
    place: Place,
}

impl Lines {
    pub fn has_calls(&self, line: LineKey) -> bool {
        self.0.lock().first(line).is_some()
    }

    pub fn wake_all(&self) {
        let wakers: Vec<_> = self.0.lock().places.values().cloned().collect();
        wakers.into_iter().for_each(Waker::wake);
    }

    pub fn join(&self, line: LineKey, priority: Priority, began: Moment) -> Turn {
        let mut waiting = self.0.lock();
        waiting.arrivals += 1;
        let place = (line, priority.rank(), began, waiting.arrivals);
        waiting.places.insert(place, Waker::noop().clone());
        Turn { lines: self.clone(), place }
    }
}

impl Turn {
    /// Is ready while this call is the first in its line. A call of a higher priority may pass it.
    pub fn poll(&self, cx: &Context<'_>) -> Poll<()> {
        let mut waiting = self.lines.0.lock();
        let old = waiting.places.insert(self.place, cx.waker().clone());
        let is_first = waiting.first(self.place.0).is_some_and(|(first, _)| *first == self.place);
        // Dropping a waker can run any code.
        drop((waiting, old));
        if is_first { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiting = self.lines.0.lock();
        let own = waiting.places.remove(&self.place);
        let next = waiting.first(self.place.0).filter(|(first, _)| **first > self.place);
        let next = next.map(|(_, waker)| waker.clone());
        drop((waiting, own));
        if let Some(next) = next {
            next.wake();
        }
    }
}
