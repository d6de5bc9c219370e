use super::progress::Progress;
use crate::engine::{Attempt, Background, Facts, Invoker, Launch, TransactionState};
use crate::errors::ErrorOpener;
use crate::errors::sealed::AnyThread;
use crate::protocol::opaque::Opaque;

/// The attempts at one transaction.
pub struct TransactionInvoker<'a, F, E> {
    pub attempt: F,
    pub progress: &'a Progress<'a, E>,
    pub is_joined: bool,
}

impl<F, Fut, T: Send + 'static, E: Send + 'static> Invoker for TransactionInvoker<'_, F, E>
where
    F: Fn() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Protocol = Opaque<T>;
    type Error = E;
    type Future = Fut;
    type Thread = AnyThread;

    fn transaction(&self) -> TransactionState {
        self.progress.state()
    }

    fn describe(&self, facts: &mut Facts) {
        (facts.sees_commit, facts.is_joined) = (true, self.is_joined);
    }

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.progress.open)
    }

    fn launch(&mut self, _: &mut Opaque<T>, _: Attempt, _: Option<Background>) -> Launch<Fut> {
        self.progress.update(|state| *state = TransactionState::default());
        Launch::Here((self.attempt)())
    }
}
