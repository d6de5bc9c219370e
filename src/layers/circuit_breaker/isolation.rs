//! Isolations of circuits that the breaker's own `per` does not lead a call to.
//!
//! An operator's order holds until it is taken back, whatever a reload does to `per`. An operation
//! is the same under every `per`, so its circuit is always looked at. A caller's can be found only
//! with the `per` that it was isolated under, so that is kept.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Breaker, Terms};
use crate::engine::rules::Rules;
use crate::engine::{Invoker, StepContext};
use crate::options::Per;
use crate::store::Fleet;
use crate::telemetry::OperationId;

#[derive(Default)]
pub struct OtherIsolations {
    /// Whether this node may hold any. It spares all other breakers the look-ups.
    may_exist: AtomicBool,
    earlier_pers: Vec<Per>,
}

impl OtherIsolations {
    pub fn after_reload(previous: &Breaker, per: &Per, rules: &Rules) -> Self {
        if !previous.may_hold_isolation(rules) {
            return Self::default();
        }
        // Each reload makes a key function anew, and it still gives the same keys.
        let is_current = |it: &Per| it == per || matches!((it, per), (Per::Key(_), Per::Key(_)));
        let all = previous.other_isolations.earlier_pers.iter().chain([&previous.options.per]);
        let earlier_pers = all.filter(|it| it.is_caller() && !is_current(it)).cloned().collect();
        Self { may_exist: true.into(), earlier_pers }
    }

    pub fn record_order(&self) {
        self.may_exist.store(true, Relaxed);
    }
}

impl Breaker {
    #[inline]
    pub(super) fn may_have_other_isolations(&self) -> bool {
        self.other_isolations.may_exist.load(Relaxed)
            || self.fleet.as_ref().is_some_and(Fleet::has_seen_isolation)
    }

    #[cold]
    pub(super) fn is_isolated_otherwise<Set, Inv: Invoker>(
        &self,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> bool {
        let is_per_operation = matches!(self.options.per, Per::Operation);
        (!is_per_operation && self.isolates(&Per::Operation, call))
            || self.other_isolations.earlier_pers.iter().any(|per| self.isolates(per, call))
    }

    /// Whether the whole policy is isolated, or the circuit that `per` gives this call.
    #[cold]
    pub(super) fn isolates<Set, Inv: Invoker>(
        &self,
        per: &Per,
        call: &mut StepContext<'_, Set, Inv>,
    ) -> bool {
        let (now, key) = (call.now(), call.key(per).ok());
        let entry = key.and_then(|key| self.circuits.find(key, &Terms(&self.options, now)).ok());
        let circuit = entry.as_ref().map(|entry| self.circuits.get(entry));
        if let Some(circuit) = circuit {
            circuit.holder.get_or_init(|| call.holder(per));
        }
        let operation = if *per == Per::Operation { call.operation } else { &OperationId::Whole };
        self.catch_up(circuit, now, call.rules().reporter(operation));
        self.is_isolated() || circuit.is_some_and(|circuit| circuit.is_isolated())
    }
}
