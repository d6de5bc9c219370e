//! Knows a driver's error by its type's name, so also without its feature or in another version.

/// A driver that this crate has rules for.
pub struct Driver {
    /// The crate, and the version of it that the rules know.
    pub release: &'static str,
    pub feature: &'static str,
}

/// Whether `E` is the error of a database's driver. Every call asks, so this must fold to a constant.
#[inline]
pub fn is_driver_error<E>() -> bool {
    driver_of(std::any::type_name::<E>()).is_some()
}

// Only the ends of the name are compared, because drivers move their errors between modules.
#[inline(always)]
pub fn driver_of(type_name: &str) -> Option<Driver> {
    let (release, feature) = if has_ends(type_name, "sqlx_core::", "::Error") {
        ("sqlx 0.9", "`postgres` or `mysql`")
    } else if has_ends(type_name, "tiberius::", "::Error") {
        ("tiberius 0.13", "`tiberius`")
    } else if has_ends(type_name, "tokio_postgres::", "::Error") {
        ("tokio-postgres 0.7", "`tokio-postgres`")
    } else if has_ends(type_name, "deadpool::", "::PoolError<tokio_postgres::error::Error>") {
        ("deadpool-postgres 0.15", "`tokio-postgres`")
    } else if has_ends(type_name, "redis::", "::RedisError") {
        ("redis 1", "`redis`")
    } else {
        return None;
    };
    Some(Driver { release, feature })
}

#[inline(always)]
fn has_ends(name: &str, start: &str, end: &str) -> bool {
    name.starts_with(start) && name.ends_with(end)
}

/// Whether a driver's I/O error proves that no connection was made.
#[allow(dead_code, reason = "only the drivers' features use it")]
pub fn is_refusal(kind: std::io::ErrorKind) -> bool {
    use std::io::ErrorKind::{AddrNotAvailable, ConnectionRefused, NotFound};

    // A Unix socket is gone while its server is down.
    matches!(kind, ConnectionRefused | AddrNotAvailable | NotFound)
}

#[cfg(test)]
mod tests {
    use super::driver_of;

    #[test]
    fn an_older_version_is_known_and_a_type_that_only_mentions_a_driver_is_not() {
        let release = |name| driver_of(name).map(|driver| driver.release);
        assert_eq!(release("redis::types::RedisError"), Some("redis 1"));
        assert_eq!(release("app::redis::RedisError"), None);
        assert_eq!(release("app::Failure<sqlx_core::error::Error>"), None);
        assert_eq!(release("deadpool::managed::errors::PoolError<lapin::error::Error>"), None);
    }
}
