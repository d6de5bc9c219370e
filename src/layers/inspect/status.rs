//! What a snapshot says of one policy. Each strategy fills in its own fields.

use serde::Serialize;

use crate::layers::builder::PolicyBuilder;
use crate::layers::bulkhead::BulkheadStatus;
use crate::layers::circuit_breaker::CircuitStatus;
use crate::layers::endpoints::EndpointStatus;
use crate::layers::load_shedding::SheddingStatus;
use crate::layers::rate_limiter::QuotaStatus;
use crate::layers::table::PolicyOptions;
use crate::telemetry::{CircuitState, FaultKind, Second, Tally};

/// Cuts a list down to the 256 that a snapshot shows, and returns how many it has cut off.
pub fn truncate<T>(list: &mut Vec<T>) -> usize {
    list.drain(list.len().min(256)..).count()
}

/// One policy in a [`Snapshot`](crate::status::Snapshot).
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PolicyStatus {
    /// Its name.
    pub name: String,
    /// False if the name runs as `default`, or unprotected.
    pub is_defined: bool,
    /// Whether it is in use, and a reload has taken its definition away.
    pub was_dropped: bool,
    /// Whether it is well.
    pub health: Health,
    /// When its trouble began, if it has any and that came after the first snapshot.
    pub unhealthy_since_ms: Option<u64>,
    /// Its latest faults, newest first: one for each cause, operation and endpoint, and up to 16.
    pub last_faults: Vec<FaultStatus>,
    /// Its last five calls that failed after some attempt, newest first.
    pub failed_calls: Vec<super::FailedCall>,
    /// The last 60 seconds, up to this moment. Its latencies are those of the last 50 to 60.
    pub last_minute: Period,
    /// Its calls that have begun since the first snapshot and not ended, if there are any.
    pub in_flight: Option<InFlightStatus>,
    /// The last call that was abandoned.
    pub last_abandoned: Option<AbandonedCall>,
    /// How many callers were refused by a quota of their own in the last 60 seconds, up to 256.
    pub callers_over_quota: usize,
    /// How old the last stale answer was when it was served, in milliseconds.
    pub last_stale_age_ms: Option<u64>,
    /// The strategies that are on, outermost first, by the names of their tables.
    pub strategies: Vec<&'static str>,
    /// The options in force.
    pub options: PolicyOptions,
    /// The first 256 operations that it has seen, such as hosts or routes, by name.
    pub operations: Vec<String>,
    /// Up to 256 circuits, those that are not closed first.
    pub circuits: Vec<CircuitStatus>,
    /// How many more it has.
    pub circuits_not_listed: usize,
    /// Up to 256 endpoints, those that are not closed first.
    pub endpoints: Vec<EndpointStatus>,
    /// How many more it has.
    pub endpoints_not_listed: usize,
    /// The use of its bulkhead.
    pub bulkhead: Option<BulkheadStatus>,
    /// What is left of its quota, if that is `per = "policy"` and not shared.
    pub quota: Option<QuotaStatus>,
    /// What its load shedding sees.
    pub load_shedding: Option<SheddingStatus>,
    /// What its cache holds and has done.
    #[cfg(feature = "cache")]
    pub cache: Option<crate::layers::cache::CacheStatus>,
    /// Up to the last 60 seconds since the first snapshot, oldest first.
    pub traffic: Vec<Second>,
    /// The last 15 minutes in periods of 10 s, oldest first. Those in which nothing happened are
    /// left out, and the newest may still be under way.
    pub history: Vec<Period>,
}

impl PolicyStatus {
    /// The status of a policy that no call has used.
    pub(crate) fn unused(name: &str, policy: &PolicyBuilder, is_defined: bool) -> Self {
        Self {
            name: name.into(),
            is_defined,
            was_dropped: false,
            health: Health::Healthy,
            unhealthy_since_ms: None,
            last_faults: Vec::new(),
            failed_calls: Vec::new(),
            last_minute: Period::default(),
            in_flight: None,
            last_abandoned: None,
            callers_over_quota: 0,
            last_stale_age_ms: None,
            strategies: policy.order(),
            options: policy.options.clone(),
            operations: Vec::new(),
            circuits: Vec::new(),
            circuits_not_listed: 0,
            endpoints: Vec::new(),
            endpoints_not_listed: 0,
            bulkhead: None,
            quota: None,
            load_shedding: None,
            #[cfg(feature = "cache")]
            cache: None,
            traffic: Vec::new(),
            history: Vec::new(),
        }
    }

