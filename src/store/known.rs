//! This node's copy of the fleet's records.

#![allow(clippy::disallowed_methods, reason = "the store's clock is never paused")]

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::record::{self, Record, Standing, Time};

/// Past this many records only isolations are kept, up to twice as many.
const MOST_RECORDS: usize = 100_000;
/// How often expired records are dropped.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Unique in the process, so that a circuit also notices a change of store.
fn next_generation() -> u64 {
    static GENERATIONS: AtomicU64 = AtomicU64::new(1);
    GENERATIONS.fetch_add(1, Relaxed)
}

/// What a [`Store`](super::Store) tells of its records.
pub struct Watcher {
    /// Changes with every record. Comparing it is all that a closed circuit does.
    generation: AtomicU64,
    records: Mutex<Records>,
    pub(super) is_listening: AtomicBool,
    pub(super) has_seen_isolation: AtomicBool,
    /// Notified when the first listing has arrived.
    ready: SyncSender<()>,
    /// Notified when some record is marked `is_lost`.
    pub(super) has_lost: Notify,
}

#[derive(Default)]
struct Records {
    by_key: HashMap<String, CachedRecord>,
    swept: Option<Instant>,
    /// The key of the record that expires last, which is read to notice that the store lost data.
    canary_key: String,
}

struct CachedRecord {
    record: Record,
    /// The store's time and ours when the record arrived.
    at: (Time, Instant),
    /// Whether the store may have none, or an older one.
    is_lost: bool,
}

impl CachedRecord {
    fn now(&self) -> Time {
        record::after(self.at.0, self.at.1.elapsed())
    }

    fn is_live(&self) -> bool {
        self.now() < self.record.expires
    }
}

impl Watcher {
    /// Shows all records, as keys and values, once changes are being listened for.
    pub fn listed(&self, records: impl IntoIterator<Item = (String, String)>, now: SystemTime) {
        let mut versions = HashMap::new();
        for (key, value) in records {
            if let Ok(record) = serde_json::from_str::<Record>(&value) {
                let version = record.version;
                self.accept(&key, record, record::time(now));
                versions.insert(key, version);
            }
        }
        for (key, cached) in &mut self.records.lock().by_key {
            cached.is_lost = versions.get(key).is_none_or(|listed| *listed < cached.record.version);
        }
        self.has_lost.notify_one();
        self.is_listening.store(true, Release);
        self.stop_waiting();
    }

    /// Shows a record that has been written, by this node or another.
    pub fn changed(&self, key: &str, value: &str, now: SystemTime) {
        if let Ok(record) = serde_json::from_str(value) {
            self.accept(key, record, record::time(now));
        }
    }

    pub(super) fn new(ready: SyncSender<()>) -> Self {
        let (records, is_listening, has_seen_isolation, has_lost) = Default::default();
        Self {
            generation: next_generation().into(),
            records,
            is_listening,
            has_seen_isolation,
            ready,
            has_lost,
        }
    }

    pub(super) fn stop_waiting(&self) {
        let _ = self.ready.try_send(());
    }

    /// Answers and announcements overtake each other, so only a higher version counts.
    pub(super) fn accept(&self, key: &str, record: Record, now: Time) {
        let Records { by_key, swept, canary_key } = &mut *self.records.lock();
        if swept.is_none_or(|swept| swept.elapsed() > SWEEP_INTERVAL) {
            by_key.retain(|_, cached| cached.is_live());
            *swept = Some(Instant::now());
        }
        let is_newer = match by_key.get(key) {
            Some(cached) => cached.record.version < record.version || !cached.is_live(),
            None => by_key.len() < if record.isolated { 2 * MOST_RECORDS } else { MOST_RECORDS },
        };
        if is_newer {
            self.has_seen_isolation.fetch_or(record.isolated, Release);
            if by_key.get(canary_key).is_none_or(|cached| cached.record.expires < record.expires) {
                key.clone_into(canary_key);
            }
            let at = (record.clock(now), Instant::now());
            by_key.insert(key.into(), CachedRecord { record, at, is_lost: false });
            self.generation.store(next_generation(), Release);
        }
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    fn read<R>(&self, key: &str, read: impl FnOnce(&CachedRecord) -> R) -> Option<R> {
        self.records.lock().by_key.get(key).filter(|cached| cached.is_live()).map(read)
    }

    /// A record, and what the store's clock should say by now.
    pub(super) fn record(&self, key: &str) -> Option<(Record, Time)> {
        self.read(key, |cached| (cached.record.clone(), cached.now()))
    }

    /// The key and version of a record that the store must have for a while yet.
    pub(super) fn canary(&self) -> Option<(String, u64)> {
        let key = self.records.lock().canary_key.clone();
        let version = self.read(&key, |cached| {
            let lasts = record::until(cached.record.expires, cached.now()) > SWEEP_INTERVAL;
            (lasts && !cached.is_lost).then_some(cached.record.version)
        })??;
        Some((key, version))
    }

    pub(super) fn lose_all(&self) {
        self.records.lock().by_key.values_mut().for_each(|cached| cached.is_lost = true);
        self.has_lost.notify_one();
    }

    pub(super) fn standing(&self, key: &str, node: &str) -> Option<Standing> {
        self.read(key, |cached| cached.record.standing(node, cached.now()))
    }

    /// The keys that begin with `start`, of circuits that some node holds open.
    pub(super) fn troubled(&self, start: &str) -> Vec<String> {
        let records = self.records.lock();
        let of_policy = records.by_key.iter().filter(|(key, _)| key.starts_with(start));
        let troubled = of_policy.filter(|(_, it)| it.is_live() && it.record.is_troubled());
        troubled.map(|(key, _)| key.clone()).collect()
    }

    /// The keys to put back, those of isolations first.
    pub(super) fn take_lost(&self) -> Vec<String> {
        let mut lost = Vec::new();
        for (key, cached) in &mut self.records.lock().by_key {
            if std::mem::take(&mut cached.is_lost) && cached.is_live() {
                lost.push((!cached.record.isolated, !cached.record.is_troubled(), key.clone()));
            }
        }
        lost.sort_unstable();
        lost.into_iter().map(|(.., key)| key).collect()
    }
}

crate::util::debug::opaque_debug!(Watcher);
