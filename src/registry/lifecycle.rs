//! What a process asks of its policies when it is probed, and when it shuts down.

use std::fmt;
use std::time::Duration;

use super::Registry;
use crate::layers::circuit_breaker::Breaker;
use crate::layers::endpoints::Endpoints;
use crate::options::canonical;

/// Why [`Registry::readiness`] says no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct NotReady {
    is_draining: bool,
    /// The policies that are not usable, each with its reason.
    policies: Vec<(String, &'static str)>,
}

impl NotReady {
    /// Whether the process is shutting down, by [`Registry::shut_down`] or [`Registry::drain`].
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// The policies that are not usable.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().map(|(name, _)| name.as_str())
    }
}

impl fmt::Display for NotReady {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let draining = self.is_draining.then(|| "the process is shutting down".to_owned());
        let policies = self.policies.iter().map(|(name, why)| format!("policy {name:?} {why}"));
        f.write_str(&draining.into_iter().chain(policies).collect::<Vec<_>>().join("; "))
    }
}

impl Registry {
    /// Whether the dependencies under these policies are usable, for a readiness probe. It calls
    /// none of them.
    ///
    /// A circuit is down from when it opens until a call succeeds. If no call comes, that ends 15 s
    /// after its break, since a process that is not ready gets no calls to probe with.
    ///
    /// # Errors
    ///
    /// If one of them is isolated, is not defined, or has a circuit that is down and none that
    /// works; or once [`shut_down`](Self::shut_down) or [`drain`](Self::drain) has begun.
    pub fn readiness(&self, policies: &[&str]) -> Result<(), NotReady> {
        let is_draining = self.0.state.lock().settings.drain.is_announced();
        let unusable = |name: &&str| Some(((*name).to_owned(), self.why_unusable(name)?));
        let policies: Vec<_> = policies.iter().filter_map(unusable).collect();
        if !is_draining && policies.is_empty() {
            return Ok(());
        }
        Err(NotReady { is_draining, policies })
    }

    fn why_unusable(&self, name: &str) -> Option<&'static str> {
        let is_known = {
            let state = self.0.state.lock();
            // One that a reload has dropped goes on serving, and so must the process.
            let cell = state.cells.get(&canonical(name));
            state.settings.defines(&canonical(name))
                || cell.is_some_and(|cell| cell.plan().rules.was_dropped)
        };
        if !is_known {
            return Some("is not defined");
        }
        let plan = self.cell(name).plan();
        if let Some(breaker) = plan.strategy::<Breaker>()
            && breaker.is_down(&plan.rules)
        {
            return Some(if breaker.is_isolated() { "is isolated" } else { "has an open circuit" });
        }
        let are_all_out = plan.strategy().is_some_and(Endpoints::are_all_isolated);
        are_all_out.then_some("has only isolated endpoints")
    }

    /// Shuts down in two stages. For `delay`, only [`readiness`](Self::readiness) fails, and calls
    /// are served as ever while load balancers take the process out. Then it
    /// [drains](Self::drain), and returns so that the server can stop listening.
    pub async fn shut_down(&self, delay: Duration) {
        self.0.state.lock().settings.drain.announce();
        tokio::time::sleep(delay).await;
        self.drain();
    }

    /// Ends all waits, retries and hedges, now and from now on, so that a graceful shutdown does
    /// not outlast its grace. Behind a load balancer, use [`shut_down`](Self::shut_down).
    ///
    /// A call in a backoff ends with its last failure, and one in the queue of a bulkhead or a rate
    /// limiter with that one's refusal. Running attempts finish, and a new call gets one attempt if
    /// it need not wait. [`stay_connected`](crate::Policy::stay_connected) drops its connection and
    /// returns.
    pub fn drain(&self) {
        let drain = self.0.state.lock().settings.drain.clone();
        drain.begin();
    }
}
