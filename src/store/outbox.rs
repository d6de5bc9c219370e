//! The changes of circuits that the store has yet to be told of, in their order.

#![allow(clippy::disallowed_methods, reason = "the store's clock is never paused")]

use std::collections::VecDeque;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Change;
use super::timing::Throttle;

/// How many changes may wait for a store that is out of reach.
const MOST_PENDING: usize = 4_096;

pub enum Subject {
    Key(String),
    /// Every circuit that is not closed, whose key begins like this.
    AllFrom(String),
}

pub struct PendingChange {
    pub subject: Subject,
    pub change: Change,
    pub at: Instant,
}

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    has_pending: Notify,
    log: Throttle,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<PendingChange>,
    /// What is being delivered.
    current: Option<Change>,
}

impl Outbox {
    /// When the outbox is full, an operator's order replaces the oldest change that is no order, or
    /// else the oldest order. Any other change is dropped.
    pub fn add(&self, subject: Subject, change: Change) {
        let waiting = &mut self.queue.lock().waiting;
        if waiting.len() >= MOST_PENDING {
            if self.log.allows() {
                tracing::warn!(
                    "too many changes of circuits wait for the store; some stay on this node"
                );
            }
            if !change.is_order() {
                return;
            }
            waiting
                .remove(waiting.iter().position(|pending| !pending.change.is_order()).unwrap_or(0));
        }
        waiting.push_back(PendingChange { subject, change, at: Instant::now() });
        self.has_pending.notify_one();
    }

    /// Takes the last change as delivered, and waits for more.
    pub async fn next(&self) -> PendingChange {
        loop {
            let pending = {
                let mut queue = self.queue.lock();
                let pending = queue.waiting.pop_front();
                queue.current = pending.as_ref().map(|pending| pending.change);
                pending
            };
            match pending {
                Some(pending) => return pending,
                None => self.has_pending.notified().await,
            }
        }
    }

    pub fn count(&self, is_counted: impl Fn(Change) -> bool) -> usize {
        let queue = self.queue.lock();
        let all = queue.waiting.iter().map(|pending| pending.change).chain(queue.current);
        all.filter(|change| is_counted(*change)).count()
    }
}
