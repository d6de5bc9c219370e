use std::time::Duration;

use super::progress::{Progress, State};
use crate::engine::classify;
use crate::engine::{Attempt, Background, Facts, Invoker, Launch};
use crate::errors::ErrorOpener;
use crate::errors::sealed::AnyThread;
use crate::errors::verdict::{Health, Verdict};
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

    fn is_in_doubt(&self) -> bool {
        self.progress.state().is_in_doubt
    }

    fn describe(&self, facts: &mut Facts) {
        (facts.sees_commit, facts.is_joined) = (true, self.is_joined);
    }

    fn error_opener(&self) -> Option<ErrorOpener<E>> {
        Some(self.progress.open)
    }

    /// An error of the body's own is how it asks for a rollback. A wrapper may hide the driver's
    /// error, but not that the connection is gone.
    fn presume(&self) -> Option<Verdict> {
        Some(match self.progress.state().is_cut_off {
            true => Verdict::fault().cause(classify::sql::CONNECTION),
            false => Verdict::pass(),
        })
    }

    /// Only we have seen the pool, and so know why it gave no connection. And only we have asked
    /// the server whether it takes writes.
    fn amend(&self, verdict: Verdict) -> Verdict {
        match self.progress.state() {
            State { is_unreachable: true, .. } => Verdict { health: Health::Bad, ..verdict },
            State { is_read_only: true, .. } if !verdict.fault => {
                Verdict { cause: verdict.cause, ..Verdict::fault() }
            }
            State { queued_for: Duration::MAX, .. } => verdict.neutral(),
            State { .. } => verdict,
        }
    }

    fn waited_for_connection(&self) -> Duration {
        self.progress.state().queued_for
    }

    fn launch(&mut self, _: &mut Opaque<T>, _: Attempt, _: Option<Background>) -> Launch<Fut> {
        self.progress.update(|state| *state = State::default());
        Launch::Here((self.attempt)())
    }
}
