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

    pub fn is_accepted(&self, host: &str) -> bool {
        self.accepted.get(host).is_some()
    }

    /// Remembers that a request's host was accepted, if there is room.
    pub fn record_accepted(&self, host: &str) {
        if self.accepted_count.load(Relaxed) < MOST_ACCEPTED {
            self.accept(host);
        }
    }

    pub fn accept(&self, host: &str) {
        if self.accepted.insert(host, ()) {
            self.accepted_count.fetch_add(1, Relaxed);
        }
    }
}
