//! The whole public API, by topic. A change that needs an edit here breaks somebody's program.
//! The files in `v1` are samples of what users have stored, and never change.

#![allow(clippy::unwrap_used, clippy::panic, clippy::type_complexity, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod errors;
mod everyday;
mod files;
mod integrations;
mod layers;
mod operating;
mod store;

/// What a type must be to sit in an application's state.
fn is_shareable<T: Clone + std::fmt::Debug + Send + Sync + 'static>() {}

fn is_error<T: std::error::Error + Send + Sync + 'static>() {}
