//! This node's copy of the fleet's records.

#![allow(clippy::disallowed_methods, reason = "the store's clock is never paused")]

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::record::{self, Record, Standing, Time};

/// Past this many, only isolations find room, up to twice as many.
const MOST_RECORDS: usize = 100_000;
/// How often the expired ones are dropped.
const SWEEP: Duration = Duration::from_secs(10);

/// Unique in the process, so that a circuit also notices a change of store.
fn next_edition() -> u64 {
    static EDITIONS: AtomicU64 = AtomicU64::new(1);
    EDITIONS.fetch_add(1, Relaxed)
}

/// What a [`Store`](super::Store) tells of its records.
pub struct Watcher {
    /// Changes with every record. Comparing it is all that a closed circuit does.
    edition: AtomicU64,
    records: Mutex<Records>,
    pub(super) is_listening: AtomicBool,
    pub(super) has_seen_isolation: AtomicBool,
    /// Told when the first listing is there.
    ready: SyncSender<()>,
    /// Told when some record `is_lost`.
    pub(super) has_lost: Notify,
}

#[derive(Default)]
struct Records {
    by_key: HashMap<String, Heard>,
    swept: Option<Instant>,
    /// The key of the record that expires last.
    witness: String,
}

struct Heard {
    record: Record,
    /// One reading of both clocks.
    at: (Time, Instant),
    /// Whether the store may have none, or an older one.
    is_lost: bool,
}

impl Heard {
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
                self.hear(&key, record, record::time(now));
                versions.insert(key, version);
            }
        }
        for (key, heard) in &mut self.records.lock().by_key {
            heard.is_lost = versions.get(key).is_none_or(|listed| *listed < heard.record.version);
        }
        self.has_lost.notify_one();
        self.is_listening.store(true, Release);
        self.stop_waiting();
    }

    /// Shows a record that has been written, by this node or another.
    pub fn changed(&self, key: &str, value: &str, now: SystemTime) {
        if let Ok(record) = serde_json::from_str(value) {
            self.hear(key, record, record::time(now));
        }
    }

    pub(super) fn new(ready: SyncSender<()>) -> Self {
        let (records, is_listening, has_seen_isolation, has_lost) = Default::default();
        Self {
            edition: next_edition().into(),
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
    pub(super) fn hear(&self, key: &str, record: Record, now: Time) {
        let Records { by_key, swept, witness } = &mut *self.records.lock();
        if swept.is_none_or(|swept| swept.elapsed() > SWEEP) {
            by_key.retain(|_, heard| heard.is_live());
            *swept = Some(Instant::now());
        }
        let is_news = match by_key.get(key) {
            Some(heard) => heard.record.version < record.version || !heard.is_live(),
            None => by_key.len() < if record.isolated { 2 * MOST_RECORDS } else { MOST_RECORDS },
        };
        if is_news {
            self.has_seen_isolation.fetch_or(record.isolated, Release);
            if by_key.get(witness).is_none_or(|heard| heard.record.expires < record.expires) {
                key.clone_into(witness);
            }
            let at = (record.clock(now), Instant::now());
            by_key.insert(key.into(), Heard { record, at, is_lost: false });
            self.edition.store(next_edition(), Release);
        }
    }

    #[inline]
    pub(super) fn edition(&self) -> u64 {
        self.edition.load(Acquire)
    }

    fn read<R>(&self, key: &str, read: impl FnOnce(&Heard) -> R) -> Option<R> {
        self.records.lock().by_key.get(key).filter(|heard| heard.is_live()).map(read)
    }

    /// A record, and what the store's clock should say by now.
    pub(super) fn record(&self, key: &str) -> Option<(Record, Time)> {
        self.read(key, |heard| (heard.record.clone(), heard.now()))
    }

    /// The key and version of a record that the store must have for a while yet.
    pub(super) fn witness(&self) -> Option<(String, u64)> {
        let key = self.records.lock().witness.clone();
        let version = self.read(&key, |heard| {
            let lasts = record::until(heard.record.expires, heard.now()) > SWEEP;
            (lasts && !heard.is_lost).then_some(heard.record.version)
        })??;
        Some((key, version))
    }

    pub(super) fn lose_all(&self) {
        self.records.lock().by_key.values_mut().for_each(|heard| heard.is_lost = true);
        self.has_lost.notify_one();
    }

    pub(super) fn standing(&self, key: &str, node: &str) -> Option<Standing> {
        self.read(key, |heard| heard.record.standing(node, heard.now()))
    }

    /// The keys that begin with `start`, of circuits that some node holds open.
    pub(super) fn troubled(&self, start: &str) -> Vec<String> {
        let records = self.records.lock();
        let troubled = records
            .by_key
            .iter()
            .filter(|(_, heard)| heard.is_live() && heard.record.is_troubled());
        troubled.map(|(key, _)| key).filter(|key| key.starts_with(start)).cloned().collect()
    }

    /// The keys to put back, those of isolations first.
    pub(super) fn take_lost(&self) -> Vec<String> {
        let mut lost = Vec::new();
        for (key, heard) in &mut self.records.lock().by_key {
            if std::mem::take(&mut heard.is_lost) && heard.is_live() {
                lost.push((!heard.record.isolated, !heard.record.is_troubled(), key.clone()));
            }
        }
        lost.sort_unstable();
        lost.into_iter().map(|(.., key)| key).collect()
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watcher").finish_non_exhaustive()
    }
}
