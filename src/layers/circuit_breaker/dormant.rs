//! Isolation in a policy without a breaker. Such a policy gets a dormant one with the first order,
//! or keeps the one that a reload has turned off, for as long as anything is isolated.

use super::{Breaker, CircuitBreakerOptions};
use crate::engine::Strategy;
use crate::engine::rules::Rules;

impl Breaker {
    pub fn dormant(previous: Option<&Self>, rules: &Rules) -> Self {
        let mut options = CircuitBreakerOptions::default();
        if let Some(CircuitBreakerOptions { per, shared, max_keys, .. }) =
            previous.map(|it| &it.options)
        {
            (options.per, options.shared, options.max_keys) = (per.clone(), *shared, *max_keys);
        }
        Self { is_dormant: true, ..Self::build(&options, previous, rules) }
    }

    /// A circuit follows the fleet only at its next call, so the fleet's records count too.
    pub(super) fn may_hold_isolation(&self, rules: &Rules) -> bool {
        let mut is_any = false;
        self.circuits.for_each(|circuit| is_any |= circuit.is_isolated());
        is_any || self.fleet.as_ref().is_some_and(|it| it.has_trouble(rules.identity.name()))
    }

    /// Keeps other options with the store that this one's isolations are in.
    pub fn keep_isolations(&self, options: &mut CircuitBreakerOptions, rules: &Rules) {
        if self.may_hold_isolation(rules) {
            options.shared = self.options.shared;
        }
    }
}
