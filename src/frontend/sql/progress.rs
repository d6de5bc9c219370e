//! How far an attempt at a transaction has come.

use parking_lot::Mutex;

use super::transaction::Connection;
use crate::engine::nesting::Commit;
use crate::engine::{TransactionState, classify};
use crate::errors::{ErrorOpener, FaultView};
use crate::options::SqlOptions;

/// It outlives the attempt, which a timeout may drop. `E` is the body's error.
pub struct Progress<'a, E> {
    options: &'a SqlOptions,
    pub open: ErrorOpener<E>,
    state: Mutex<TransactionState>,
}

impl<'a, E> Progress<'a, E> {
    pub fn new(options: &'a SqlOptions, open: ErrorOpener<E>) -> Self {
        Self { options, open, state: Mutex::default() }
    }

    pub fn state(&self) -> TransactionState {
        *self.state.lock()
    }

    pub fn update(&self, change: impl FnOnce(&mut TransactionState)) {
        change(&mut self.state.lock());
    }

    /// Takes note of the answer to a step of our own, such as BEGIN.
    pub fn note<T, D: 'static>(&self, answer: Result<T, D>) -> Result<T, D> {
        if let Err(error) = &answer {
            let is_cut_off = classify::sql::is_cut_off(&FaultView::of(error));
            self.update(|state| state.is_cut_off = is_cut_off);
        }
        answer
    }

    /// Whether the attempt may have failed because its server takes no writes.
    pub fn may_be_read_only<T>(&self, result: &Result<T, E>) -> bool {
        let view = |error| FaultView { inside: (self.open)(error), ..FaultView::NONE };
        result.as_ref().is_err_and(|error| classify::sql::may_be_read_only(&view(error)))
    }

    /// Asks the enclosing attempts whether COMMIT may be sent.
    pub fn may_commit<C: Connection>(&self) -> Result<Commit, C::Error> {
        let message = "the attempt that this transaction is a part of has been given up";
        Commit::begin().ok_or_else(|| C::misuse(message))
    }

    pub async fn commit<D: 'static>(
        &self,
        announced: Commit,
        commit: impl Future<Output = Result<(), D>>,
    ) -> Result<(), D> {
        self.update(|state| state.is_in_doubt = true);
        let answer = commit.await;
        let is_in_doubt = answer.as_ref().is_err_and(|error| {
            !classify::sql::proves_rollback(&FaultView::of(error), self.options)
        });
        self.update(|state| state.is_in_doubt = is_in_doubt);
        match &answer {
            Ok(()) => announced.committed(),
            Err(_) if is_in_doubt => drop(announced),
            Err(_) => announced.rolled_back(),
        }
        answer
    }
}
