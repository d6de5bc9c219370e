//! The operations that a policy has seen, up to the number that metrics may be labelled with.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use smallvec::SmallVec;

use super::meters::{InitialCounters, Meters};
use super::{Ending, Metric, attempts, counters};
use crate::errors::Origin;
use crate::util::sync::Mutex;

/// Further operations are labelled `other`. Endpoints have the same bound, and those past it have no
/// gauges.
const MOST_LISTED: usize = 256;

/// The table is never more than half full, so a search soon meets a gap.
pub const TABLE_SIZE: usize = 2 * MOST_LISTED;

/// How many slots an alias may take. If all are taken, its operation is found by name each time.
const ALIAS_PROBES: usize = 4;

/// An operation's name, put together without allocating.
#[derive(Default)]
pub struct OperationName(SmallVec<[u8; 96]>);

impl OperationName {
    pub fn push(&mut self, part: &str) -> &mut Self {
        self.0.extend_from_slice(part.as_bytes());
        self
    }

    pub fn make_lowercase(&mut self) {
        self.0.make_ascii_lowercase();
    }
}

impl std::fmt::Write for OperationName {
    fn write_str(&mut self, part: &str) -> std::fmt::Result {
        self.push(part);
        Ok(())
    }
}

/// An operation of some policy.
#[derive(Clone, Debug, Default)]
pub enum OperationId {
    /// No operation: the policy alone.
    #[default]
    Whole,
    Listed(usize),
    /// An operation that came after the list was full. Metrics call it `other`.
    Unlisted(Origin),
}

struct Operation {
    origin: Origin,
    meters: Meters,
    /// An operator's order can list a host that no call has named.
    is_called: AtomicBool,
}

impl Operation {
    fn new(origin: Origin, initial_counters: &InitialCounters) -> Self {
        let meters = Meters::new(&origin, initial_counters.clone());
        Self { meters, origin, is_called: AtomicBool::new(false) }
    }
}

/// A hash table that only fills, so that reading it takes no lock.
struct Table<T>(OnceLock<Box<[OnceLock<Box<T>>]>>);

impl<T> Table<T> {
    /// The slots in which to look for a key with this hash, in order, and their indices.
    fn probe(&self, hash: u64) -> impl Iterator<Item = (usize, &OnceLock<Box<T>>)> {
        let slots = self.0.get_or_init(|| (0..TABLE_SIZE).map(|_| OnceLock::new()).collect());
        let first = hash as usize % TABLE_SIZE;
        (first..first + TABLE_SIZE).map(|at| (at % TABLE_SIZE, &slots[at % TABLE_SIZE]))
    }
}

/// Two texts as a request has them, and the index of the operation that they stand for.
struct Alias(Box<str>, Box<str>, usize);

pub struct Operations {
    whole: Operation,
    other: Meters,
    initial_counters: InitialCounters,
    table: Table<Operation>,
    aliases: Table<Alias>,
    listed: Mutex<usize>,
}

impl Operations {
    pub(super) fn new(whole: Origin) -> Self {
        let initial_counters = InitialCounters::default();
        Self {
            other: Meters::new(&whole.with_operation("other"), initial_counters.clone()),
            whole: Operation::new(whole, &initial_counters),
            initial_counters,
            table: Table(OnceLock::new()),
            aliases: Table(OnceLock::new()),
            listed: Mutex::default(),
        }
    }

