//! The hosts that a policy's requests have named, each with its port if it was written with one.

use std::collections::HashSet;
use std::sync::OnceLock;

use arc_swap::ArcSwap;

/// A host may come from traffic, so no more than this many are remembered as accepted.
const MOST_ACCEPTED: usize = 1024;

#[derive(Default)]
pub struct Hosts {
    /// The first that were called directly. A client with more than these is for no one dependency,
    /// and they are enough to tell so.
    called: [OnceLock<Box<str>>; 8],
    /// Those that endpoints stand for, whatever a reload says.
    accepted: ArcSwap<HashSet<Box<str>, foldhash::fast::RandomState>>,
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
        self.accepted.load().contains(host)
    }

    /// Remembers that a request's host was accepted, if there is room.
    pub fn record_accepted(&self, host: &str) {
        if self.accepted.load().len() < MOST_ACCEPTED {
            self.accept(host);
        }
    }

    pub fn accept(&self, host: &str) {
        self.accepted.rcu(|accepted| {
            let mut accepted = HashSet::clone(accepted);
            accepted.insert(host.into());
            accepted
        });
    }
}
