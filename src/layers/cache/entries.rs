//! The table of entries, which sweeps out dead ones, and evicts live ones by size in bytes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::available_parallelism;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::{DefaultHashBuilder, Lifecycle, OptionsBuilder, Weighter};

use super::CacheOptions;
use super::entry::CacheEntry;
use super::key::Kind;
use super::reason::Reason;
use crate::util::time::Moment;

/// What an entry takes beside its key and content: its places in the tables and the index, which
/// may be half empty, and what the allocator adds.
const OVERHEAD: u64 = 768;

/// Bodies up to this size may use a further quarter of the cache while they are recorded.
const SMALL: u64 = 16 << 10;

/// A write sweeps the table if the last sweep is this long ago. A large table adds the second span
/// for each row, so that sweeping takes a fixed share of the time.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
const SWEEP_DELAY_PER_ROW: Duration = Duration::from_micros(100);

/// In a crowded table, an entry that can only be revalidated is dead this long after it expired.
const REVALIDATE_WITHIN: Duration = Duration::from_secs(600);

/// One entry may take at most this share of `max_size`.
const MOST_FOR_ONE: f64 = 0.97;

pub type Key = Arc<[u8]>;

#[derive(Clone)]
pub enum Row {
    Entry(Arc<CacheEntry>),
    /// The last response could not be shared, so calls are not coalesced until this moment.
    Unshareable(Moment, Reason),
    /// A placeholder with the weight of a [`Reservation`], which is never evicted.
    Reservation(u64),
}

impl Row {
    fn is_dead(&self, options: &CacheOptions, now: Moment, is_crowded: bool) -> bool {
        match self {
            Self::Entry(entry) => {
                let is_forgotten =
                    entry.expires(options).max(entry.received_at) + REVALIDATE_WITHIN < now
                        && !entry.may_answer_errors(options, now)
                        && !entry.may_answer_while_fetching(options, now);
                !entry.version.is_current()
                    || !entry.is_worth_keeping(options, now)
                    || (is_crowded && is_forgotten)
            }
            Self::Unshareable(until, ..) => *until <= now,
            Self::Reservation(_) => false,
        }
    }
}

pub struct Entries {
    table: quick_cache::sync::Cache<Key, Row, BySize, DefaultHashBuilder, BySize>,
    max_size: u64,
    max_entry_size: u64,
    /// The bytes that all reservations hold together.
    recording: AtomicU64,
    /// How many rows of the table are reservations.
    reservations: AtomicU64,
    next_id: AtomicU64,
    /// The latest options, whose spans say which entries are dead.
    options: Mutex<CacheOptions>,
    next_sweep: Mutex<NextSweep>,
}

/// A sweep is due at a moment, or once an eighth of `max_size` has been written.
#[derive(Default)]
struct NextSweep {
    at: Moment,
    written: u64,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Row> for BySize {
    fn weight(&self, key: &Key, row: &Row) -> u64 {
        let size = match row {
            Row::Entry(entry) => entry.size(),
            Row::Unshareable(..) => 0,
            Row::Reservation(size) => *size,
        };
        size.saturating_add(key.len() as u64 + OVERHEAD)
    }
}

impl Lifecycle<Key, Row> for BySize {
    /// Evicted values are collected here, to be dropped outside the table's lock.
    type RequestState = Vec<Row>;

    fn begin_request(&self) -> Vec<Row> {
        Vec::new()
    }

    fn is_pinned(&self, _: &Key, row: &Row) -> bool {
        matches!(row, Row::Reservation(_))
    }

    fn on_evict(&self, evicted: &mut Vec<Row>, _: Key, row: Row) {
        evicted.push(row);
    }
}

impl Entries {
    /// Returns a table of the size that `options` ask for, with as much of `previous` as fits.
    pub fn sized(options: &CacheOptions, previous: Option<&Arc<Self>>) -> Arc<Self> {
        let max_size = options.max_size;
        let max_entry_size = options.max_entry_size.min(max_size);
        if let Some(previous) = previous
            && (previous.max_size, previous.max_entry_size) == (max_size, max_entry_size)
        {
            *previous.options.lock() = options.clone();
            return previous.clone();
        }
        // Each shard has an equal part of the memory. It must hold many of the largest entries, or
        // keys that hash unevenly would overflow one shard while the others have room.
        let most_shards = 8 * available_parallelism().map_or(1, usize::from) as u64;
        let largest_that_fit = max_size / (max_entry_size + OVERHEAD);
        let shards = (largest_that_fit / 16).clamp(1, most_shards);
        // New entries get half of the table to prove themselves in, unless the largest entry would
        // not fit the other half. Evicted keys are remembered for as many more. So a working set
        // gets in even if the table is full of entries that nobody asks for.
        let sizes = OptionsBuilder::new()
            .shards(1 << shards.ilog2())
            .weight_capacity(max_size)
            .hot_allocation(if largest_that_fit < 4 { MOST_FOR_ONE } else { 0.5 })
            .estimated_items_capacity((max_size / 1024).try_into().unwrap_or(usize::MAX))
            .build()
            .unwrap_or_else(|_| unreachable!("both capacities are set"));
        let table =
            quick_cache::sync::Cache::with_options(sizes, BySize, Default::default(), BySize);
        let (recording, reservations, next_id, next_sweep) = Default::default();
        let now = Moment::now();
        for (key, row) in previous.iter().flat_map(|previous| previous.table.iter()) {
            if !matches!(row, Row::Reservation(_)) && !row.is_dead(options, now, false) {
                table.insert(key, row);
            }
        }
        let options = Mutex::new(options.clone());
        Arc::new(Self {
            table,
            max_size,
            max_entry_size,
            recording,
            reservations,
            next_id,
            options,
            next_sweep,
        })
    }

