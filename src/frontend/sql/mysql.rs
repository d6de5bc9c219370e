//! The statements that go around a transaction's body on MySQL and MariaDB.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection as _, Error, Executor, MySqlConnection};

use super::dialect::{Dialect, millis};
use super::transaction::Work;

const LIFT_LIMIT: &str =
    "SET /*M! max_statement_time */ /*!50708 max_execution_time */ = @tower_policy";

// Only MariaDB runs what is in `/*M! */`, and only MySQL what is in `/*!50708 */`.
impl Dialect for MySqlConnection {
    fn begin<'c>(
        connection: &'c mut Self,
        limit: Option<Duration>,
        _: &'c mut bool,
    ) -> Work<'c, Self::Open<'c>, Error> {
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
    fn is_read_only(_: &mut Self, _: bool) -> Work<'_, bool, Error> {
        Box::pin(async { Ok(true) })
    }

    // A savepoint goes with its transaction.
    fn before_commit(connection: &mut Self, is_limited: bool) -> Work<'_, bool, Error> {
        let mut statements = String::from("RELEASE SAVEPOINT tower_policy");
        if is_limited {
            statements = format!("{LIFT_LIMIT}; {statements}");
        }
        Box::pin(async move { connection.execute(AssertSqlSafe(statements)).await.map(|_| false) })
    }

    fn lift_limit(connection: &mut Self) -> Work<'_, (), Error> {
        Box::pin(async move { connection.execute(LIFT_LIMIT).await.map(drop) })
    }
}