    /// Makes these counters, and those that every policy has, begin at 0.
    pub fn expect(&self, of_strategies: &[&'static Metric]) {
        let outcomes = Ending::ALL.iter().map(|ending| ending.metric());
        let of_all = outcomes.chain(&attempts::FAILURES).chain([&counters::TIMEOUTS]);
        *self.initial_counters.lock() = of_all.chain(of_strategies.iter().copied()).collect();
    }

    pub fn whole(&self) -> &Origin {
        &self.whole.origin
    }

    pub fn named(&self, name: &str) -> OperationId {
        self.find(OperationName::default().push(name))
    }

    pub fn find(&self, name: &OperationName) -> OperationId {
        self.search(&name.0, MOST_LISTED, true)
    }

    /// Finds an operation without counting it as called.
    pub fn reserve(&self, name: &str) -> OperationId {
        self.search(name.as_bytes(), MOST_LISTED, false)
    }

    /// Finds a name that any caller can make up. Such names get only half of the list, and the
    /// rest is kept for names that have [proved](Self::prove) to be real.
    pub fn find_unproven(&self, name: &OperationName) -> OperationId {
        self.search(&name.0, MOST_LISTED / 2, true)
    }

    #[cold]
    pub fn prove(&self, origin: &Origin) {
        self.named(origin.operation().unwrap_or_default());
    }

    /// Finds a request's operation by its method and route, or its scheme and authority, which
    /// spares putting the name together. `by_name` is asked the first time.
    pub fn find_by_alias(
        &self,
        (first, second): (&str, &str),
        by_name: impl FnOnce() -> OperationId,
    ) -> OperationId {
        let hash = FixedState::with_seed(first.len() as u64).hash_one(second);
        for (_, slot) in self.aliases.probe(hash).take(ALIAS_PROBES) {
            let Some(alias) = slot.get() else {
                let id = by_name();
                // An authority may hold a password, which is not ours to keep.
                if let (OperationId::Listed(index), false) = (&id, second.contains('@')) {
                    _ = slot.set(Box::new(Alias(first.into(), second.into(), *index)));
                }
                return id;
            };
            if (&*alias.0, &*alias.1) == (first, second) {
                return OperationId::Listed(alias.2);
            }
        }
        by_name()
    }

    /// Lists a new name unless `most` are listed already.
    fn search(&self, name: &[u8], most: usize, is_call: bool) -> OperationId {
        if name.is_empty() {
            return OperationId::Whole;
        }
        let origin = || self.whole().with_operation(&String::from_utf8_lossy(name));
        for (at, slot) in self.table.probe(FixedState::default().hash_one(name)) {
            if slot.get().is_none() {
                let mut listed = self.listed.lock();
                if *listed < most {
                    let operation = Box::new(Operation::new(origin(), &self.initial_counters));
                    *listed += usize::from(slot.set(operation).is_ok());
                }
            }
            // Another thread may have filled the gap first, with this name or another.
            let Some(listed) = slot.get() else { break };
            if listed.origin.operation().is_some_and(|own| own.as_bytes() == name) {
                // Only the first call writes, so that threads go on sharing the cache line.
                if is_call && !listed.is_called.load(Relaxed) {
                    listed.is_called.store(true, Relaxed);
                }
                return OperationId::Listed(at);
            }
        }
        OperationId::Unlisted(origin())
    }

    fn listed(&self, id: &OperationId) -> &Operation {
        let found = match id {
            OperationId::Listed(at) => self.table.0.get().and_then(|s| s[*at].get()),
            _ => None,
        };
        found.map_or(&self.whole, |operation| operation)
    }

    pub fn origin<'a>(&'a self, id: &'a OperationId) -> &'a Origin {
        match id {
            OperationId::Unlisted(origin) => origin,
            _ => &self.listed(id).origin,
        }
    }

    pub(super) fn meters(&self, id: &OperationId) -> &Meters {
        match id {
            OperationId::Unlisted(_) => &self.other,
            _ => &self.listed(id).meters,
        }
    }

    /// How many of the circuits with this operation's label are in each state.
    pub fn circuits_by_state(&self, id: &OperationId) -> &Arc<parking_lot::Mutex<[u32; 4]>> {
        &self.meters(id).circuits_by_state
    }

    /// The names of the listed operations that calls have named, sorted.
    pub fn names(&self) -> Vec<String> {
        let listed = self.table.0.get().into_iter().flatten().filter_map(OnceLock::get);
        let called = listed.filter(|operation| operation.is_called.load(Relaxed));
        let mut names: Vec<_> =
            called.filter_map(|l| l.origin.operation()).map(Into::into).collect();
        names.sort();
        names
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::util::sync::{explore, spawn};

    #[test]
    fn threads_that_race_for_the_last_place_agree_on_who_has_it() {
        explore(|| {
            let operations = Arc::new(Operations::new(Origin::new("p", false)));
            *operations.listed.lock() = MOST_LISTED - 1;
            let is_listed =
                |name| move |all: &Operations| matches!(all.named(name), OperationId::Listed(_));
            let threads = ["a", "a", "b"].map(|name| spawn(&operations, is_listed(name)));
            let [a, also_a, b] = threads.map(|thread| thread.join().unwrap());
            assert!(a == also_a && a != b && operations.names().len() == 1);
        });
    }
}
