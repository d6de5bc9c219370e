//! The statements that go around a transaction's body on PostgreSQL, whichever the driver.

use std::time::Duration;

use super::dialect::{Dialect, Session, millis};
use super::transaction::Work;
use crate::options::DurationText;

/// A driver's connection to PostgreSQL.
pub trait Postgres: Session {
    /// Begins with these statements, or else with a plain BEGIN.
    fn begin_with(
        &mut self,
        statements: Option<String>,
    ) -> Work<'_, Self::Open<'_>, Self::StatementError>;

    /// Returns the first column of each row, as text. It prepares nothing, so PgBouncer can pass it on.
    fn texts(&mut self, statements: &'static str) -> Work<'_, Vec<String>, Self::StatementError>;
}

impl<C: Postgres> Dialect for C {
    fn begin<'c>(
        connection: &'c mut C,
        limit: Option<Duration>,
        was_read_only: &'c mut bool,
    ) -> Work<'c, C::Open<'c>, C::StatementError> {
        Box::pin(async move {
            let Some(limit) = limit else { return connection.begin_with(None).await };
            // A query that compared the two would keep the body from setting the isolation level.
            let shown =
                connection.texts("SHOW statement_timeout; SHOW transaction_read_only").await?;
            *was_read_only = shown.get(1).is_some_and(|text| text == "on");
            let users = shown.first().and_then(|text| DurationText::parse(text).ok());
            if !users.is_some_and(|users| users.is_zero() || limit < users) {
                return connection.begin_with(None).await;
            }
            let begin = format!("BEGIN; SET LOCAL statement_timeout = {}", millis(limit));
            connection.begin_with(Some(begin)).await
        })
    }

    fn is_read_only(connection: &mut C, was_read_only: bool) -> Work<'_, bool, C::StatementError> {
        // A default that comes from the session, its options or its role is the caller's choice.
        const QUESTION: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN 'server' \
            WHEN setting = 'off' THEN 'nobody' \
            WHEN source IN ('session', 'client', 'user', 'database user') THEN 'caller' \
            ELSE 'server' END FROM pg_settings WHERE name = 'default_transaction_read_only'";
        Box::pin(async move {
            let who = connection.texts(QUESTION).await?;
            // A server that takes writes now may have been promoted since BEGIN.
            Ok(who == ["server"] || (who == ["nobody"] && was_read_only))
        })
    }

    // After a failed statement, PostgreSQL refuses every other.
    fn before_commit(connection: &mut C, _: bool) -> Work<'_, bool, C::StatementError> {
        Box::pin(async move { Ok(connection.texts("SHOW transaction_read_only").await? == ["on"]) })
    }
}
