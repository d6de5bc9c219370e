//! Named resilience policies for [tower](https://docs.rs/tower). Code names a policy on a route,
//! a client or any call, and configuration says what the name means.
//!
//! ```
//! use tower_policy::Registry;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let registry = Registry::from_toml(
//!     r#"
//!     [resilience.policies.exchange-rates]
//!     timeout = "10s"
//!     retry = { max_retries = 3, base_delay = "20ms" }
//!     "#,
//! )?;
//! let rate = registry.policy("exchange-rates").execute(|attempt| async move {
//!     if attempt.number() < 2 { Err("not yet") } else { Ok(1.08) }
//! });
//! assert_eq!(rate.await?, 1.08);
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | load policies, or define them in code | [`Registry`], [`Builder`] |
//! | protect a route, a client or another service | [`PolicyLayer`] |
//! | protect any call | [`Policy::execute`] |
//! | protect blocking code, or a job | [`Policy::execute_blocking`], [`Policy::run_job`] |
//! | keep a watch, a WebSocket or a consumer connected | [`Policy::stay_connected`] |
//! | handle a give-up | [`PolicyError`], [`GiveUp`] |
//! | answer a readiness probe, shut down, or test | [`Registry::readiness`], [`Registry::shut_down`], [`Registry::enter`] |
//! | change policies while the program runs | [`Registry::reload`], [`Registry::isolate_circuit`] |
//! | see what they do, or check a file | [`status`] |
//! | export metrics and spans (OpenTelemetry needs the feature `opentelemetry`) | [`manual::telemetry`] |
//! | share limits and circuits among instances | [`store`] |
//! | look up an option, or use one strategy alone | [`layers`] |
//!
//! The [manual] says all of this at length. Begin with [`manual::getting_started`], which also
//! defines the words used here, such as *fault* and *give-up*.
//!
//! # The order
//!
//! A policy's strategies always run in this order, outermost first:
//!
//! ```text
//! fallback > cache > load_shedding > rate_limiter > timeout > hedging > bulkhead
//!   > circuit_breaker > retry > endpoints > attempt_timeout > chaos
//! ```

// What calls show to a cache is compiled with or without one.
#![cfg_attr(not(feature = "cache"), allow(dead_code, unused_imports))]
#![cfg_attr(docsrs, feature(doc_cfg))]

// Each imports only those after it. `tests/layout.rs` holds them to that.
#[cfg(feature = "rehearse")]
pub mod rehearse;

mod frontend;

mod registry;

mod config;

pub mod layers;

mod protocol;

mod engine;

pub mod store;
mod telemetry;

mod errors;

mod options;
mod util;

pub use config::{Config, ConfigError};
pub use engine::rules::{Builder, IntoPredicate};
pub use engine::{Attempt, Nesting};
pub use errors::verdict::{Resend, Verdict};
pub use errors::{
    AsError, BoxError, Fault, FaultView, GiveUp, Origin, PastAttempt, PolicyError, TimeoutScope,
};
#[cfg(feature = "admin")]
pub use frontend::admin::Admin;
pub use frontend::execute::JobOutcome;
pub use frontend::policy_layer::{PolicyLayer, PolicyService};
#[cfg(feature = "axum")]
pub use frontend::render::{RenderLayer, Rendering};
pub use layers::builder::PolicyBuilder;
pub use layers::endpoints::Resolve;
pub use layers::retry::NextAttempt;
pub use layers::table::PolicyOptions;
pub use options::{Cost, Endpoint, InvalidOption, ParseError, Plan, Priority};
pub use protocol::service::Protected;
pub use registry::{
    ControlError, InstallError, NotReady, Policy, Registry, RegistryScope, UndefinedPolicies,
};
pub use telemetry::{CircuitState, Event};
/// Runs a function or a method, async or blocking, under the named policy of the installed
/// registry. Its path is the operation.
///
/// ```
/// # use tower_policy::{PolicyError, policy};
/// # struct Order; struct Receipt; type GatewayError = std::io::Error;
/// #[policy("payment-gateway")]
/// async fn charge(order: &Order) -> Result<Receipt, GatewayError> {
///     Ok(Receipt)
/// }
///
/// async fn check_out() -> Result<Receipt, PolicyError<GatewayError>> {
///     charge(&Order).await
/// }
/// ```
///
/// Callers get a `PolicyError` around the function's error, unless that is one already. Arguments
/// taken by value are cloned for each attempt. Two words may follow the name:
///
/// - `keep_error` keeps the signature, for an `E` with `From<PolicyError<E>>`, as a trait's
///   method must.
/// - `idempotent` marks the calls as [`Policy::idempotent`] does.
#[cfg(feature = "macros")]
pub use tower_policy_macros::policy;
#[cfg(feature = "cache")]
pub use {engine::caching::Stale, frontend::execute::CachedCall, protocol::keyed_call::Cached};

#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "tiberius",
    feature = "tokio-postgres"
))]
pub use frontend::sql;
pub use protocol::http::ResponseBody;
pub use protocol::{AttemptCount, Idempotent, UsePolicy};

/// What policies are set to, what they are doing, and what looks wrong with them.
///
/// [`Registry::snapshot`](crate::Registry::snapshot) gives a [`Snapshot`](status::Snapshot) of a running program.
/// [`Config::check`](crate::Config::check) and [`Registry::check`](crate::Registry::check) give a
/// [`Report`](status::Report), as the command `tower-policy check` prints it. Both serialize.
pub mod status {
    pub use crate::config::check::{PolicyReport, Report, RouteReport};
    pub use crate::layers::bulkhead::BulkheadStatus;
    #[cfg(feature = "cache")]
    pub use crate::layers::cache::{CacheSkip, CacheStatus};
    pub use crate::layers::circuit_breaker::CircuitStatus;
    pub use crate::layers::endpoints::EndpointStatus;
    pub use crate::layers::inspect::{
        AbandonedCall, AttemptStatus, FailedCall, FaultStatus, Finding, FindingKind, Health,
        InFlightStatus, Period, PolicyStatus,
    };
    pub use crate::layers::load_shedding::SheddingStatus;
    pub use crate::layers::rate_limiter::{QuotaStatus, WindowStatus};
    pub use crate::registry::status::{Snapshot, StoreStatus};
    pub use crate::telemetry::{FaultKind, Refusals, Second, Tally};
}

/// Metrics and spans for OpenTelemetry. [`install`](opentelemetry::install) turns them on.
#[cfg(feature = "opentelemetry")]
pub mod opentelemetry {
    pub use crate::telemetry::opentelemetry::{AlreadyInstalled, install};
}

/// The type parameters of a layer: how it replays requests, and how it gives up.
pub mod mode {
    pub use crate::protocol::service::mode::{Auto, Cloned, Flat, FromBytes, Http, Respond, Typed};
}

/// What the attribute's code refers to. It is no part of the API.
#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::registry::declared::{Argument, Declaration, Declared, Returned};
}

#[cfg(any(doc, doctest))]
pub mod manual;
