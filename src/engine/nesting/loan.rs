//! An attempt's bulkhead slot, lent to the calls that it makes under the same bulkhead.
//!
//! Without that, calls that hold all the slots would wait for each other for ever.

use std::sync::{Arc, OnceLock};

use tokio::sync::Semaphore;

use super::{Address, current_link};
use crate::engine::Hold;

pub struct Loan {
    /// It has one permit, so that inner calls take turns.
    turn: Arc<Semaphore>,
    /// The slot, if the lender has ended before its borrower.
    slot: OnceLock<Hold>,
}

impl Default for Loan {
    fn default() -> Self {
        Self { turn: Arc::new(Semaphore::new(1)), slot: OnceLock::new() }
    }
}

impl Loan {
    /// Finds the loan of the nearest enclosing attempt that holds a slot in this bulkhead.
    pub fn of_enclosing(bulkhead: Address) -> Option<Arc<Self>> {
        let link = current_link()?;
        let mut lenders = link.chain().filter(|link| link.inherited.bulkhead == Some(bulkhead));
        lenders.find_map(|link| link.loan())
    }

    /// Gives the slot until the result is dropped, unless another inner call has it.
    pub fn try_borrow(self: &Arc<Self>) -> Option<Hold> {
        Some(Arc::new((self.turn.clone().try_acquire_owned().ok()?, self.clone())))
    }

    /// Waits for the slot. Gives `None` if the lender ends first.
    pub async fn borrow(self: Arc<Self>) -> Option<Hold> {
        Some(Arc::new((self.turn.clone().acquire_owned().await.ok()?, self)))
    }

    /// Keeps the slot taken until the borrower has ended too.
    pub fn hand_over(&self, slot: Hold) {
        _ = self.slot.set(slot);
    }

    /// Lends the slot to nobody else. Returns whether a call still has it.
    pub(super) fn close(&self) -> bool {
        self.turn.close();
        self.turn.available_permits() == 0
    }
}
