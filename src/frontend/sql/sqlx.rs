//! sqlx's pools and connections.

use sqlx::pool::PoolConnection;
use sqlx::{Database, Error};

use super::dialect::{Dialect, Session};
use super::pools::{self, Pool};
use super::progress::Progress;
use super::transaction::{Begin, Body, Connection, Transaction, Work};

impl<D> Begin for &sqlx::Pool<D>
where
    D: Database<Connection: Dialect<Error = Error, StatementError = Error>>,
{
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
        pools::run(*self, body, progress).await
    }
}

impl<D: Database<Connection: Dialect<Error = Error>>> Pool for sqlx::Pool<D> {
    type Connection = D::Connection;
    type Pooled = PoolConnection<D>;
    type Error = Error;

    async fn acquire(&self) -> Result<PoolConnection<D>, Error> {
        sqlx::Pool::acquire(self).await
    }

    fn connection(pooled: &mut PoolConnection<D>) -> &mut D::Connection {
        pooled
    }

    // A caller that is connecting counts towards the size. So if the pool is still full once we
    // have stopped waiting, we never had our turn to connect.
    fn is_busy(&self) -> bool {
        self.num_idle() == 0 && self.size() >= self.options().get_max_connections()
    }

    // sqlx tries a server that refuses connections until its time is up.
    fn hides_a_refusal(&self, error: &Error) -> bool {
        matches!(error, Error::PoolTimedOut) && !self.is_busy()
    }

    fn close(mut pooled: PoolConnection<D>) {
        pooled.close_on_drop();
    }

    fn close_idle(&self) {
        for mut idle in (0..self.num_idle()).map_while(|_| self.try_acquire()) {
            idle.close_on_drop();
        }
    }
}

macro_rules! connection {
    ($connection:ty, $database:ty) => {
        impl Connection for $connection {
            type Error = Error;
            type StatementError = Error;

            fn misuse(message: &'static str) -> Error {
                Error::InvalidArgument(message.into())
            }
        }

        impl Session for $connection {
            type Open<'c> = sqlx::Transaction<'c, $database>;

            fn commit<'c>(open: Self::Open<'c>) -> Work<'c, (), Error> {
                Box::pin(open.commit())
            }

            fn rollback<'c>(open: Self::Open<'c>) -> Work<'c, (), Error> {
                Box::pin(open.rollback())
            }
        }
    };
}

#[cfg(feature = "mysql")]
connection!(sqlx::MySqlConnection, sqlx::MySql);

#[cfg(feature = "postgres")]
connection!(sqlx::PgConnection, sqlx::Postgres);

#[cfg(feature = "postgres")]
impl super::postgres::Postgres for sqlx::PgConnection {
    fn begin_with(&mut self, statements: Option<String>) -> Work<'_, Self::Open<'_>, Error> {
        match statements.map(sqlx::AssertSqlSafe) {
            Some(statements) => Box::pin(sqlx::Connection::begin_with(self, statements)),
            None => Box::pin(sqlx::Connection::begin(self)),
        }
    }

    fn texts(&mut self, statements: &'static str) -> Work<'_, Vec<String>, Error> {
        Box::pin(async move {
            let rows = sqlx::Executor::fetch_all(self, statements).await?;
            rows.iter().map(|row| sqlx::Row::try_get(row, 0)).collect()
        })
    }
}
