//! The fetches under way, and who waits for each.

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

/// What those hear who have waited for a fetch. If it is dropped they hear nothing, and look again.
#[derive(Clone)]
pub enum FetchResult {
    Entry(Arc<CacheEntry>),
    Failed(Arc<SharedFailure>),
    Refused(Refusal),
    /// What came of it is no answer for others, so each makes its own call.
    Unshareable,
    /// Its body is slow in coming, so each takes a stale answer or makes its own call.
    Stalled,
}

pub struct SharedFailure {
    pub fault: Fault<Infallible>,
    pub verdict: Verdict,
    pub exhausted: Option<Exhausted>,
    pub attempts: u32,
}

impl FetchResult {
    /// A failure of which there is nothing more to tell.
    pub fn failed() -> Self {
        let (fault, verdict) = (Fault::Shared, Verdict::fault());
        Self::Failed(Arc::new(SharedFailure { fault, verdict, exhausted: None, attempts: 1 }))
    }
}

#[derive(Default)]
pub struct Flights(Mutex<HashMap<Key, Arc<Flight>>>);

struct Flight {
    version: Version,
    /// When it stops taking callers.
    closes: Moment,
    waiters: Mutex<Vec<oneshot::Sender<FetchResult>>>,
}

pub enum FlightRole {
    /// An answer has been kept since the caller looked.
    LookAgain,
    /// For a fetch that takes callers until this moment.
    Wait(oneshot::Receiver<FetchResult>, Moment),
    Lead(Leader),
}

/// The duty to tell the callers who wait for a key.
pub struct Leader {
    flights: Arc<Flights>,
    key: Key,
    flight: Arc<Flight>,
}

impl Flights {
    /// Joins the key's fetch, or begins one that takes callers until it `closes`.
    ///
    /// A fetch keeps its answer before it leaves this table. So if none is here, `has_new_entry` is
    /// asked, under the lock, whether one has just ended.
    pub fn join_or_lead(
        self: &Arc<Self>,
        key: &Key,
        version: &Version,
        (now, closes): (Moment, Moment),
        has_new_entry: impl FnOnce() -> bool,
    ) -> FlightRole {
        let mut all = self.0.lock();
        if let Some(flight) = all.get(key)
            && flight.version.is_certain()
            && now < flight.closes
        {
            let ((sender, result), mut waiters) = (oneshot::channel(), flight.waiters.lock());
            if waiters.len() == waiters.capacity() {
                waiters.retain(|waiter| !waiter.is_closed());
                let staying = waiters.len();
                waiters.reserve(staying);
            }
            waiters.push(sender);
            return FlightRole::Wait(result, flight.closes);
        }
        if has_new_entry() {
            return FlightRole::LookAgain;
        }
        let flight =
            Arc::new(Flight { version: version.clone(), closes, waiters: Mutex::default() });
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
