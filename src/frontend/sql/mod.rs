//! Transactions under a policy: see [`Policy::transact`].
//!
//! [The manual](crate::manual::sql) has the main rules. These are the finer ones.
//!
//! - Setting the server's statement timeout takes one more round trip on PostgreSQL.
//! - A body that ignores an error which ended the transaction gets an error, and not a success.
//!   That check takes one more round trip on PostgreSQL, and two on MySQL.
//! - PostgreSQL gives 25006 both on a standby and after your own `SET TRANSACTION READ ONLY`.
//!   `transact` asks the server which it was, and passes yours through. Under `execute` both pass
//!   through, unless 25006 is in `sql.transient_codes`.
//! - In a closure that runs SQL, an error that a predicate accepts is a fault, even with no
//!   driver's error inside.
//! - A driver's error is not recognized if its feature is off or its version differs. The log then
//!   names the feature and the version.
//! - Once a policy has found a driver's error inside one of yours, it takes a closure's
//!   timeout for a lost answer.

#[cfg(feature = "tokio-postgres")]
mod deadpool;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "tokio-postgres"))]
mod dialect;
mod invoker;
#[cfg(feature = "mysql")]
mod mysql;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "tokio-postgres"))]
mod pools;
#[cfg(any(feature = "postgres", feature = "tokio-postgres"))]
mod postgres;
mod progress;
#[cfg(feature = "tiberius")]
mod sql_server;
#[cfg(any(feature = "postgres", feature = "mysql"))]
mod sqlx;
mod transaction;

#[cfg(feature = "tokio-postgres")]
pub use deadpool::DeadpoolClient;
use invoker::TransactionInvoker;
use progress::Progress;
#[cfg(feature = "tiberius")]
pub use sql_server::SqlServer;
use tokio::sync::Mutex;
use transaction::{Begin, Body, StatementError};
pub use transaction::{Transaction, Work};

use crate::engine::CallFuture;
pub use crate::errors::AsError;
use crate::errors::PolicyError;
use crate::errors::verdict::Marks;
use crate::protocol::opaque::Opaque;
use crate::protocol::service::Source;
use crate::registry::Policy;

/// Where a transaction comes from: a `&PgPool`, a `&MySqlPool`, a `&deadpool_postgres::Pool` or a
/// `&SqlServer`, or a `&mut Transaction` to join. A helper that takes sqlx's for PostgreSQL has the bound
/// `D: Database<Connection = PgConnection, Error = sqlx::Error>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot begin a transaction under a policy",
    note = "pass `&pool`, with the feature `postgres`, `mysql` or `tokio-postgres`; a `&SqlServer`; or `&mut tx` to join a transaction"
)]
pub trait Database: Begin {}

impl<D: Begin> Database for D {}

