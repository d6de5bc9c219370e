//! Real PostgreSQL, MySQL and MariaDB servers, and tiberius against a server of error tokens.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod databases;
mod deadpool;
mod mysql;
mod nesting;
mod pools;
mod postgres;
mod read_only;
mod sql_server;
mod tds;
mod transactions;
mod transfers;
mod worker;
mod writes;

use tower_policy::Policy;

/// The preset, without its waits.
const QUICK: &str = "extends = 'sql'\nretry.base_delay = '1ms'\n";

fn quick(more: &str) -> Policy {
    support::policy(&format!("{QUICK}{more}"))
}
