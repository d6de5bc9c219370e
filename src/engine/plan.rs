//! A policy as the engine sees it: strategies, and the rules that they share.

use std::task::{Context, Poll};

use super::{AnyRequest, Call, CallResult, Facts, Needs, Step};
use crate::engine::rules::Rules;
use crate::options::{Check, Per};

/// A policy's settings and state at one time. A call keeps the plan that it started with, and a
/// reload builds a new plan around the old state.
pub struct ExecutionPlan<Set> {
    pub strategies: Set,
    pub rules: Rules,
}

impl<Set> ExecutionPlan<Set> {
    #[inline]
    pub fn strategy<S: Strategy>(&self) -> Option<&S>
    where
        Set: Has<S>,
    {
        self.strategies.get()
    }
}

/// A call's hold on its plan. Unlike an `Arc`, it writes to no count that all workers share, for
/// as long as its thread has few others.
pub type PlanGuard<Set> = arc_swap::Guard<std::sync::Arc<ExecutionPlan<Set>>>;

/// A set of strategies, and the order that they run in: all of a named policy's, or a single one.
pub trait Stack: Send + Sync + Sized + 'static {
    type Steps: Step<Self>;
    /// The [`Strategy::CallState`] of each.
    type CallStates: Default + Send + Unpin;

    /// [`Call::poll`]. A set that is not generic states this and `abandon` again, to have its steps
    /// compiled in this crate and not in its user's.
    fn poll(
        call: &mut Call<Self>,
        request: &mut dyn AnyRequest,
        facts: &Facts,
        cx: &mut Context<'_>,
    ) -> Poll<CallResult> {
        call.poll(request, facts, cx)
    }

    fn abandon(call: &mut Call<Self>, request: &mut dyn AnyRequest) {
        call.abandon(request);
    }
}

/// A set of strategies that may have an `S`. Where it has none, the step passes calls through.
pub trait Has<S: Strategy>: Stack {
    fn get(&self) -> Option<&S>;

    fn call_state(all: &mut Self::CallStates) -> &mut S::CallState;
}

/// A strategy's options and the state that its calls share.
pub trait Strategy: Send + Sync + Sized + 'static {
    /// What errors and metrics call it when it is a layer of its own.
    const NAME: &'static str;
    /// Whether it applies to a joined transaction, which its owner's policy has admitted already.
    const APPLIES_WHEN_JOINED: bool = false;
    /// Whether it applies to a [new connection](super::Connection::New), which is meant to last.
    const APPLIES_TO_CONNECTIONS: bool = true;
    type Options: Check;
    /// What it remembers of one call, across all retries and hedges. What lasts for only one way
    /// through its step is a field of that step.
    type CallState: Default + Send + Unpin;
    type Step<Set: Has<Self>, Inner: Step<Set>>: Step<Set>;

    /// Takes over the state of `previous`, which is the same strategy before a reload.
    fn build(options: &Self::Options, previous: Option<&Self>, rules: &Rules) -> Self;

    /// What has to stay of `previous` though a reload has turned it off.
    fn remains(_previous: &Self, _: &Rules) -> Option<Self> {
        None
    }

    fn needs(&self) -> Needs {
        Needs::default()
    }

    /// Whether these options ask for a store.
    fn is_shared(_: &Self::Options) -> bool {
        false
    }

    /// Whose state a call uses, if these options have a `per`.
    fn per(_: &Self::Options) -> Option<&Per> {
        None
    }

    /// Returns whether it ever runs what this method of the builder adds. A layer of its own
    /// refuses any other.
    fn uses(_: &Self::Options, _method: &str) -> bool {
        false
    }

    /// The key of a later strategy, if these options have it act just inside that one.
    fn moves_inside(_: &Self::Options) -> Option<&'static str> {
        None
    }
}
