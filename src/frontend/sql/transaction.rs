//! One attempt at a transaction, whichever the driver.

use std::error::Error;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::progress::Progress;

/// What the body of a transaction returns: `Box::pin(async move { … })`.
pub type Work<'c, T, E> = Pin<Box<dyn Future<Output = Result<T, E>> + Send + 'c>>;

/// A connection inside a transaction. Run sqlx's statements on `&mut *tx`, and call the methods of
/// other drivers on `tx`.
///
/// `'env` is the lifetime of whatever else the body borrows.
pub struct Transaction<'c, 'env, C> {
    connection: &'c mut C,
    /// How many joined parts have begun and not succeeded.
    unfinished: &'c AtomicU32,
    env: PhantomData<&'c &'env ()>,
}

impl<C> Deref for Transaction<'_, '_, C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.connection
    }
}

impl<C> DerefMut for Transaction<'_, '_, C> {
    fn deref_mut(&mut self) -> &mut C {
        self.connection
    }
}

crate::util::debug::opaque_debug!([C] Transaction<'_, '_, C>);

/// A closure whose future is `Send`, which a bound with `AsyncFnMut` alone cannot ask for.
#[diagnostic::on_unimplemented(
    message = "this closure cannot be the body of a transaction",
    note = "its future must be `Send`, and it must borrow what it uses, so leave out `move`"
)]
pub trait Body<Tx, Output> {
    type Work: Future<Output = Output> + Send;

    fn start(&mut self, transaction: Tx) -> Self::Work;
}

impl<Tx, F: FnMut(Tx) -> Fut, Fut: Future + Send> Body<Tx, Fut::Output> for F {
    type Work = Fut;

    fn start(&mut self, transaction: Tx) -> Fut {
        self(transaction)
    }
}

/// A driver's connection.
pub trait Connection: Send + 'static {
    type Error: Error + Send + Sync + 'static;
    /// The error of a statement. It differs from `Error` where the pool is a crate of its own.
    type StatementError: Error + Send + Sync + 'static;

    /// An error of the driver's that no classifier takes for a fault.
    fn misuse(message: &'static str) -> Self::Error;
}

pub type StatementError<C> = <C as Connection>::StatementError;

/// Runs a body between BEGIN and COMMIT.
pub trait Begin: Send {
    type Connection: Connection<Error = Self::Error>;
    type Error: Error + Send + Sync + 'static;

    const JOINS: bool = false;

    fn run<'env, F, T: Send, E>(
        &mut self,
        body: &mut F,
        progress: &Progress<'_, E>,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        E: From<Self::Error> + From<StatementError<Self::Connection>> + Send,
        F: for<'c> Body<Transaction<'c, 'env, Self::Connection>, Result<T, E>> + Send;
}

/// Runs the body of a transaction that has begun. It fails if a joined part did, even where the
/// body goes on: half of that part's work is in the transaction.
pub async fn work<'env, C: Connection, F, T, E: From<C::Error>>(
    connection: &mut C,
    body: &mut F,
) -> Result<T, E>
where
    F: for<'c> Body<Transaction<'c, 'env, C>, Result<T, E>>,
{
    let unfinished = &AtomicU32::new(0);
    let value = body.start(Transaction { connection, unfinished, env: PhantomData }).await?;
    match unfinished.load(Relaxed) {
        0 => Ok(value),
        _ => Err(C::misuse("a joined transaction failed, so its owner cannot commit").into()),
    }
}

impl<C: Connection> Begin for &mut Transaction<'_, '_, C> {
    type Connection = C;
    type Error = C::Error;

    const JOINS: bool = true;

    async fn run<'env, F, T: Send, E: From<C::Error> + Send>(
        &mut self,
        body: &mut F,
        _: &Progress<'_, E>,
    ) -> Result<T, E>
    where
        F: for<'c> Body<Transaction<'c, 'env, C>, Result<T, E>> + Send,
    {
        self.unfinished.fetch_add(1, Relaxed);
        let value = work(self.connection, body).await?;
        self.unfinished.fetch_sub(1, Relaxed);
        Ok(value)
    }
}
