//! The errors of database drivers.

use std::borrow::Cow;
use std::io::ErrorKind;

use super::CONNECTION;
use crate::engine::rules::Rules;
use crate::errors::FaultView;
use crate::errors::verdict::{Resend, Verdict};
use crate::options::SqlOptions;

/// What an error says of the database, and of the statement that met it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    /// No connection was made, so nothing was sent.
    Unreachable,
    /// The server says that it cannot do this now.
    Transient,
    /// The server takes no writes, as the old primary after a failover. A new connection may
    /// reach the new one.
    #[cfg_attr(not(any(feature = "mysql", feature = "tiberius")), allow(dead_code))]
    ReadOnly,
    /// The transaction takes no writes. PostgreSQL says the same whether the caller has asked for
    /// that or the server is a standby.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code))]
    MaybeReadOnly,
    /// The statement may or may not have run.
    Lost,
    /// The server is well, and ended this transaction in favour of another.
    Conflict,
    /// The server ended the transaction to protect itself.
    #[cfg_attr(not(feature = "tiberius"), allow(dead_code))]
    Terminated,
    /// The pool had no connection to give. sqlx does not say whether it was busy or could not
    /// connect.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), allow(dead_code))]
    PoolTimedOut,
    /// The server's answer to a statement that is wrong.
    Refused,
    /// The driver's own complaint, such as a column of another type.
    Misuse,
}

