//! What the breaker tells `check` and the snapshot.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::{Breaker, CircuitBreakerOptions};
use crate::engine::rules::Rules;
use crate::layers::inspect::{
    Finding, FindingKind, Inspect, PolicyStatus, Scenario, UNBOUNDED, truncate,
};
use crate::layers::table::PolicyOptions;
use crate::options::DurationText;
use crate::store::CLAIM_ROUND_TRIPS;
use crate::telemetry::CircuitState;
use crate::util::time::Calendar;

/// One circuit in a [`Snapshot`](crate::status::Snapshot).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CircuitStatus {
    /// Its operation, or `caller` and a hash. The circuit of the policy as a whole has none.
    pub name: Option<String>,
    /// Where it stands. It stays open after its break until a call comes to probe, and is isolated
    /// while its policy is.
    pub state: CircuitState,
    /// What is left of the break, in milliseconds.
    pub retry_after_ms: Option<u64>,
    /// Since when it has not been closed. That is unknown for a caller's circuit, and for one that
    /// is only isolated with its policy.
    pub since_ms: Option<u64>,
}

impl Inspect for Breaker {
    fn findings(breaker: &CircuitBreakerOptions, policy: &PolicyOptions, found: &mut Vec<Finding>) {
        let longest = policy.total_timeout().min(policy.attempt_timeout.unwrap_or(UNBOUNDED));
        if let Some(slow) = breaker.slow_call_duration.filter(|slow| *slow >= longest) {
            let [slow, longest] = [slow, longest].map(DurationText::print);
            let message = format!("a call is slow after {slow}, but times out after {longest}");
            found.push(FindingKind::SlowCallNeverSeen.with(message));
        }

        let usual = CircuitBreakerOptions::default();
        let keys = [
            ("minimum_throughput", breaker.minimum_throughput != usual.minimum_throughput),
            ("sampling_duration", breaker.sampling_duration != usual.sampling_duration),
            ("streak_duration", breaker.streak_duration.is_some()),
        ];
        if breaker.failure_ratio.is_none()
            && let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set)
        {
            let message = format!("`{key}` does nothing without `failure_ratio`");
            found.push(FindingKind::NoRatio.with(message));
        }
    }

    fn worst_case(
        breaker: &CircuitBreakerOptions,
        inner: Duration,
        case: Scenario<'_>,
    ) -> Duration {
        inner.saturating_add(case.round_trip * CLAIM_ROUND_TRIPS * u32::from(breaker.shared))
    }

    fn print(breaker: &CircuitBreakerOptions, table: &mut Value) {
        let unused: &[&str] = match breaker.failure_ratio {
            Some(_) if breaker.streak_duration.is_some() => &[],
            Some(_) => &["failure_threshold"],
            None => &["sampling_duration", "minimum_throughput", "streak_duration"],
        };
        unused.iter().for_each(|key| table[key] = Value::Null);
    }

    fn observe(&self, rules: &Rules, _: Calendar, status: &mut PolicyStatus) {
        let circuits = &mut status.circuits;
        self.visit(rules, |name, state, pause| {
            let retry_after_ms = pause.map(|pause| pause.as_millis() as u64);
            circuits.push(CircuitStatus { name, state, retry_after_ms, since_ms: None });
        });
        let is_closed = |circuit: &CircuitStatus| circuit.state == CircuitState::Closed;
        circuits.sort_by(|a, b| (is_closed(a), &a.name).cmp(&(is_closed(b), &b.name)));
        status.circuits_not_listed = truncate(circuits);

        // Nothing gets through a policy that is isolated, whatever its parts would do by themselves.
        if status.is_isolated() {
            for circuit in &mut status.circuits {
                (circuit.state, circuit.retry_after_ms) = (CircuitState::Isolated, None);
            }
            for endpoint in &mut status.endpoints {
                (endpoint.state, endpoint.retry_after_ms) = (CircuitState::Isolated, None);
            }
        }
    }
}
