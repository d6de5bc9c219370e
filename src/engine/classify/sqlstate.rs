//! What a database's error means, whichever the driver.

use std::borrow::Cow;

use crate::errors::verdict::{Resend, Verdict};

/// What an error says of the database, and of the statement that met it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(dead_code, reason = "each driver has only some of them")]
pub enum Meaning {
    /// No connection was made, so nothing was sent.
    Unreachable,
    /// The server says that it cannot do this now.
    Transient,
    /// The server takes no writes, as the old primary after a failover. A new connection may
    /// reach the new one.
    ReadOnly,
    /// The transaction takes no writes. PostgreSQL says the same whether the caller has asked for
    /// that or the server is a standby.
    MaybeReadOnly,
    /// The statement may or may not have run.
    Lost,
    /// The server is well, and ended this transaction in favour of another.
    Conflict,
    /// The server ended the transaction to protect itself.
    Terminated,
    /// The pool had no connection to give. sqlx does not say whether it was busy or could not
    /// connect.
    PoolTimedOut,
    /// The server's answer to a statement that is wrong.
    Refused,
    /// The driver's own complaint, such as a column of another type.
    Misuse,
}

impl Meaning {
    /// `cause` is the error's code, or a word for it.
    pub fn verdict(self, cause: Cow<'static, str>) -> Verdict {
        let verdict = match self {
            Self::Unreachable => Verdict::fault().resend(Resend::Always),
            Self::PoolTimedOut => Verdict::fault().neutral().resend(Resend::Always),
            Self::Transient | Self::ReadOnly => Verdict::fault(),
            Self::Lost => Verdict::fault().resend(Resend::IfIdempotent),
            Self::Conflict => Verdict::fault().neutral().resend(Resend::AsTransaction),
            Self::Terminated => Verdict::fault().resend(Resend::AsTransaction),
            Self::Refused | Self::MaybeReadOnly | Self::Misuse => Verdict::pass(),
        };
        // The statement timeouts of PostgreSQL, MariaDB and MySQL.
        let echoes_deadline = matches!(&*cause, "57014" | "1969" | "3024");
        Verdict { echoes_deadline, ..verdict.cause(cause) }
    }
}

pub fn sql_state(code: &str) -> Meaning {
    match code {
        "40001" | "40P01" => Meaning::Conflict,
        "08001" | "08004" => Meaning::Unreachable,
        "57P01" | "57P02" | "57P03" | "57P05" | "25P03" | "53300" => Meaning::Transient,
        "25006" => Meaning::MaybeReadOnly,
        // statement_completion_unknown
        "40003" => Meaning::Lost,
        // PgBouncer answers 08P01 when it gives up on a statement, which the server then commits.
        _ if code.starts_with("08") => Meaning::Lost,
        _ => Meaning::Refused,
    }
}

impl Verdict {
    /// The built-in verdict on a SQLSTATE, by PostgreSQL's column of [the table](crate::manual::sql#sql).
    /// Use it in a [classifier](crate::Builder::classify) for a driver that has no feature.
    ///
    /// ```
    /// # use tower_policy::{Registry, Verdict};
    /// # #[derive(Debug, thiserror::Error)]
    /// # #[error("{sqlstate}")]
    /// # struct DriverError { sqlstate: String }
    /// Registry::new().define("orders-db", |policy| {
    ///     policy.classify(|error: &DriverError| Some(Verdict::from_sqlstate(&error.sqlstate)))
    /// })?;
    ///
    /// // A server that is starting up, and a duplicate key.
    /// assert_eq!(Verdict::from_sqlstate("57P03"), Verdict::fault().cause("57P03"));
    /// assert_eq!(Verdict::from_sqlstate("23505"), Verdict::pass().cause("23505"));
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    pub fn from_sqlstate(code: &str) -> Self {
        sql_state(code).verdict(code.to_owned().into())
    }
}
