//! A whole policy's settings in code, and the plan that they are built into.

use std::sync::Arc;
use std::time::Duration;

use super::fallback::Fallback;
use super::table::{PolicyOptions, Strategies};
use crate::engine::rules::{Builder, Rules};
use crate::engine::{ExecutionPlan, Strategy};
use crate::errors::Kind;
use crate::options::{HttpOptions, Per, Priority};
use crate::store::Fleet;
use crate::telemetry::Identity;

impl AsMut<HttpOptions> for PolicyOptions {
    fn as_mut(&mut self) -> &mut HttpOptions {
        &mut self.http
    }
}

impl PolicyOptions {
    fn time_limit(&self) -> Option<Duration> {
        let wait = self.rate_limiter.as_ref().map(|it| it.max_wait).unwrap_or_default();
        Some(self.timeout.as_ref()?.timeout.saturating_add(wait))
    }

    fn refusals_per_caller(&self) -> Vec<Kind> {
        let keyed = [
            (Kind::RateLimitRejected, self.rate_limiter.as_ref().map(|it| &it.per)),
            (Kind::BulkheadRejected, self.bulkhead.as_ref().map(|it| &it.per)),
            (Kind::CircuitBroken, self.circuit_breaker.as_ref().map(|it| &it.per)),
        ];
        let per_caller = keyed.into_iter().filter(|(_, per)| per.is_some_and(Per::is_caller));
        per_caller.map(|(kind, _)| kind).collect()
    }
}

/// What [`Registry::define`](crate::Registry::define) works on: a [`Builder`] that also sets the
/// options of every strategy.
pub type PolicyBuilder = Builder<PolicyOptions>;

/// Gives [`PolicyBuilder`] the method that turns on a strategy. Each strategy uses it for itself.
macro_rules! setter {
    ($key:ident: $options:ty, $what:literal) => {
        impl $crate::layers::builder::PolicyBuilder {
            #[doc = concat!("Turns on ", $what, ", and changes the options that it has so far, or the defaults.")]
            pub fn $key(self, change: impl FnOnce($options) -> $options) -> Self {
                self.options(|all| all.$key = Some(change(all.$key.take().unwrap_or_default())))
            }
        }
    };
}
pub(super) use setter;

impl PolicyBuilder {
    /// Says how much the policy's calls matter.
    pub fn priority(self, priority: Priority) -> Self {
        self.options(|options| options.priority = Some(priority))
    }

    /// Makes a plan of checked settings, around the state that the `previous` plan has gathered.
    pub(crate) fn plan(
        &self,
        identity: Arc<Identity>,
        fleet: Option<Fleet>,
        previous: Option<&ExecutionPlan<Strategies>>,
    ) -> ExecutionPlan<Strategies> {
        let mut rules = Rules::new(identity, self.code.clone(), self.options.http.clone());
        (rules.sql, rules.fleet) = (self.options.sql.clone(), fleet);
        rules.priority = self.options.priority;
        rules.time_limit = self.options.time_limit();
        rules.refusals_per_caller = self.options.refusals_per_caller();
        if let Some(previous) = previous {
            rules.resources = previous.rules.resources.clone();
        }
        let none = Strategies::default();
        let state = previous.map_or(&none, |previous| &previous.strategies);
        let strategies = Strategies::build(&self.options, state, &rules);
        rules.provide_for(strategies.needs().and(Fallback.needs()));
        ExecutionPlan { strategies, rules }
    }

    /// The strategies that are on, outermost first.
    pub(crate) fn order(&self) -> Vec<&'static str> {
        let fallback = (!self.code.fallbacks.is_empty()).then_some("fallback");
        fallback.into_iter().chain(self.options.order()).collect()
    }

    /// Reads or changes any option, or turns a strategy off.
    pub fn options(mut self, change: impl FnOnce(&mut PolicyOptions)) -> Self {
        change(&mut self.options);
        self
    }
}
