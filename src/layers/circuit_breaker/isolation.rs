//! Keeps an operator's isolations in force on circuits that no longer count calls.
//!
//! An isolation holds until it is lifted, whatever a reload does to the breaker. An operation is
//! the same under every `per`, so its circuit is always checked. A caller's circuit can be found
//! only with the `per` that it was isolated under, so that `per` is kept.
//!
//! A policy without a breaker gets one at its first isolation. That breaker is off, which means
//! that it counts no calls, and it stays for as long as anything is isolated.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{Breaker, CircuitBreakerOptions, IdleCircuits};
use crate::engine::rules::Rules;
use crate::engine::{Stack, StepContext, Strategy};
use crate::options::Per;
use crate::store::Fleet;
use crate::telemetry::OperationId;

pub struct OtherIsolations {
    /// Whether this node may hold such an isolation. If not, calls skip the look-ups.
    may_exist: AtomicBool,
    /// Each of these maps a call to a circuit that counts nothing, but may be isolated.
    pers: Vec<Per>,
}

impl OtherIsolations {
    /// `counted` is the `per` whose circuits count calls.
    pub fn new(counted: &Per, previous: Option<&Breaker>, rules: &Rules) -> Self {
        let previous = previous.filter(|previous| previous.may_hold_isolation(rules));
        let mut this = Self { may_exist: previous.is_some().into(), pers: vec![Per::Operation] };
        if let Some(previous) = previous {
            let earlier = previous.other_isolations.pers.iter().chain([&previous.options.per]);
            earlier.filter(|per| per.is_caller()).for_each(|per| this.add(per));
        }
        this.pers.retain(|per| !gives_same_keys(per, counted));
        this
    }

    fn add(&mut self, per: &Per) {
        if !self.pers.contains(per) {
            self.pers.push(per.clone());
        }
    }

    pub fn record_order(&self) {
        self.may_exist.store(true, Relaxed);
    }
}

/// Each reload makes a key function anew, and it still gives the same keys.
fn gives_same_keys(a: &Per, b: &Per) -> bool {
    a == b || matches!((a, b), (Per::Key(_), Per::Key(_)))
}

impl Breaker {
    /// A breaker that only carries out isolations, those of `previous` among them.
    pub fn off(previous: Option<&Self>, rules: &Rules) -> Self {
        let mut options = CircuitBreakerOptions::default();
        if let Some(Self { options: old, .. }) = previous {
            (options.per, options.shared, options.max_keys) =
                (old.per.clone(), old.shared, old.max_keys);
        }
        let mut this = Self { is_off: true, ..Self::build(&options, previous, rules) };
        this.other_isolations.add(&options.per);
        this.other_isolations.record_order();
        this
    }

    /// A circuit follows the fleet only at its next call, so the fleet's records count too.
    pub(super) fn may_hold_isolation(&self, rules: &Rules) -> bool {
        let mut is_any = false;
        self.circuits.for_each(|circuit| is_any |= circuit.is_isolated());
        is_any || self.fleet.as_ref().is_some_and(|it| it.has_trouble(rules.identity.name()))
    }

    /// Makes `options` use the store that this breaker's isolations are in.
    pub fn keep_isolations(&self, options: &mut CircuitBreakerOptions, rules: &Rules) {
        if self.may_hold_isolation(rules) {
            options.shared = self.options.shared;
        }
    }

    pub(super) fn may_have_other_isolations(&self) -> bool {
        self.other_isolations.may_exist.load(Relaxed)
            || self.fleet.as_ref().is_some_and(Fleet::has_seen_isolation)
    }

    #[cold]
    pub(super) fn is_isolated_otherwise<Set: Stack>(
        &self,
        call: &mut StepContext<'_, Set>,
    ) -> bool {
        self.other_isolations.pers.iter().any(|per| self.isolates(per, call))
    }

    /// Whether the whole policy is isolated, or the circuit that `per` gives this call.
    #[cold]
    fn isolates<Set: Stack>(&self, per: &Per, call: &mut StepContext<'_, Set>) -> bool {
        let (now, key) = (call.now(), call.key(per).ok());
        let entry =
            key.and_then(|key| self.circuits.find(key, &IdleCircuits(&self.options, now)).ok());
        let circuit = entry.as_ref().map(|entry| self.circuits.get(entry));
        if let Some(circuit) = circuit {
            circuit.holder.get_or_init(|| call.holder(per));
        }
        let operation = if *per == Per::Operation { call.operation } else { &OperationId::Whole };
        self.catch_up(circuit, now, call.rules().reporter(operation));
        self.is_isolated() || circuit.is_some_and(|circuit| circuit.is_isolated())
    }
}
