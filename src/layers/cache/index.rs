//! Tracks the resources that have entries or fetches, so that one write invalidates them all.
//!
//! A URL may have an entry for each of a million callers. They all hold one resource, and a
//! write only marks that. Their memory is freed when they are next asked for, or evicted.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use crate::engine::rules::CacheSlot;
use crate::util::sync::Mutex;

#[derive(Default)]
pub struct Index(Mutex<HashMap<Arc<[u8]>, Weak<Resource>>>);

/// A URL or a user's key. A write invalidates it, and the next fetch makes a new one.
struct Resource {
    name: Arc<[u8]>,
    is_current: AtomicBool,
    /// How many writes to the resource have ended with an unknown result.
    doubts: AtomicU64,
    index: Weak<Index>,
}

/// A resource as it was when a fetch began.
#[derive(Clone)]
pub struct Version {
    resource: Arc<Resource>,
    doubts: u64,
}

impl Index {
    /// The policy's index, which lasts for as long as any of its plans has a cache.
    pub fn of(slot: &CacheSlot) -> Arc<Self> {
        let mut row = slot.index.lock();
        let index: Arc<Self> = row.as_ref().and_then(upgrade).unwrap_or_default();
        *row = Some(Arc::<Self>::downgrade(&index));
        slot.is_used.store(true, Relaxed);
        index
    }

    pub fn find(slot: &CacheSlot) -> Option<Arc<Self>> {
        let row = slot.index.lock();
        let index = row.as_ref().and_then(upgrade);
        slot.is_used.store(index.is_some(), Relaxed);
        index
    }

    pub fn version(self: &Arc<Self>, name: &[u8]) -> Version {
        let mut all = self.0.lock();
        let resource = all.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (is_current, index) = (AtomicBool::new(true), Arc::downgrade(self));
            let resource =
                Arc::new(Resource { name: name.into(), is_current, doubts: 0.into(), index });
            all.insert(resource.name.clone(), Arc::downgrade(&resource));
            resource
        });
        Version { doubts: resource.doubts.load(Acquire), resource }
    }

    /// Makes the entries of `name` stale. They may still be served in place of a fault.
    pub fn doubt(&self, name: &[u8]) {
        let resource = self.0.lock().get(name).and_then(Weak::upgrade);
        if let Some(resource) = resource {
            resource.doubts.fetch_add(1, Release);
        }
    }

    pub fn invalidate(&self, name: &[u8]) {
        let mut all = self.0.lock();
        // The resource is marked under the lock, or a second write could find it gone but unmarked.
        let voided = all.remove(name).and_then(void);
        // Dropping a resource takes the lock, so it is released first.
        drop(all);
        drop(voided);
    }

    pub fn invalidate_all(&self) {
        let mut all = self.0.lock();
        let voided: Vec<_> = std::mem::take(&mut *all).into_values().filter_map(void).collect();
        drop(all);
        drop(voided);
    }
}

fn upgrade(index: &Weak<dyn std::any::Any + Send + Sync>) -> Option<Arc<Index>> {
    index.upgrade()?.downcast().ok()
}

fn void(resource: Weak<Resource>) -> Option<Arc<Resource>> {
    let resource = resource.upgrade()?;
    resource.is_current.store(false, Release);
    Some(resource)
}

impl Version {
    /// Returns whether no write is known to have changed the resource.
    pub fn is_current(&self) -> bool {
        self.resource.is_current.load(Acquire)
    }

    /// Returns whether the version is current, and no write has ended with an unknown result.
    pub fn is_certain(&self) -> bool {
        self.is_current() && self.resource.doubts.load(Acquire) == self.doubts
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.resource, &other.resource) && self.doubts == other.doubts
    }

    pub fn size(&self) -> usize {
        self.resource.name.len()
    }
}

impl Drop for Resource {
    fn drop(&mut self) {
        let Some(index) = self.index.upgrade() else { return };
        let mut all = index.0.lock();
        // A successor may have taken the name.
        if all.get(&self.name).is_some_and(|row| std::ptr::eq(row.as_ptr(), self)) {
            all.remove(&self.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::sync::{explore, spawn};

    #[test]
    fn after_either_of_two_writes_an_earlier_fetch_is_void_and_nothing_is_left_behind() {
        explore(|| {
            let index = Arc::new(Index::default());
            let shared = Arc::new((index.clone(), index.version(b"a")));
            let write = |(index, fetched): &(Arc<Index>, Version)| {
                index.invalidate(b"a");
                assert!(!fetched.is_current());
                drop(index.version(b"a"));
            };
            for thread in [spawn(&shared, write), spawn(&shared, write)] {
                thread.join().unwrap();
            }
            drop(shared);
            assert!(index.0.lock().is_empty());
        });
    }
}
