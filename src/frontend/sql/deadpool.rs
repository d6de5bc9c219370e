//! deadpool's pool of tokio-postgres connections.

use std::ops::Deref;

use deadpool_postgres::{Client, HookError, PoolError};
use tokio_postgres::{Error, SimpleQueryMessage};

use super::dialect::Session;
use super::pools::{self, Pool};
use super::postgres::Postgres;
use super::progress::Progress;
use super::transaction::{Begin, Body, Connection, Transaction, Work};

/// A deadpool client inside a [`Transaction`]. It has the client's methods, such as `query` and
/// `prepare_cached`, and `&**tx` is a `GenericClient`.
///
/// It lacks the client's `transaction`, whose COMMIT would end the policy's transaction in the
/// middle of an attempt. To nest, pass `&mut tx` to [`transact`](crate::Policy::transact).
#[derive(Debug)]
pub struct DeadpoolClient(Client);

impl Deref for DeadpoolClient {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.0
    }
}

impl Begin for &deadpool_postgres::Pool {
    type Connection = DeadpoolClient;
    type Error = PoolError;

    async fn run<'env, F, T: Send, E: From<PoolError> + From<Error> + Send>(
        &mut self,
        body: &mut F,
        progress: &Progress<'_, E>,
    ) -> Result<T, E>
    where
        F: for<'c> Body<Transaction<'c, 'env, DeadpoolClient>, Result<T, E>> + Send,
    {
        pools::run(*self, body, progress).await
    }
}

impl Pool for deadpool_postgres::Pool {
    type Connection = DeadpoolClient;
    type Pooled = DeadpoolClient;
    type Error = PoolError;

    async fn acquire(&self) -> Result<DeadpoolClient, PoolError> {
        self.get().await.map(DeadpoolClient)
    }

    fn connection(pooled: &mut DeadpoolClient) -> &mut DeadpoolClient {
        pooled
    }

    // Only connections that have been made count towards the size.
    fn is_busy(&self) -> bool {
        let status = self.status();
        status.available == 0 && status.size >= status.max_size
    }

    // Dropping a client that has left its pool ends the task that holds its socket.
    fn close(pooled: DeadpoolClient) {
        drop(Client::take(pooled.0));
    }

    fn close_idle(&self) {
        self.retain(|_, _| false);
    }
}

impl Connection for DeadpoolClient {
    type Error = PoolError;
    type StatementError = Error;

    // No other error of either crate can be given a message.
    fn misuse(message: &'static str) -> PoolError {
        PoolError::PostCreateHook(HookError::message(message))
    }
}

impl Session for DeadpoolClient {
    type Open<'c> = &'c mut Self;

    fn commit<'c>(open: Self::Open<'c>) -> Work<'c, (), Error> {
        Box::pin(async move { open.batch_execute("COMMIT").await })
    }

    fn rollback<'c>(open: Self::Open<'c>) -> Work<'c, (), Error> {
        Box::pin(async move { open.batch_execute("ROLLBACK").await })
    }
}

impl Postgres for DeadpoolClient {
    fn begin_with(&mut self, statements: Option<String>) -> Work<'_, Self::Open<'_>, Error> {
        Box::pin(async move {
            self.batch_execute(statements.as_deref().unwrap_or("BEGIN")).await?;
            Ok(self)
        })
    }

    fn texts(&mut self, statements: &'static str) -> Work<'_, Vec<String>, Error> {
        Box::pin(async move {
            let mut texts = Vec::new();
            for message in self.simple_query(statements).await? {
                if let SimpleQueryMessage::Row(row) = message {
                    texts.push(row.try_get(0)?.unwrap_or_default().to_owned());
                }
            }
            Ok(texts)
        })
    }
}
