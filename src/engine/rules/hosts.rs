//! The hosts that a policy's requests have named, each with its port if it was written with one.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::util::grow_only::GrowOnlyMap;

/// A host may come from traffic, so no more than this many are remembered as accepted.
const MOST_ACCEPTED: usize = 1024;

#[derive(Default)]
pub struct Hosts {
    /// The first that were called directly. A client with more than these is for no one dependency,
    /// and they are enough to tell so.
    called: [OnceLock<Box<str>>; 8],
    /// Those that endpoints stand for, whatever a reload says.
    accepted: GrowOnlyMap<()>,
    /// Nearly every policy has only this one, and comparing it is cheaper than hashing it.
    first_accepted: OnceLock<Box<str>>,
    accepted_count: AtomicUsize,
}

impl Hosts {
    #[inline]
    pub fn record_call(&self, host: &str) {
        for slot in &self.called {
            if **slot.get_or_init(|| host.into()) == *host {
                return;
            }
        }
    }

    pub fn called(&self) -> impl Iterator<Item = &str> {
        self.called.iter().filter_map(|slot| Some(&**slot.get()?))
    }

    #[inline]
    pub fn is_accepted(&self, host: &str) -> bool {
        self.first_accepted.get().is_some_and(|first| **first == *host)
            || self.accepted.get(host).is_some()
    }

    /// Remembers that a request's host was accepted, if there is room.
    pub fn record_accepted(&self, host: &str) {
        if self.accepted_count.load(Relaxed) < MOST_ACCEPTED {
            self.accept(host);
        }
    }

    pub fn accept(&self, host: &str) {
        self.first_accepted.get_or_init(|| host.into());
        if self.accepted.insert(host, ()) {
            self.accepted_count.fetch_add(1, Relaxed);
        }
    }
}
