mod adaptive;
mod inspect;
mod options;
mod queue;
mod sampler;
mod slots;
mod step;
mod waiter;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use inspect::BulkheadStatus;
pub use options::{BulkheadOptions, QueueOrder, Release};
use slots::Slots;

use crate::engine::keyed::{Eviction, Keyed};
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::options::Per;
use crate::telemetry::counters;
use crate::util::sync::AtomicU32;

super::layer::aliases! {
    /// Limits how many calls run at once, with a queue before them that goes by priority.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = BulkheadLayer::new(BulkheadOptions::default().max_concurrency(1))?;
    /// let service = layer.cloned().layer(service_fn(async |()| {
    ///     tokio::time::sleep(Duration::from_secs(1)).await;
    ///     Ok::<_, ()>("done")
    /// }));
    /// let (first, second) = tokio::join!(biased; service.send(()), service.send(()));
    /// assert_eq!((first?, second.unwrap_err().code()), ("done", "BULKHEAD_REJECTED"));
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** 10 calls at once and no queue, for the whole layer.
    /// - **Shared:** the slots and the queue. On a client a slot stays taken until the response's
    ///   body ends or is dropped.
    /// - **Cancellation:** a call that is dropped or panics frees its slot or its place in the queue.
    /// - **Errors:** [`BulkheadRejected`](crate::PolicyError::BulkheadRejected).
    ///
    /// `queue_timeout` also bounds the wait of a call that an adaptive limit holds back.
    BulkheadLayer, BulkheadService: Bulkhead
}

super::builder::setter!(bulkhead: BulkheadOptions, "the bulkhead");

pub struct Bulkhead {
    options: BulkheadOptions,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// Kept apart from the options: a call that began under an old limit must not hand its slot
    /// on by that limit.
    limit: AtomicU32,
    is_adaptive: AtomicBool,
    slots_by_key: Keyed<Slots>,
}

#[derive(Default)]
pub struct CallState {
    /// Whether some lane has asked for a slot under an adaptive limit.
    has_asked_for_slot: bool,
}

impl Strategy for Bulkhead {
    const NAME: &'static str = "bulkhead";
    const APPLIES_TO_CONNECTIONS: bool = false;
    type Options = BulkheadOptions;
    type CallState = CallState;
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::BulkheadStep<Inner>;

    fn per(options: &Self::Options) -> Option<&Per> {
        Some(&options.per)
    }

    fn build(options: &BulkheadOptions, previous: Option<&Self>, _: &Rules) -> Self {
        let shared: Arc<Shared> =
            previous.map(|previous| previous.shared.clone()).unwrap_or_default();
        let Shared { limit, is_adaptive, slots_by_key } = &*shared;
        if limit.swap(options.max_concurrency, Ordering::SeqCst) < options.max_concurrency {
            slots_by_key.for_each(|slots| slots.grant(limit));
        }
        if is_adaptive.swap(options.adaptive, Ordering::SeqCst) && !options.adaptive {
            slots_by_key.for_each(|slots| slots.stop_adapting(limit));
        }
        Self { options: options.clone(), shared }
    }

    fn needs(&self) -> Needs {
        let is_adaptive = self.options.adaptive;
        Needs {
            attempt_times: is_adaptive,
            waits_out_stalls: is_adaptive,
            bulkhead_per: Some(self.options.per.clone()),
            ..Needs::counting([&counters::BULKHEAD])
        }
    }
}

impl Eviction<Slots> for Bulkhead {
    fn max_keys(&self) -> u32 {
        self.options.max_keys
    }

    fn is_idle(&self, slots: &Slots) -> bool {
        slots.is_idle()
    }

    /// Running calls cannot move, so a key stays where it may have some.
    fn move_in(&self, overflow: &Slots) -> Option<Slots> {
        overflow.is_idle().then(Slots::default)
    }
}
