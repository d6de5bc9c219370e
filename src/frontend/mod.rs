//! The ways in: a layer, a closure, a transaction, a middleware, and the operator's page.

#[cfg(feature = "admin")]
pub mod admin;
pub mod execute;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
pub mod policy_layer;
#[cfg(feature = "axum")]
pub mod render;
#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "tiberius",
    feature = "tokio-postgres"
))]
pub mod sql;
