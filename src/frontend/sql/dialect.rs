//! What a pooled transaction asks of its driver, and of its kind of database.

use std::ops::DerefMut;
use std::time::Duration;

use super::transaction::{Connection, Work};

/// How a driver ends a transaction.
pub trait Session: Connection {
    /// The connection while its transaction is open.
    type Open<'c>: DerefMut<Target = Self> + Send;

    fn commit<'c>(open: Self::Open<'c>) -> Work<'c, (), Self::StatementError>;

    fn rollback<'c>(open: Self::Open<'c>) -> Work<'c, (), Self::StatementError>;
}

/// The statements that go around a transaction's body.
pub trait Dialect: Session {
    /// Begins a transaction, none of whose statements may run for longer than `limit`. A shorter
    /// limit that the user has set stays. It sets `was_read_only` if it learns that on the way.
    fn begin<'c>(
        connection: &'c mut Self,
        limit: Option<Duration>,
        was_read_only: &'c mut bool,
    ) -> Work<'c, Self::Open<'c>, Self::StatementError>;

    /// After a write was refused and rolled back, finds out whether that was the server's doing
    /// and not the caller's.
    fn is_read_only(
        connection: &mut Self,
        was_read_only: bool,
    ) -> Work<'_, bool, Self::StatementError>;

    /// Makes sure that the transaction is still the one that was begun. A server that has rolled
    /// it back answers COMMIT with a success. It also takes off the limit, if one was set, and
    /// returns whether the transaction is known to be read-only.
    fn before_commit(
        connection: &mut Self,
        is_limited: bool,
    ) -> Work<'_, bool, Self::StatementError>;

    /// Takes the limit off, where it does not end with the transaction.
    fn lift_limit(_: &mut Self) -> Work<'_, (), Self::StatementError> {
        Box::pin(async { Ok(()) })
    }
}

/// The limit in milliseconds, within the 31 bits that the servers take.
pub fn millis(limit: Duration) -> u128 {
    limit.as_millis().clamp(1, i32::MAX as u128)
}
