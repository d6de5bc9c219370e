//! State for each operation or caller, within a bound.

use std::any::Any;
use std::hash::{BuildHasher, DefaultHasher, RandomState};
use std::sync::{Arc, LazyLock, OnceLock};

use indexmap::IndexMap;

use crate::errors::Origin;
use crate::telemetry::TABLE_SIZE;
use crate::util::sync::RwLock;

pub const DEFAULT_MAX_KEYS: u32 = 100_000;

/// How many entries a newcomer to a full table looks at for one that can go.
const SWEEP: usize = 64;

/// How many entries the newcomers share when none can go.
pub const OVERFLOW: usize = 1024;

/// Returns a hasher with a secret key, so that no caller can aim at another's entry.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy)]
pub enum Key<'a> {
    Whole,
    /// An operation that its policy lists at this slot.
    Listed(usize, &'a Origin),
    Hashed(u64),
}

impl Key<'_> {
    pub fn of_operation(origin: &Origin) -> Self {
        Self::Hashed(hash(origin))
    }
}

pub fn hasher() -> DefaultHasher {
    HASHER.build_hasher()
}

fn hash(origin: &Origin) -> u64 {
    HASHER.hash_one(origin.operation())
}

/// A way back to some key's state, which keeps it from being dropped.
pub enum Entry<T: ?Sized> {
    Whole,
    /// State that stays for good needs no reference count.
    Pinned(usize),
    Held(Arc<T>),
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Whole => Self::Whole,
            Self::Pinned(index) => Self::Pinned(*index),
            Self::Held(state) => Self::Held(state.clone()),
        }
    }
}

impl<T: Send + Sync + 'static> Entry<T> {
    /// Forgets the state's type, for a body's guard to hold it.
    pub fn erase(self) -> Entry<dyn Any + Send + Sync> {
        match self {
            Self::Whole => Entry::Whole,
            Self::Pinned(index) => Entry::Pinned(index),
            Self::Held(state) => Entry::Held(state),
        }
    }

    /// Undoes [`erase`](Self::erase). An entry that holds something else is dropped.
    pub fn restore(erased: Entry<dyn Any + Send + Sync>) -> Option<Self> {
        match erased {
            Entry::Whole => Some(Self::Whole),
            Entry::Pinned(index) => Some(Self::Pinned(index)),
            Entry::Held(state) => state.downcast().ok().map(Self::Held),
        }
    }
}

/// Decides when a key's state may be dropped, and what a new key starts with.
pub trait Eviction<T: Default> {
    fn max_keys(&self) -> u32;

    /// Whether nothing would be lost if this state were dropped.
    fn is_idle(&self, state: &T) -> bool;

    /// The first state of a key that may have used `overflow` so far, or `None` to stay there.
    /// By default it starts afresh, since other keys have made most of that state.
    fn move_in(&self, _overflow: &T) -> Option<T> {
        Some(T::default())
    }
}

#[derive(Default)]
struct Table<T> {
    entries: IndexMap<u64, Arc<T>, foldhash::fast::FixedState>,
    pinned: usize,
    /// Where the last sweep stopped.
    hand: usize,
}

#[derive(Default)]
pub struct Keyed<T> {
    whole: T,
    pinned: OnceLock<Box<[OnceLock<Box<T>>]>>,
    table: RwLock<Table<T>>,
    overflow: OnceLock<Box<[Arc<T>]>>,
}

impl<T: Default> Keyed<T> {
    #[inline(always)]
    pub fn get<'a>(&'a self, entry: &'a Entry<T>) -> &'a T {
        match entry {
            Entry::Whole => &self.whole,
            Entry::Pinned(index) => self.pin(*index).get_or_init(Box::default),
            Entry::Held(state) => state,
        }
    }

    /// The key's own entry, or its hash if there is no room for one.
    #[inline(always)]
    pub fn find(&self, key: Key<'_>, terms: &impl Eviction<T>) -> Result<Entry<T>, u64> {
        match key {
            Key::Whole => Ok(Entry::Whole),
            Key::Listed(index, _) if self.pin(index).get().is_some() => Ok(Entry::Pinned(index)),
            Key::Listed(index, origin) => self.look_up(hash(origin), Some(index), terms),
            Key::Hashed(hash) => self.look_up(hash, None, terms),
        }
    }

    /// The key's own entry, or else one that it shares with other newcomers.
    #[inline(always)]
    pub fn find_or_share(&self, key: Key<'_>, terms: &impl Eviction<T>) -> Entry<T> {
        self.find(key, terms).unwrap_or_else(|hash| {
            let shared =
                self.overflow.get_or_init(|| (0..OVERFLOW).map(|_| Arc::default()).collect());
            Entry::Held(shared[hash as usize % OVERFLOW].clone())
        })
    }

    /// The state of the policy as a whole.
    pub fn whole(&self) -> &T {
        &self.whole
    }

