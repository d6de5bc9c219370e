//! Transactions on sqlx's pools.

use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::{Error, Pool};

use super::dialect::Dialect;
use super::progress::Progress;
use super::transaction::{Begin, Body, Transaction, work};
use crate::engine::nesting;
use crate::util::time::Moment;

/// The server's limit falls this much after ours, so that it is our timeout that ends the attempt.
const GRACE: Duration = Duration::from_millis(10);

impl<D: Dialect> Begin for &Pool<D> {
    type Connection = D::Connection;
    type Error = Error;

    async fn run<'env, F, T: Send, E: From<Error> + Send>(
        &mut self,
        body: &mut F,
        progress: &Progress<'_, E>,
    ) -> Result<T, E>
    where
        F: for<'c> Body<Transaction<'c, 'env, D::Connection>, Result<T, E>> + Send,
    {
        let connection = progress.note(acquire(self, progress).await)?;
        let mut lease = Lease { connection, is_clean: false, was_read_only: false };
        let result = transact(&mut lease, body, progress).await;
        if progress.may_be_read_only(&result) && lease.is_read_only().await {
            progress.update(|state| state.is_read_only = true);
            // After a failover, the idle connections lead to the old primary too.
            for mut idle in (0..self.num_idle()).map_while(|_| self.try_acquire()) {
                idle.close_on_drop();
            }
        }
        result
    }
}

async fn transact<'env, D: Dialect, F, T, E: From<Error>>(
    lease: &mut Lease<D>,
    body: &mut F,
    progress: &Progress<'_, E>,
) -> Result<T, E>
where
    F: for<'c> Body<Transaction<'c, 'env, D::Connection>, Result<T, E>>,
{
    let limit = nesting::deadline().moment().map(|at| at.since(Moment::now()) + GRACE);

    let begun = D::begin(&mut lease.connection, limit, &mut lease.was_read_only).await;
    let mut transaction = progress.note(begun)?;
    let ready = async {
        let value = work(&mut *transaction, body).await?;
        let is_read_only = D::before_commit(&mut transaction, limit.is_some()).await?;
        let announced = progress.may_commit::<D::Connection>()?;
        Ok::<_, E>((value, if is_read_only { announced.without_changes() } else { announced }))
    };
    match ready.await {
        Ok((value, announced)) => {
            let committed = progress.commit(announced, transaction.commit()).await;
            lease.is_clean = !progress.state().is_in_doubt;
            committed?;
            Ok(value)
        }
        Err(error) => {
            lease.is_clean = progress.note(transaction.rollback().await).is_ok()
                && (limit.is_none() || D::lift_limit(&mut lease.connection).await.is_ok());
            Err(error)
        }
    }
}

/// Goes back to the pool only once its transaction is known to have ended.
struct Lease<D: sqlx::Database> {
    connection: PoolConnection<D>,
    is_clean: bool,
    /// Whether the connection was seen to take no writes before BEGIN.
    was_read_only: bool,
}

impl<D: Dialect> Lease<D> {
    /// Asks the server whether it takes no writes. Unless it denies that, the connection is closed.
    async fn is_read_only(&mut self) -> bool {
        let was_clean = std::mem::take(&mut self.is_clean);
        let answer = D::is_read_only(&mut self.connection, self.was_read_only).await;
        let is_read_only = answer.unwrap_or(true);
        self.is_clean = was_clean && !is_read_only;
        is_read_only
    }
}

impl<D: sqlx::Database> Drop for Lease<D> {
    fn drop(&mut self) {
        if !self.is_clean {
            self.connection.close_on_drop();
        }
    }
}

/// Takes a connection, and notes whether any wait was for a busy pool or for the server.
async fn acquire<D: sqlx::Database, E>(
    pool: &Pool<D>,
    progress: &Progress<'_, E>,
) -> Result<PoolConnection<D>, Error> {
    let queued_since = is_busy(pool).then(Moment::now);
    let mut waiting = Waiting { pool, progress, is_served: false };
    let connection = pool.acquire().await;
    if let Err(error) = &connection {
        let is_unreachable = matches!(error, Error::PoolTimedOut) && !is_busy(pool);
        progress.update(|state| state.is_unreachable = is_unreachable);
    } else if let Some(since) = queued_since {
        progress.update(|state| state.queued_for = Moment::now().since(since));
    }
    waiting.is_served = connection.is_ok();
    connection
}

/// A caller that is connecting counts towards the size. So if the pool is still full once we have
/// stopped waiting, we never had our turn to connect.
fn is_busy<D: sqlx::Database>(pool: &Pool<D>) -> bool {
    pool.num_idle() == 0 && pool.size() >= pool.options().get_max_connections()
}

/// Notes how a wait ended that our own timeout may drop.
struct Waiting<'a, D: sqlx::Database, E> {
    pool: &'a Pool<D>,
    progress: &'a Progress<'a, E>,
    is_served: bool,
}

impl<D: sqlx::Database, E> Drop for Waiting<'_, D, E> {
    fn drop(&mut self) {
        if !self.is_served && is_busy(self.pool) {
            self.progress.update(|state| state.queued_for = Duration::MAX);
        }
    }
}
