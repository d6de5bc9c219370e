//! The fetches in flight, each with one leader and any number of waiters.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::entries::Key;
use super::entry::CacheEntry;
use super::index::Version;
use crate::errors::Fault;
use crate::errors::outcome::{Exhausted, Refusal};
use crate::errors::verdict::Verdict;
use crate::util::sync::Mutex;
use crate::util::time::Moment;

/// What the leader sends to each waiter when its fetch ends.
#[derive(Clone)]
pub enum FetchResult {
    Entry(Arc<CacheEntry>),
    Failed(Arc<SharedFailure>),
    Refused(Refusal),
    /// The outcome cannot be shared, so each waiter makes its own call.
    Unshareable,
    /// The body is slow, so each waiter serves a stale entry or makes its own call.
    Stalled,
}

pub struct SharedFailure {
    pub fault: Fault<Infallible>,
    pub verdict: Verdict,
    pub exhausted: Option<Exhausted>,
    pub attempts: u32,
}

impl FetchResult {
    /// Returns a failure without details, for a panic or a broken body.
    pub fn failed() -> Self {
        let (fault, verdict) = (Fault::Shared, Verdict::fault());
        Self::Failed(Arc::new(SharedFailure { fault, verdict, exhausted: None, attempts: 1 }))
    }
}

#[derive(Default)]
pub struct Flights(Mutex<HashMap<Key, Arc<Flight>>>);

struct Flight {
    version: Version,
    /// From this moment on, new calls start another fetch instead of joining this one.
    closes_at: Moment,
    waiters: Mutex<Vec<oneshot::Sender<FetchResult>>>,
}

pub enum FlightRole {
    /// An entry has been stored since the call looked.
    LookAgain,
    /// The call is a waiter. The moment is the flight's `closes_at`.
    Wait(oneshot::Receiver<FetchResult>, Moment),
    Lead(Leader),
}

/// A fetch's handle on its flight. The `Fetch` owns it, so it may outlive the first caller. If it
/// is dropped unused, the waiters look the key up again.
pub struct Leader {
    flights: Arc<Flights>,
    key: Key,
    flight: Arc<Flight>,
}

impl Flights {
    /// Joins the key's fetch, or leads a new one that accepts waiters until `closes_at`.
    ///
    /// A fetch stores its entry before it leaves this table. So if there is no flight,
    /// `has_new_entry` checks under the lock whether one has just ended.
    pub fn join_or_lead(
        self: &Arc<Self>,
        key: &Key,
        version: &Version,
        (now, closes_at): (Moment, Moment),
        has_new_entry: impl FnOnce() -> bool,
    ) -> FlightRole {
        let mut all = self.0.lock();
        if let Some(flight) = all.get(key)
            && flight.version.is_certain()
            && now < flight.closes_at
        {
            let ((sender, result), mut waiters) = (oneshot::channel(), flight.waiters.lock());
            if waiters.len() == waiters.capacity() {
                waiters.retain(|waiter| !waiter.is_closed());
                let staying = waiters.len();
                waiters.reserve(staying);
            }
            waiters.push(sender);
            return FlightRole::Wait(result, flight.closes_at);
        }
        if has_new_entry() {
            return FlightRole::LookAgain;
        }
        let flight =
            Arc::new(Flight { version: version.clone(), closes_at, waiters: Mutex::default() });
        all.insert(key.clone(), flight.clone());
        FlightRole::Lead(Leader { flights: self.clone(), key: key.clone(), flight })
    }
}

impl Leader {
    pub fn notify(self, result: &FetchResult) {
        for waiter in self.leave() {
            _ = waiter.send(result.clone());
        }
    }

    fn leave(&self) -> Vec<oneshot::Sender<FetchResult>> {
        let mut all = self.flights.0.lock();
        if all.get(&self.key).is_some_and(|flight| Arc::ptr_eq(flight, &self.flight)) {
            all.remove(&self.key);
        }
        std::mem::take(&mut self.flight.waiters.lock())
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::super::index::Index;
    use super::*;
    use crate::util::sync::{explore, spawn};

    #[test]
    fn callers_who_race_make_one_fetch_and_each_who_waits_hears_of_it() {
        explore(|| {
            let index = Arc::new(Index::default());
            let shared = Arc::new((Arc::default(), index.version(b"a"), Mutex::default()));
            let call = |(flights, version, fetches): &(Arc<Flights>, Version, Mutex<u32>)| {
                let (key, times) = (Key::from(*b"a"), (Moment::default(), Moment::NEVER));
                match flights.join_or_lead(&key, version, times, || *fetches.lock() > 0) {
                    FlightRole::Wait(result, _) => return Some(result),
                    FlightRole::LookAgain => {}
                    FlightRole::Lead(leader) => {
                        *fetches.lock() += 1;
                        leader.notify(&FetchResult::Unshareable);
                    }
                }
                None
            };
            let threads = [spawn(&shared, call), spawn(&shared, call)];
            let waiters = [call(&shared)].into_iter().chain(threads.map(|it| it.join().unwrap()));
            assert!(waiters.flatten().all(|mut result| result.try_recv().is_ok()));
            assert!(*shared.2.lock() == 1 && shared.0.0.lock().is_empty());
        });
    }
}
