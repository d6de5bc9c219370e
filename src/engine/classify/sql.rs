//! The errors of database drivers.

use std::borrow::Cow;
use std::io::ErrorKind;

use super::CONNECTION;
use super::drivers::is_refusal;
use super::sqlstate::Meaning;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "tokio-postgres"))]
use super::sqlstate::sql_state;
use crate::engine::rules::Rules;
use crate::errors::FaultView;
use crate::errors::verdict::Verdict;
use crate::options::SqlOptions;

/// A meaning, and the code or the word for its cause.
type Reading = (Meaning, Cow<'static, str>);

pub fn classify(fault: &FaultView<'_>, rules: &Rules) -> Option<Verdict> {
    let (meaning, cause) = read(fault)?;
    Some(extended(&rules.sql, &cause).unwrap_or(meaning).verdict(cause))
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
        #[cfg(feature = "tokio-postgres")]
        tokio_postgres,
    ];
    readers.iter().find_map(|read| read(fault))
}

fn connection(kind: ErrorKind) -> Reading {
    let meaning = if is_refusal(kind) { Meaning::Unreachable } else { Meaning::Lost };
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
        #[cfg(feature = "postgres")]
        if let Some(error) = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
            let is_fatal = error.severity() == sqlx::postgres::PgSeverity::Fatal;
            return Some((postgres(&code, is_fatal, error.file(), error.r#where()), code.into()));
        }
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

#[cfg(feature = "tokio-postgres")]
fn tokio_postgres(fault: &FaultView<'_>) -> Option<Reading> {
    use deadpool_postgres::{PoolError, TimeoutType};

    // A wrapper with `#[error(transparent)]` shows only the source of the driver's error.
    if let Some(error) = fault.error::<tokio_postgres::error::DbError>() {
        let code = error.code().code();
        let is_fatal = error.parsed_severity() == Some(tokio_postgres::error::Severity::Fatal);
        let meaning = postgres(code, is_fatal, error.file(), error.where_());
        return Some((meaning, code.to_owned().into()));
    }
    // `PoolError::Backend` does not prove that nothing was sent: `?` puts any statement's error there.
    let meaning = match (fault.error::<tokio_postgres::Error>(), fault.error::<PoolError>()) {
        (Some(error), _) if error.is_closed() => Meaning::Lost,
        // The driver has no test for these kinds. An I/O error among the sources does not tell,
        // since a value that cannot be encoded or decoded has one too.
        (Some(error), _) => match (error.to_string().as_str(), fault.io_errors().next()) {
            ("error connecting to server" | "error performing TLS handshake", Some(_)) => {
                Meaning::Unreachable
            }
            (_, Some(io)) if io.kind() == ErrorKind::ConnectionRefused => Meaning::Unreachable,
            ("error communicating with the server", Some(io)) => {
                return Some(connection(io.kind()));
            }
            _ => Meaning::Misuse,
        },
        (None, Some(PoolError::Timeout(TimeoutType::Wait))) => Meaning::PoolTimedOut,
        (None, Some(PoolError::Timeout(_))) => Meaning::Unreachable,
        (None, Some(_)) => Meaning::Misuse,
        (None, None) => return None,
    };
    Some((meaning, if meaning == Meaning::Misuse { "driver" } else { CONNECTION }.into()))
}

/// `file` is the server's source file that raised the error. `context` names the routines that ran.
#[cfg(any(feature = "postgres", feature = "tokio-postgres"))]
fn postgres(code: &str, is_fatal: bool, file: Option<&str>, context: Option<&str>) -> Meaning {
    match (sql_state(code), file) {
        // The server could not read the request, as when a parameter is missing or has the wrong
        // type. PgBouncer gives the same code when it is in trouble, but names no file.
        (_, Some("postgres.c" | "pqformat.c")) if code == "08P01" && !is_fatal => Meaning::Refused,
        // A procedure may have committed a part of its work before the session was ended.
        (Meaning::Transient, _) if is_fatal && context.is_some() => Meaning::Lost,
        (meaning, _) => meaning,
    }
}

#[cfg(feature = "mysql")]
fn mysql(error: &sqlx::mysql::MySqlDatabaseError) -> Meaning {
    let names = |option| error.message().contains(option);
    match error.number() {
        1020 | 1205 | 1213 | 3101 => Meaning::Conflict,
        1040 | 1203 | 1226 => Meaning::Transient,
        1047 | 1836 => Meaning::ReadOnly,
        // Any option that forbids a statement gives this number, as `--secure-file-priv` does. The
        // message names the option, and that name is not translated.
        1290 if names("read-only") || names("read_only") => Meaning::ReadOnly,
        // Shut down or killed, perhaps halfway through a procedure; gone or lost, as proxies say
        // it; closed for being idle.
        1053 | 1927 | 2006 | 2013 | 4031 => Meaning::Lost,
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