    /// Visits every state, outside the table's lock.
    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        visit(&self.whole);
        self.pinned.get().into_iter().flatten().filter_map(OnceLock::get).for_each(|s| visit(s));
        let held: Vec<_> = self.table.read().entries.values().cloned().collect();
        held.iter().chain(self.overflow.get().into_iter().flatten()).for_each(|state| visit(state));
    }

    fn pin(&self, index: usize) -> &OnceLock<Box<T>> {
        &self.pinned.get_or_init(|| (0..TABLE_SIZE).map(|_| OnceLock::new()).collect())[index]
    }

    #[inline(never)]
    fn look_up(
        &self,
        hash: u64,
        index: Option<usize>,
        terms: &impl Eviction<T>,
    ) -> Result<Entry<T>, u64> {
        let found = self.table.read().entries.get(&hash).cloned();
        found.map(Entry::Held).or_else(|| self.admit(hash, index, terms)).ok_or(hash)
    }

    #[cold]
    fn admit(&self, hash: u64, index: Option<usize>, terms: &impl Eviction<T>) -> Option<Entry<T>> {
        let mut table = self.table.write();
        // Another call may have brought the same key while this one waited for the lock.
        if let Some(state) = table.entries.get(&hash) {
            return Some(Entry::Held(state.clone()));
        }
        if let Some(index) = index.filter(|index| self.pin(*index).get().is_some()) {
            return Some(Entry::Pinned(index));
        }

        let state = match self.overflow.get() {
            Some(overflow) => terms.move_in(&overflow[hash as usize % OVERFLOW])?,
            None => T::default(),
        };
        let max_keys = terms.max_keys() as usize;
        if !table.make_room(max_keys, terms) {
            return None;
        }
        // Pinned entries never leave, so they may take only half of the room.
        if let Some(index) = index.filter(|_| table.pinned < max_keys / 2) {
            table.pinned += 1;
            self.pin(index).get_or_init(|| Box::new(state));
            return Some(Entry::Pinned(index));
        }
        let state = Arc::new(state);
        table.entries.insert(hash, state.clone());
        Some(Entry::Held(state))
    }
}

impl<T: Default> Table<T> {
    fn make_room(&mut self, max_keys: usize, terms: &impl Eviction<T>) -> bool {
        for _ in 0..SWEEP.min(self.entries.len()) {
            if self.pinned + self.entries.len() < max_keys {
                break;
            }
            self.hand = (self.hand + 1) % self.entries.len();
            let state = &self.entries[self.hand];
            // Under the write lock, nobody can get hold of an entry that nobody holds.
            if Arc::strong_count(state) == 1 && terms.is_idle(state) {
                self.entries.swap_remove_index(self.hand);
            }
        }
        self.pinned + self.entries.len() < max_keys
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;
    use crate::util::sync::{explore, spawn};

    struct MaxKeys(u32);

    impl Eviction<AtomicBool> for MaxKeys {
        fn max_keys(&self) -> u32 {
            self.0
        }

        fn is_idle(&self, live: &AtomicBool) -> bool {
            !live.load(Relaxed)
        }
    }

    #[test]
    fn a_flood_stays_within_the_bound_and_frees_no_live_key() {
        explore(|| {
            let (keyed, terms) = (Keyed::<AtomicBool>::default(), MaxKeys(100));
            let live = keyed.find(Key::Hashed(0), &terms).unwrap();
            keyed.get(&live).store(true, Relaxed);
            drop(live);
            let held = keyed.find(Key::Hashed(1), &terms).unwrap();

            for key in 2..2_000 {
                assert!(keyed.find(Key::Hashed(key), &terms).is_ok());
                assert!(keyed.table.read().entries.len() <= 100);
            }

            assert!(keyed.get(&keyed.find(Key::Hashed(0), &terms).unwrap()).load(Relaxed));
            let again = keyed.find(Key::Hashed(1), &terms).unwrap();
            assert!(std::ptr::eq(keyed.get(&held), keyed.get(&again)));
        });
    }

    #[test]
    fn newcomers_share_the_overflow_once_every_key_is_live() {
        explore(|| {
            let (keyed, terms) = (Keyed::<AtomicBool>::default(), MaxKeys(10));
            for key in 0..5_000 {
                keyed.get(&keyed.find_or_share(Key::Hashed(key), &terms)).store(true, Relaxed);
            }
            let mut states = 0;
            keyed.for_each(|_| states += 1);
            assert_eq!(states, 1 + 10 + OVERFLOW);
            assert!(keyed.find(Key::Hashed(5_000), &terms).is_err());
        });
    }

    #[test]
    fn calls_that_bring_one_key_at_once_share_its_state_while_another_key_wants_the_room() {
        fn race(key: fn(&Origin) -> Key<'_>, room: u32) {
            let shared = Arc::new((Keyed::<AtomicBool>::default(), Origin::new("p", false)));
            let is_first = move |(keyed, origin): &(Keyed<AtomicBool>, Origin)| {
                keyed
                    .find(key(origin), &MaxKeys(room))
                    .is_ok_and(|entry| !keyed.get(&entry).swap(true, Relaxed))
            };
            let twin = spawn(&shared, is_first);
            let stranger =
                spawn(&shared, move |(keyed, _)| drop(keyed.find(Key::Hashed(9), &MaxKeys(room))));
            assert!(!(is_first(&shared) & twin.join().unwrap()));
            stranger.join().unwrap();
        }
        explore(|| race(Key::of_operation, 1));
        explore(|| race(|origin| Key::Listed(0, origin), 2));
    }
}