/// A meaning, and the code or the word for its cause.
type Reading = (Meaning, Cow<'static, str>);

pub fn classify(fault: &FaultView<'_>, rules: &Rules) -> Option<Verdict> {
    let (meaning, cause) = read(fault)?;
    let verdict = match extended(&rules.sql, &cause).unwrap_or(meaning) {
        Meaning::Unreachable => Verdict::fault().resend(Resend::Always),
        Meaning::PoolTimedOut => Verdict::fault().neutral().resend(Resend::Always),
        Meaning::Transient | Meaning::ReadOnly => Verdict::fault(),
        Meaning::Lost => Verdict::fault().resend(Resend::IfIdempotent),
        Meaning::Conflict => Verdict::fault().neutral().resend(Resend::AsTransaction),
        Meaning::Terminated => Verdict::fault().resend(Resend::AsTransaction),
        Meaning::Refused | Meaning::MaybeReadOnly | Meaning::Misuse => Verdict::pass(),
    };
    // The statement timeouts of PostgreSQL, MariaDB and MySQL.
    let echoes_deadline = matches!(&*cause, "57014" | "1969" | "3024");
    Some(Verdict { echoes_deadline, ..verdict.cause(cause) })
}

/// Whether this error, in answer to COMMIT, proves that nothing was committed. Only a code that is
/// known to does: a proxy, or a server that is going down, may answer anything after committing.
pub fn proves_rollback(fault: &FaultView<'_>, options: &SqlOptions) -> bool {
    let Some((meaning, code)) = read(fault) else { return false };
    match extended(options, &code).unwrap_or(meaning) {
        Meaning::Conflict | Meaning::Terminated => true,
        Meaning::Refused | Meaning::ReadOnly | Meaning::MaybeReadOnly => {
            is_raised_before_commit(&code)
        }
        _ => false,
    }
}

/// What a server says of the checks that it puts off until COMMIT.
fn is_raised_before_commit(code: &str) -> bool {
    match code {
        // PostgreSQL: a rollback, and a failed or read-only transaction.
        "40000" | "40002" | "25P02" | "25006" => true,
        // MySQL: a duplicate key, a foreign key, and a server that has become read-only.
        "1062" | "1451" | "1452" | "1290" | "1836" => true,
        // SQL Server: the transaction is doomed.
        "3930" => true,
        // PostgreSQL's classes for a deferred trigger's bad data, constraints and RAISE.
        _ => code.len() == 5 && ["22", "23", "P0"].iter().any(|class| code.starts_with(class)),
    }
}

pub fn is_cut_off(fault: &FaultView<'_>) -> bool {
    use Meaning::{Lost, PoolTimedOut, ReadOnly, Transient, Unreachable};

    matches!(read(fault), Some((Unreachable | PoolTimedOut | Lost | Transient | ReadOnly, _)))
}

/// Whether the server may be one that takes no writes.
pub fn may_be_read_only(fault: &FaultView<'_>) -> bool {
    matches!(read(fault), Some((Meaning::ReadOnly | Meaning::MaybeReadOnly, _)))
}

fn extended(options: &SqlOptions, code: &str) -> Option<Meaning> {
    let lists = |codes: &[String]| codes.iter().any(|listed| listed.eq_ignore_ascii_case(code));
    let conflict = lists(&options.transaction_codes).then_some(Meaning::Conflict);
    conflict.or(lists(&options.transient_codes).then_some(Meaning::Transient))
}

fn read(fault: &FaultView<'_>) -> Option<Reading> {
    let readers: &[fn(&FaultView<'_>) -> Option<Reading>] = &[
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        sqlx,
        #[cfg(feature = "tiberius")]
        tiberius,
    ];
    readers.iter().find_map(|read| read(fault))
}

fn connection(kind: ErrorKind) -> Reading {
    use ErrorKind::{AddrNotAvailable, ConnectionRefused, NotFound};

    let meaning = match kind {
        // A Unix socket is gone while its server is down.
        ConnectionRefused | AddrNotAvailable | NotFound => Meaning::Unreachable,
        _ => Meaning::Lost,
    };
    (meaning, CONNECTION.into())
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
fn sqlx(fault: &FaultView<'_>) -> Option<Reading> {
    use sqlx::Error;
    use sqlx::error::DatabaseError;

    // EAFNOSUPPORT: a kernel without IPv6 gives no socket for a host's AAAA record.
    const NO_ADDRESS_FAMILY: i32 = 97;

    // A wrapper with `#[error(transparent)]` shows only the source of sqlx's error.
    if let Some(error) = fault.error::<Box<dyn DatabaseError>>() {
        #[cfg(feature = "mysql")]
        if let Some(error) = error.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>() {
            return Some((mysql(error), error.number().to_string().into()));
        }
        let code = error.code().unwrap_or_default().into_owned();
        return Some((sql_state(&code), code.into()));
    }
    Some(match fault.error::<Error>()? {
        Error::Io(error)
            if cfg!(target_os = "linux") && error.raw_os_error() == Some(NO_ADDRESS_FAMILY) =>
        {
            (Meaning::Unreachable, CONNECTION.into())
        }
        Error::Io(error) => connection(error.kind()),
        Error::PoolTimedOut => (Meaning::PoolTimedOut, CONNECTION.into()),
        _ => (Meaning::Misuse, "driver".into()),
    })
}

#[cfg(any(feature = "postgres", feature = "mysql"))]
fn sql_state(code: &str) -> Meaning {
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

#[cfg(feature = "mysql")]
fn mysql(error: &sqlx::mysql::MySqlDatabaseError) -> Meaning {
    let names = |option| error.message().contains(option);
    match error.number() {
        1020 | 1205 | 1213 | 3101 => Meaning::Conflict,
        1040 | 1053 | 1203 | 1226 => Meaning::Transient,
        1047 | 1836 => Meaning::ReadOnly,
        // Any option that forbids a statement gives this number, as `--secure-file-priv` does. The
        // message names the option, and that name is not translated.
        1290 if names("read-only") || names("read_only") => Meaning::ReadOnly,
        // Killed; gone or lost, as proxies say it; closed for being idle.
        1927 | 2006 | 2013 | 4031 => Meaning::Lost,
        _ => Meaning::Refused,
    }
}

#[cfg(feature = "tiberius")]
fn tiberius(fault: &FaultView<'_>) -> Option<Reading> {
    use tiberius::error::Error;

    let code = match fault.error::<Error>()? {
        Error::Server(token) => token.code(),
        Error::Io { kind, .. } => return Some(connection(*kind)),
        _ => return Some((Meaning::Misuse, "driver".into())),
    };
    let meaning = match code {
        1205 | 3960 | 41301 | 41302 | 41305 | 41325 => Meaning::Conflict,
        40549 | 40550 => Meaning::Terminated,
        3906 => Meaning::ReadOnly,
        233
        | 615
        | 926
        | 997
        | 1204
        | 1222
        | 4060
        | 4221
        | 10053
        | 10054
        | 10060
        | 10928
        | 10929
        | 40143
        | 40197
        | 40501
        | 40540
        | 40613
        | 42108
        | 42109
        | 49918..=49920 => Meaning::Transient,
        _ => Meaning::Refused,
    };
    Some((meaning, code.to_string().into()))
}
