//! Bounds the requests that one key has in flight, so that its flood does not delay other keys'
//! requests until the store looks down.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Redis runs this many scripts in a few milliseconds. At a round trip of 1 ms, it allows one key
/// 64,000 calls a second on each node.
const MOST_IN_FLIGHT: usize = 64;

/// One key's slots.
#[derive(Clone)]
pub struct Slots(Arc<Semaphore>);

/// A slot is free once all of its clones are dropped.
#[derive(Clone)]
pub struct Slot {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// A place in the queue for a slot.
pub struct PendingSlot(Pin<Box<dyn Future<Output = Option<Slot>> + Send + Sync>>);

impl Default for Slots {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MOST_IN_FLIGHT)))
    }
}

impl Slots {
    pub fn try_take(&self) -> Option<Slot> {
        Some(Slot { _permit: Arc::new(self.0.clone().try_acquire_owned().ok()?) })
    }

    /// Waits for a slot. Nothing closes the semaphore, so there always is one in the end.
    pub async fn take(self) -> Option<Slot> {
        Some(Slot { _permit: Arc::new(self.0.acquire_owned().await.ok()?) })
    }

    pub fn queue(self) -> PendingSlot {
        PendingSlot(Box::pin(self.take()))
    }
}

impl PendingSlot {
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Slot>> {
        self.0.as_mut().poll(cx)
    }
}
