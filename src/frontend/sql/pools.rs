//! One attempt at a transaction on a pool, whichever the driver.

use std::time::Duration;

use super::dialect::Dialect;
use super::progress::Progress;
use super::transaction::{Body, StatementError, Transaction, work};
use crate::engine::nesting;
use crate::util::time::Moment;

/// The server's limit falls this much after ours, so that it is our timeout that ends the attempt.
const GRACE: Duration = Duration::from_millis(10);

/// A driver's pool.
pub trait Pool: Sync {
    type Connection: Dialect<Error = Self::Error>;
    /// A connection that goes back to the pool when it is dropped.
    type Pooled: Send;
    type Error: Send + 'static;

    fn acquire(&self) -> impl Future<Output = Result<Self::Pooled, Self::Error>> + Send;

    fn connection(pooled: &mut Self::Pooled) -> &mut Self::Connection;

    /// Whether every connection is in use, and there is no room for another.
    fn is_busy(&self) -> bool;

    /// Whether this error, which by itself blames nobody, came of a server that cannot be reached.
    fn hides_a_refusal(&self, _: &Self::Error) -> bool {
        false
    }

    fn close(pooled: Self::Pooled);

    fn close_idle(&self);
}

pub async fn run<'env, P: Pool, F, T, E>(
    pool: &P,
    body: &mut F,
    progress: &Progress<'_, E>,
) -> Result<T, E>
where
    F: for<'c> Body<Transaction<'c, 'env, P::Connection>, Result<T, E>>,
    E: From<P::Error> + From<StatementError<P::Connection>>,
{
    let mut lease = Lease::<P> { pooled: None, state: ConnectionState::default() };
    let pooled = lease.pooled.insert(progress.note(acquire(pool, progress).await)?);
    let (connection, state) = (P::connection(pooled), &mut lease.state);
    let result = transact(connection, state, body, progress).await;
    if progress.may_be_read_only(&result) && is_read_only(connection, state).await {
        progress.update(|state| state.is_read_only = true);
        // After a failover, the idle connections lead to the old primary too.
        pool.close_idle();
    }
    result
}

async fn transact<'env, C: Dialect, F, T, E>(
    connection: &mut C,
    state: &mut ConnectionState,
    body: &mut F,
    progress: &Progress<'_, E>,
) -> Result<T, E>
where
    F: for<'c> Body<Transaction<'c, 'env, C>, Result<T, E>>,
    E: From<C::Error> + From<C::StatementError>,
{
    let limit = nesting::deadline().moment().map(|at| at.since(Moment::now()) + GRACE);

    let begun = C::begin(connection, limit, &mut state.was_read_only).await;
    let mut transaction = progress.note(begun)?;
    let ready = async {
        let value = work(&mut *transaction, body).await?;
        let is_read_only = C::before_commit(&mut transaction, limit.is_some()).await?;
        let announced = progress.may_commit::<C>()?;
        Ok::<_, E>((value, if is_read_only { announced.without_changes() } else { announced }))
    };
    match ready.await {
        Ok((value, announced)) => {
            let committed = progress.commit(announced, C::commit(transaction)).await;
            state.is_clean = !progress.state().is_in_doubt;
            committed?;
            Ok(value)
        }
        Err(error) => {
            state.is_clean = progress.note(C::rollback(transaction).await).is_ok()
                && (limit.is_none() || C::lift_limit(connection).await.is_ok());
            Err(error)
        }
    }
}

/// Asks the server whether it takes no writes. Unless it denies that, the connection is closed.
async fn is_read_only<C: Dialect>(connection: &mut C, state: &mut ConnectionState) -> bool {
    let was_clean = std::mem::take(&mut state.is_clean);
    let is_read_only = C::is_read_only(connection, state.was_read_only).await.unwrap_or(true);
    state.is_clean = was_clean && !is_read_only;
    is_read_only
}

/// Goes back to the pool only once its transaction is known to have ended.
struct Lease<P: Pool> {
    pooled: Option<P::Pooled>,
    state: ConnectionState,
}

#[derive(Default)]
struct ConnectionState {
    /// Whether the connection is fit for the pool's next user.
    is_clean: bool,
    /// Whether the connection was seen to take no writes before BEGIN.
    was_read_only: bool,
}

impl<P: Pool> Drop for Lease<P> {
    fn drop(&mut self) {
        if !self.state.is_clean
            && let Some(pooled) = self.pooled.take()
        {
            P::close(pooled);
        }
    }
}

/// Takes a connection, and notes whether any wait was for a busy pool or for the server.
async fn acquire<P: Pool, E>(pool: &P, progress: &Progress<'_, E>) -> Result<P::Pooled, P::Error> {
    let queued_since = pool.is_busy().then(Moment::now);
    let mut waiting = Waiting { pool, progress, is_served: false };
    let connection = pool.acquire().await;
    if let Err(error) = &connection {
        let is_unreachable = pool.hides_a_refusal(error);
        progress.update(|state| state.is_unreachable = is_unreachable);
    } else if let Some(since) = queued_since {
        progress.update(|state| state.queued_for = Moment::now().since(since));
    }
    waiting.is_served = connection.is_ok();
    connection
}

/// Notes how a wait ended that our own timeout may drop.
struct Waiting<'a, P: Pool, E> {
    pool: &'a P,
    progress: &'a Progress<'a, E>,
    is_served: bool,
}

impl<P: Pool, E> Drop for Waiting<'_, P, E> {
    fn drop(&mut self) {
        if !self.is_served && self.pool.is_busy() {
            self.progress.update(|state| state.queued_for = Duration::MAX);
        }
    }
}
