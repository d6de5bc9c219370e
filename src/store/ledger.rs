//! What a store is asked for a limiter with several windows, costs, plans or headers.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

/// One window or bucket, as it holds for one plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub name: Arc<str>,
    /// A hash of the name. What is spent is kept under it, across plans and reloads.
    pub id: NonZeroU32,
    pub most: u32,
    pub window: Duration,
    pub burst: Option<u32>,
    /// Whether it counts costs, and not calls.
    pub is_cost: bool,
    /// How far ahead a permit may be booked.
    pub max_wait: Duration,
}

impl Limit {
    /// Picks what this limit counts: the number of calls, or their total cost.
    pub fn amount<T>(&self, calls: T, cost: T) -> T {
        if self.is_cost { cost } else { calls }
    }
}

/// What is left of one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remaining {
    pub remaining: u32,
    /// When more comes free.
    pub reset: Duration,
}

/// One atomic step on a key's ledger.
#[derive(Clone, Debug)]
pub struct StoreRequest {
    pub limits: Arc<[Limit]>,
    pub action: Action,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Takes from all limits or from none.
    Take { cost: u32, max_wait: Duration },
    /// Corrects what was taken `at` that microsecond of the store's.
    Correct { at: u64, calls: i64, cost: i64 },
    /// Admits nothing for so long.
    Hold(Duration),
}

/// The answer to [`Action::Take`].
#[derive(Clone, Debug, Default)]
pub struct StoreReply {
    pub is_granted: bool,
    pub wait: Duration,
    pub at: u64,
    /// The index of the limit with the longest wait.
    pub tightest: usize,
    pub balances: Vec<Remaining>,
}