impl Policy {
    /// Runs `body` in a transaction, and commits if it returns `Ok`. The policy covers all of it,
    /// from taking a connection to COMMIT, and each attempt begins afresh. It is not retried after a
    /// [write](crate::manual::nesting#writes) under another policy, such as a POST through a layer.
    /// Whatever else `body` does outside the database happens again.
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// # async fn pay(policy: tower_policy::Policy, pool: sqlx::PgPool, name: String) -> Result<(), tower_policy::PolicyError<sqlx::Error>> {
    /// let credit = "UPDATE accounts SET cents = cents + 100 WHERE name = $1";
    /// policy.transact(&pool, async |mut tx| sqlx::query(credit).bind(&name).execute(&mut *tx).await).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// On a deadpool pool, the body's error must convert from both `PoolError` and
    /// `tokio_postgres::Error`, as `PoolError` itself does:
    ///
    /// ```
    /// # #[cfg(feature = "tokio-postgres")]
    /// # async fn pay(policy: tower_policy::Policy, pool: deadpool_postgres::Pool, name: String) -> Result<u64, tower_policy::PolicyError<deadpool_postgres::PoolError>> {
    /// let credit = "UPDATE accounts SET cents = cents + 100 WHERE name = $1";
    /// policy.transact(&pool, async |tx| Ok(tx.execute(credit, &[&name]).await?)).await
    /// # }
    /// ```
    ///
    /// - Only the database's transient faults and conflicts are retried. Any other error of the
    ///   body's rolls back and comes out as [`Inner`](PolicyError::Inner).
    /// - If the answer to COMMIT is lost, or a timeout fires while it is awaited, the result is
    ///   [`CommitUnknown`](PolicyError::CommitUnknown).
    /// - It is never hedged. A connection whose attempt is dropped is closed, not pooled.
    /// - The server is told the attempt's deadline, so that it ends a statement that was left.
    /// - Given `&mut tx`, it joins that transaction: it runs once, within its own timeouts and
    ///   with no slot or permit, and the owner retries.
    ///
    /// # Errors
    ///
    /// A give-up, or the error of the body or the driver. After any but `CommitUnknown`, nothing
    /// was committed.
    pub fn transact<'env, D, F, T, E, M>(
        &self,
        database: D,
        body: F,
    ) -> impl Future<Output = Result<T, PolicyError<E>>> + Send + use<'env, D, F, T, E, M>
    where
        D: Database,
        F: for<'c> AsyncFnMut(Transaction<'c, 'env, D::Connection>) -> Result<T, E>,
        F: for<'c> Body<Transaction<'c, 'env, D::Connection>, Result<T, E>> + Send,
        T: Send + 'static,
        E: From<D::Error> + From<StatementError<D::Connection>> + AsError<M> + Send,
    {
        let policy = self.clone();
        async move {
            let (plan, operation) = policy.load(None);

            // Attempts take turns, so the lock is never waited for.
            let parts = &Mutex::new((database, body));
            let kept = std::sync::Arc::clone(&plan);
            let progress = &Progress::new(&kept.rules.sql, E::as_error);
            let attempt = move || async move {
                let (database, body) = &mut *parts.lock().await;
                // Without the box, Rust 1.89 cannot prove that this future is `Send`.
                let work: Work<'_, T, E> = Box::pin(database.run(body, progress));
                work.await
            };
            let invoker = TransactionInvoker { attempt, progress, is_joined: D::JOINS };
            let marks = Marks { is_transaction: true, ..policy.marks() };
            let protocol = Opaque::closure(marks);
            CallFuture::new(plan, operation.unwrap_or_default(), invoker, protocol).await
        }
    }

    /// [`transact`](Self::transact) for a closure or a function that returns a boxed future.
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// # async fn pay(policy: tower_policy::Policy, pool: sqlx::PgPool, name: String) -> Result<(), tower_policy::PolicyError<sqlx::Error>> {
    /// let name = name.as_str();
    /// policy
    ///     .transaction(&pool, |mut tx| Box::pin(async move {
    ///         let credit = sqlx::query("UPDATE accounts SET cents = cents + 100 WHERE name = $1");
    ///         credit.bind(name).execute(&mut *tx).await
    ///     }))
    ///     .await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// Those of `transact`.
    pub fn transaction<'env, D, F, T, E, M>(
        &self,
        database: D,
        mut body: F,
    ) -> impl Future<Output = Result<T, PolicyError<E>>> + Send + use<'env, D, F, T, E, M>
    where
        D: Database,
        F: for<'c> FnMut(Transaction<'c, 'env, D::Connection>) -> Work<'c, T, E> + Send,
        T: Send + 'static,
        E: From<D::Error> + From<StatementError<D::Connection>> + AsError<M> + Send,
    {
        // The compiler takes a closure for an `AsyncFnMut`, but not a type parameter. This function
        // gives the closure its signature.
        fn closure<'env, C, T, E, F>(body: F) -> F
        where
            F: for<'c> FnMut(Transaction<'c, 'env, C>) -> Work<'c, T, E>,
        {
            body
        }
        self.transact(database, closure(move |transaction| body(transaction)))
    }
}
