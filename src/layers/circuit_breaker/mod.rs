mod admission;
mod builder;
mod circuit;
mod control;
mod inspect;
mod isolation;
mod member;
mod report;
mod state_gauge;
mod step;

use std::sync::Arc;

use circuit::Circuit;
pub use control::{host_name, is_named};
pub use inspect::CircuitStatus;
use isolation::OtherIsolations;
pub use step::{AttemptBreakerStep, CallBreakerStep};

use crate::engine::keyed::{Eviction, Keyed};
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
pub use crate::layers::circuit::CircuitBreakerOptions;
pub use crate::options::Counts;
use crate::options::Per;
use crate::store::Fleet;
use crate::telemetry::counters;
use crate::util::time::Moment;

super::layer::aliases! {
    /// Stops calling a dependency that keeps failing, and tries it again after a break.
    ///
    /// ```
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = CircuitBreakerLayer::new(CircuitBreakerOptions::default().failure_threshold(2))?;
    /// let service = layer.cloned().layer(service_fn(async |()| Err::<(), _>("down")));
    /// for expected in ["INNER", "INNER", "CIRCUIT_BROKEN"] {
    ///     assert_eq!(service.send(()).await.unwrap_err().code(), expected);
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** opens after 5 faults in a row, for 30 s; one circuit for each operation.
    /// - **Shared:** the circuits. When `max_keys` of them are in use, further operations go without.
    /// - **Cancellation:** neutral, and a probe's place is freed. A call that a timeout of this crate
    ///   drops is a fault.
    /// - **Errors:** [`CircuitBroken`](crate::PolicyError::CircuitBroken), with the wait.
    ///
    /// A result is ignored if the circuit has changed state since its call was admitted. If a probe
    /// is neutral, or has run for as long as the break lasted, the next call probes too, and the
    /// first to end decides. Beside an adaptive bulkhead, other calls also go through once a probe
    /// has run for twice as long as the last one took to fail, plus 250 ms.
    ///
    /// The breaker waits for the end of a response's body to record a success. Only a probe is
    /// decided at the head.
    ///
    /// The [manual](crate::manual::strategies#circuit_breaker) lists the common neutral results.
    /// These are neutral too: any result after the caller's upload failed; a connection that broke
    /// during the upload; a response body that broke after the caller had left it unread for 1 s in
    /// all; a timeout that fired late by over half its length; gRPC's `UNKNOWN`; a refused HTTP/2
    /// stream; and a 409 for an `Idempotency-Key` whose first request still runs.
    CircuitBreakerLayer, CircuitBreakerService: Breaker
}

super::builder::setter!(circuit_breaker: CircuitBreakerOptions, "the circuit breaker");

pub struct Breaker {
    options: CircuitBreakerOptions,
    circuits: Arc<Keyed<Circuit>>,
    fleet: Option<Fleet>,
    /// Whether the breaker acts inside the retries. A standalone layer never does.
    is_per_attempt: bool,
    /// Whether the policy has no breaker, and this only carries out isolations.
    is_off: bool,
    other_isolations: OtherIsolations,
}

impl Strategy for Breaker {
    const NAME: &'static str = "circuit_breaker";
    type Options = CircuitBreakerOptions;
    type CallState = ();
    type Step<Set: Has<Self>, Inner: Step<Set>> = CallBreakerStep<Inner>;

    fn uses(_: &Self::Options, method: &str) -> bool {
        matches!(method, "break_if" | "on_break" | "on_half_open" | "on_reset")
    }

    fn per(options: &Self::Options) -> Option<&Per> {
        Some(&options.per)
    }

    fn build(options: &CircuitBreakerOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let circuits = previous.map(|previous| previous.circuits.clone()).unwrap_or_default();
        Self {
            options: options.clone(),
            circuits,
            is_per_attempt: options.counts == Counts::Attempts && !rules.identity.is_standalone(),
            is_off: false,
            fleet: if options.shared { rules.fleet.clone() } else { None },
            other_isolations: OtherIsolations::new(&options.per, previous, rules),
        }
    }

    fn remains(previous: &Self, rules: &Rules) -> Option<Self> {
        previous.may_hold_isolation(rules).then(|| Self::off(Some(previous), rules))
    }

    fn needs(&self) -> Needs {
        let store_errors = self.fleet.is_some().then_some(&counters::STORE_ERRORS);
        let counters = report::TRANSITIONS.iter().chain([&counters::CIRCUIT]).chain(store_errors);
        Needs {
            attempt_times: self.options.slow_call_duration.is_some(),
            blame: true,
            ..Needs::counting(counters)
        }
    }

    fn moves_inside(options: &CircuitBreakerOptions) -> Option<&'static str> {
        (options.counts == Counts::Attempts).then_some("retry")
    }

    fn is_shared(options: &CircuitBreakerOptions) -> bool {
        options.shared
    }
}

struct IdleCircuits<'a>(&'a CircuitBreakerOptions, Moment);

impl Eviction<Circuit> for IdleCircuits<'_> {
    fn max_keys(&self) -> u32 {
        self.0.max_keys
    }

    fn is_idle(&self, circuit: &Circuit) -> bool {
        circuit.read(|machine| machine.is_idle(self.1))
    }
}
