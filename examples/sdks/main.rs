//! The recipes of the manual's page "SDKs and drivers", with the real crates.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]
