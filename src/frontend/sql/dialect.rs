//! The statements that go around a transaction's body on each of sqlx's databases.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection as _, Error, Executor};

use super::transaction::{Connection, Work};

pub trait Dialect: sqlx::Database<Connection: Connection<Error = Error>> {
    /// Begins a transaction, none of whose statements may run for longer than `limit`. A shorter
    /// limit that the user has set stays. It sets `was_read_only` if it learns that on the way.
    fn begin<'c>(
        connection: &'c mut Self::Connection,
        limit: Option<Duration>,
        was_read_only: &'c mut bool,
    ) -> Work<'c, sqlx::Transaction<'c, Self>, Error>;

    /// After a write was refused and rolled back, finds out whether that was the server's doing
    /// and not the caller's.
    fn is_read_only(
        connection: &mut Self::Connection,
        was_read_only: bool,
    ) -> Work<'_, bool, Error>;

    /// Makes sure that the transaction is still the one that was begun. A server that has rolled
    /// it back answers COMMIT with a success. It also takes off the limit, if one was set, and
    /// returns whether the transaction is known to be read-only.
    fn before_commit(connection: &mut Self::Connection, is_limited: bool) -> Work<'_, bool, Error>;

    /// Takes the limit off, where it does not end with the transaction.
    fn lift_limit(_: &mut Self::Connection) -> Work<'_, (), Error> {
        Box::pin(async { Ok(()) })
    }
}

macro_rules! connection {
    ($connection:ty) => {
        impl Connection for $connection {
            type Error = Error;

            fn misuse(message: &'static str) -> Error {
                Error::InvalidArgument(message.into())
            }
        }
    };
}

/// The limit in milliseconds, within the 31 bits that the servers take.
fn millis(limit: Duration) -> u128 {
    limit.as_millis().clamp(1, i32::MAX as u128)
}

#[cfg(feature = "postgres")]
connection!(sqlx::PgConnection);

#[cfg(feature = "postgres")]
impl Dialect for sqlx::Postgres {
    fn begin<'c>(
        connection: &'c mut sqlx::PgConnection,
        limit: Option<Duration>,
        was_read_only: &'c mut bool,
    ) -> Work<'c, sqlx::Transaction<'c, Self>, Error> {
        Box::pin(async move {
            let Some(limit) = limit else { return connection.begin().await };
            // A query that compared the two would keep the body from setting the isolation level.
            let rows =
                connection.fetch_all("SHOW statement_timeout; SHOW transaction_read_only").await?;
            let shown = |at: usize| {
                sqlx::Row::try_get::<&str, _>(rows.get(at).ok_or(Error::RowNotFound)?, 0)
            };
            *was_read_only = shown(1)? == "on";
            let users = crate::options::DurationText::parse(shown(0)?);
            if !users.is_ok_and(|users| users.is_zero() || limit < users) {
                return connection.begin().await;
            }
            let begin = format!("BEGIN; SET LOCAL statement_timeout = {}", millis(limit));
            connection.begin_with(AssertSqlSafe(begin)).await
        })
    }

    fn is_read_only(
        connection: &mut sqlx::PgConnection,
        was_read_only: bool,
    ) -> Work<'_, bool, Error> {
        // A default that comes from the session, its options or its role is the caller's choice.
        const QUESTION: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN true \
            WHEN setting = 'on' THEN source NOT IN ('session', 'client', 'user', 'database user') END \
            FROM pg_settings WHERE name = 'default_transaction_read_only'";
        Box::pin(async move {
            let answer: Option<bool> =
                sqlx::Row::try_get(&connection.fetch_one(QUESTION).await?, 0)?;
            // A server that takes writes now may have been promoted since BEGIN.
            Ok(answer.unwrap_or(was_read_only))
        })
    }

    // After a failed statement, PostgreSQL refuses every other.
    fn before_commit(connection: &mut sqlx::PgConnection, _: bool) -> Work<'_, bool, Error> {
        Box::pin(async move {
            let row = connection.fetch_one("SHOW transaction_read_only").await?;
            Ok(sqlx::Row::try_get::<&str, _>(&row, 0)? == "on")
        })
    }
}

#[cfg(feature = "mysql")]
connection!(sqlx::MySqlConnection);

#[cfg(feature = "mysql")]
const LIFT_LIMIT: &str =
    "SET /*M! max_statement_time */ /*!50708 max_execution_time */ = @tower_policy";

// Only MariaDB runs what is in `/*M! */`, and only MySQL what is in `/*!50708 */`.
#[cfg(feature = "mysql")]
impl Dialect for sqlx::MySql {
    fn begin<'c>(
        connection: &'c mut sqlx::MySqlConnection,
        limit: Option<Duration>,
        _: &'c mut bool,
    ) -> Work<'c, sqlx::Transaction<'c, Self>, Error> {
        let mut statements = String::from("SAVEPOINT tower_policy");
        if let Some(millis) = limit.map(millis) {
            let lower = |name, to, kind| {
                let least = format!("IF(@@{name} > 0, LEAST(@@{name}, {to}), {to})");
                format!(", @tower_policy = @@{name}, {name} = CAST({least} AS {kind})")
            };
            let mariadb = lower("max_statement_time", format!("{millis} / 1000"), "DOUBLE");
            // MySQL makes a decimal of a signed and an unsigned number, and this variable takes none.
            let mysql = lower("max_execution_time", millis.to_string(), "UNSIGNED");
            statements += &format!("; SET @tower_policy = 0 /*M!{mariadb} */ /*!50708{mysql} */");
        }
        Box::pin(async move {
            let mut transaction = connection.begin().await?;
            transaction.execute(AssertSqlSafe(statements)).await?;
            Ok(transaction)
        })
    }

    // The error has said so already. A caller's own READ ONLY gives another number, 1792.
    fn is_read_only(_: &mut sqlx::MySqlConnection, _: bool) -> Work<'_, bool, Error> {
        Box::pin(async { Ok(true) })
    }

    // A savepoint goes with its transaction.
    fn before_commit(
        connection: &mut sqlx::MySqlConnection,
        is_limited: bool,
    ) -> Work<'_, bool, Error> {
        let mut statements = String::from("RELEASE SAVEPOINT tower_policy");
        if is_limited {
            statements = format!("{LIFT_LIMIT}; {statements}");
        }
        Box::pin(async move { connection.execute(AssertSqlSafe(statements)).await.map(|_| false) })
    }

    fn lift_limit(connection: &mut sqlx::MySqlConnection) -> Work<'_, (), Error> {
        Box::pin(async move { connection.execute(LIFT_LIMIT).await.map(drop) })
    }
}
