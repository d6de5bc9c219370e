//! The state gauge, for the many circuits that may have one label: those of callers, and of the
//! operations that are `other`. It shows the worst of them.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::telemetry::{CircuitState, Metric, Reporter};

static STATE: Metric =
    Metric::new("resilience_circuit_state", "0 closed, 1 open, 2 half open, 3 isolated.");

/// Counts a circuit under its label for as long as the circuit is in this state.
pub struct Counted(Arc<Mutex<[u32; 4]>>, CircuitState);

impl Counted {
    /// Counts a circuit in its new state in place of the old, and sets the gauge.
    pub fn update(counted: &mut Option<Self>, state: CircuitState, reporter: Reporter<'_>) {
        use CircuitState::{Closed, HalfOpen, Isolated, Open};

        let circuits_by_state = reporter.identity.operations.circuits_by_state(reporter.operation);
        *counted = Some(Self(circuits_by_state.clone(), state));
        let mut counts = circuits_by_state.lock();
        counts[state as usize] += 1;
        let worst = [Isolated, Open, HalfOpen].into_iter().find(|it| counts[*it as usize] > 0);
        // The gauge is set under the lock, so that this cannot overwrite a later state.
        reporter.set(&STATE, worst.unwrap_or(Closed) as u32);
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.lock()[self.1 as usize] -= 1;
    }
}
