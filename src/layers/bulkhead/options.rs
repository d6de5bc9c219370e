use std::time::Duration;

use crate::engine::keyed::DEFAULT_MAX_KEYS;
use crate::options::{self, Check, DurationText, InvalidOption, Per, choices, options};

options! {
    /// The `bulkhead` table.
    pub struct BulkheadOptions {
        /// How many calls may run at once. Default: 10.
        max_concurrency: u32 = 10,
        /// Whether a lower limit is found and applied while the dependency is overloaded.
        /// Default: false.
        adaptive: bool = false,
        /// The least that an adaptive limit falls to. Default: 1.
        min_concurrency: Option<u32> = None,
        /// How many more may wait for a slot. Default: 0.
        max_queued_actions: u32 = 0,
        /// How long a call may wait, which may be 0. Default: until the policy's timeout.
        #[serde(with = "DurationText")]
        queue_timeout: Option<Duration> = None,
        /// Who goes first among waiting calls of one priority. Default: `fifo`.
        queue_order: QueueOrder = QueueOrder::Fifo,
        /// Who shares the slots. Default: the whole policy.
        per: Per = Per::Policy,
        /// How many keys have state of their own. Default: 100,000.
        max_keys: u32 = DEFAULT_MAX_KEYS,
        /// When an HTTP call frees its slot. Default: `head` on routes, `body_end` on clients.
        /// With a `Content-Length` of at most 64 KiB it is always at the head.
        release: Option<Release> = None,
    }
}

choices! {
    /// When an HTTP call frees its bulkhead slot.
    pub enum Release {
        /// When the response's head is there.
        Head,
        /// When the response's body ends or is dropped.
        BodyEnd,
    }
}

choices! {
    /// Who goes first among the calls of one priority that wait for a bulkhead slot.
    pub enum QueueOrder {
        /// The one that has waited longest.
        Fifo,
        /// The same, but the newest once the queue has not been empty for 100 ms. Under overload
        /// some calls are then quick and the rest are refused, where all would have been slow.
        Adaptive,
    }
}

impl Check for BulkheadOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        options::at_least_one("max_concurrency", self.max_concurrency)?;
        if let Some(floor) = self.min_concurrency {
            options::require(self.adaptive, "min_concurrency", floor, "needs `adaptive = true`")?;
            let cure =
                format_args!("must be from 1 to `max_concurrency`, {}", self.max_concurrency);
            let is_within = (1..=self.max_concurrency).contains(&floor);
            options::require(is_within, "min_concurrency", floor, cure)?;
        }
        options::at_least_one("max_keys", self.max_keys)?;
        options::wait("queue_timeout", self.queue_timeout.unwrap_or_default())
    }
}