    pub fn get(&self, key: &[u8]) -> Option<Row> {
        let is_invalidated = |it: &Row| matches!(it, Row::Entry(it) if !it.version.is_current() || it.is_replaced.load(Relaxed));
        let row = self.table.get(key)?;
        if is_invalidated(&row) {
            self.table.remove_if(key, is_invalidated);
            return None;
        }
        Some(row)
    }

    /// Stores or removes the key's value, unless a fetch that began later has stored an entry.
    pub fn put(&self, key: &Key, row: Option<Row>, requested_at: Moment) {
        if matches!(self.table.peek(key), Some(Row::Entry(kept)) if kept.requested_at > requested_at)
        {
            return;
        }
        match row {
            Some(row) => self.insert(key, row),
            None => drop(self.table.remove(key)),
        }
    }

    fn insert(&self, key: &Key, row: Row) {
        self.sweep_if_due(BySize.weight(key, &row));
        self.table.insert(key.clone(), row);
    }

    /// Removes the dead rows, so that no live one is evicted in their place.
    fn sweep_if_due(&self, weight: u64) {
        let now = Moment::now();
        {
            let mut next = self.next_sweep.lock();
            next.written = next.written.saturating_add(weight);
            if now < next.at && next.written < self.max_size / 8 {
                return;
            }
            let rows = u32::try_from(self.table.len()).unwrap_or(u32::MAX);
            *next = NextSweep { at: now + SWEEP_EVERY + SWEEP_DELAY_PER_ROW * rows, written: 0 };
        }
        let (options, is_crowded) = (self.options.lock().clone(), self.is_crowded());
        let is_dead = |row: &Row| row.is_dead(&options, now, is_crowded);
        // Unlike `retain`, this locks for one row at a time, and drops values outside the lock.
        for (key, row) in self.table.iter() {
            if is_dead(&row) {
                self.table.remove_if(&key, is_dead);
            }
        }
    }

    /// Returns whether the table may have to evict before the next sweep.
    pub fn is_crowded(&self) -> bool {
        self.bytes() > self.max_size / 2
    }

    /// Returns whether a new entry is likely to push a live one out.
    pub fn is_full(&self) -> bool {
        self.bytes() > self.max_size / 8 * 7
    }

    /// Returns false for a row that the table would drop at once.
    pub fn can_hold(&self, key: &Key, row: &Row) -> bool {
        BySize.weight(key, row) as f64 <= self.max_size as f64 * MOST_FOR_ONE
    }

    /// Frees the entries, and keeps none from now on.
    pub fn close(&self) {
        self.table.set_capacity(0);
    }

    /// Returns what a value of unknown size counts as. A few must fit even in a small table.
    pub fn assumed_size(&self) -> u64 {
        self.max_entry_size.min(self.max_size / 4)
    }

    pub fn clear(&self) {
        self.table.retain(|_, row| matches!(row, Row::Reservation(_)));
    }

    pub fn max_entry_size(&self) -> u64 {
        self.max_entry_size
    }

    pub fn count(&self) -> u64 {
        (self.table.len() as u64).saturating_sub(self.reservations.load(Relaxed))
    }

    pub fn bytes(&self) -> u64 {
        self.table.weight()
    }
}

/// Memory for a body that is being recorded. Entries are evicted to make it.
pub struct Reservation {
    entries: Arc<Entries>,
    key: Key,
    size: u64,
    is_in_table: bool,
}

impl Reservation {
    pub fn new(entries: &Arc<Entries>) -> Self {
        let number = entries.next_id.fetch_add(1, Relaxed).to_le_bytes();
        let key = [Kind::Reservation as u8].into_iter().chain(number).collect();
        Self { entries: entries.clone(), key, size: 0, is_in_table: false }
    }

    /// Returns false if recordings would then take more than half of the cache, or three quarters
    /// for a small body.
    pub fn grow_to(&mut self, size: u64) -> bool {
        let Entries { max_size, max_entry_size, recording, reservations, .. } = &*self.entries;
        let share = if size <= SMALL { max_size / 4 * 3 } else { max_size / 2 };
        let (more, most) = (size.saturating_sub(self.size), share.max(*max_entry_size));
        let add = |used: u64| used.checked_add(more).filter(|all| *all <= most);
        if recording.fetch_update(Relaxed, Relaxed, add).is_err() {
            return false;
        }
        self.size += more;
        if !std::mem::replace(&mut self.is_in_table, true) {
            reservations.fetch_add(1, Relaxed);
        }
        self.entries.insert(&self.key, Row::Reservation(self.size));
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.is_in_table {
            self.entries.table.remove(&self.key);
            self.entries.reservations.fetch_sub(1, Relaxed);
        }
        self.entries.recording.fetch_sub(self.size, Relaxed);
    }
}