    /// Whether an operator has isolated it as a whole.
    pub(crate) fn is_isolated(&self) -> bool {
        self.circuits.iter().any(|it| it.name.is_none() && it.state == CircuitState::Isolated)
    }

    /// Whether orders leave its calls nowhere to go: it is isolated as a whole, or all of its
    /// endpoints are, or all the operations that it has called.
    pub(crate) fn is_cut_off(&self) -> bool {
        let isolated = || self.circuits.iter().filter(|it| it.state == CircuitState::Isolated);
        // The isolation of a gRPC host covers its methods.
        let is_isolated = |operation: &String| {
            let mut rests = isolated().filter_map(|it| operation.strip_prefix(it.name.as_deref()?));
            rests
                .any(|rest| rest.is_empty() || (rest.starts_with('/') && operation.contains("://")))
        };
        self.is_isolated()
            || (!self.operations.is_empty() && self.operations.iter().all(is_isolated))
            || (!self.endpoints.is_empty()
                && self.endpoints.iter().all(|it| it.state == CircuitState::Isolated))
    }

    /// When the order came that [cut it off](Self::is_cut_off).
    pub(crate) fn isolated_since_ms(&self) -> Option<u64> {
        let circuits = self.circuits.iter().filter(|it| it.state == CircuitState::Isolated);
        if let Some(whole) = circuits.clone().find(|it| it.name.is_none()) {
            return whole.since_ms;
        }
        let endpoints = self.endpoints.iter().filter(|it| it.state == CircuitState::Isolated);
        circuits.map(|it| it.since_ms).chain(endpoints.map(|it| it.since_ms)).max()?
    }
}

/// How a policy is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Health {
    /// None of the others. So is a policy without calls.
    Healthy,
    /// Some circuit or endpoint is not closed, or an endpoint's last attempt failed. Or in the last
    /// minute one attempt in 20 failed, most calls were abandoned, or one call in 20 was given up on,
    /// refused or answered stale after a fault. A caller that is over its own quota does not count.
    Degraded,
    /// The dependency fails or is too slow, and the cache gives stale answers in its place.
    Stale,
    /// Most of the newest calls get no good answer, or no circuit or no endpoint is closed.
    Failing,
    /// An operator has isolated it as a whole, or every endpoint, or every operation that it has called.
    Isolated,
}

/// The faults of one cause at one operation and endpoint. After 5 minutes without one they are
/// counted anew.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FaultStatus {
    /// Their sort.
    pub kind: FaultKind,
    /// A status or a kind of error, such as `connection reset`, and never an error's message. It
    /// is for people, and its wording may change. A cause that your classifier gives is shown if it is
    /// up to 40 letters, digits, spaces, `-`, `_` and `.`.
    pub description: String,
    /// The operation, such as a host, if the calls had one.
    pub operation: Option<String>,
    /// The endpoint that the attempts went to, by its name in `endpoints`.
    pub endpoint: Option<String>,
    /// How many there were.
    pub count: u64,
    /// When the first was.
    pub first_at_ms: u64,
    /// When the last was.
    pub last_at_ms: u64,
}

/// A policy's calls that wait or run. A call ends with its response's head, and not with the body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct InFlightStatus {
    /// How many there are.
    pub calls: u64,
    /// When the oldest began.
    pub oldest_started_at_ms: u64,
    /// The operation of the oldest, such as a host, if it has one.
    pub oldest_operation: Option<String>,
}

/// A call that was dropped unfinished: its caller left, or an enclosing timeout fired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AbandonedCall {
    /// Its operation, such as a host, if it had one.
    pub operation: Option<String>,
    /// How long it had run, in milliseconds.
    pub waited_ms: u64,
    /// When it was dropped.
    pub at_ms: u64,
}

/// What happened to a policy in a span of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Period {
    /// When it began, or 0 for a policy that is not in use.
    pub started_at_ms: u64,
    /// Its counts. In JSON they are members of the period itself.
    #[serde(flatten)]
    pub tally: Tally,
    /// The median time of the calls that were admitted, in milliseconds, to within a tenth.
    pub p50_ms: Option<f64>,
    /// Their 99th percentile.
    pub p99_ms: Option<f64>,
}
