//! Several registries, and several gateways, with one real Redis.

mod circuits;
mod deployments;
mod failovers;
mod floods;
mod format;
mod ledgers;
mod losses;
mod outages;
mod quotas;

mod prelude {
    pub use futures_util::future::join_all;
    pub use tokio::time::{Instant, sleep};
    pub use tower_policy::{CircuitState, Config, Policy, Registry};

    pub use crate::support::dependency::{Act, Dependency, FAIL, OK};
    pub use crate::support::redis::{PASSWORD, Redis};
    pub use crate::support::{abandon, code, eventually, registry, secs};

    pub const LIMITED: &str = "RATE_LIMIT_REJECTED";
    pub const BROKEN: &str = "CIRCUIT_BROKEN";

    /// One instance of a service, with the policy `p`.
    pub struct Node {
        pub registry: Registry,
        pub policy: Policy,
    }

    impl Node {
        pub async fn start(tables: &str, store: &str) -> Self {
            let registry = registry(&format!("{tables}\n{store}"));
            let this = Self { policy: registry.policy("p").operation("op"), registry };
            this.is_connected(true).await;
            this
        }

        pub async fn several<const N: usize>(tables: &str, redis: &Redis) -> [Self; N] {
            let store = redis.table();
            join_all([(); N].map(|()| Self::start(tables, &store))).await.try_into().ok().unwrap()
        }

        pub fn reload(&self, tables: &str, store: &str) {
            let text = format!("[resilience.policies.p]\n{tables}\n{store}");
            self.registry.apply(Config::from_toml(&text).unwrap()).unwrap();
        }

        pub async fn is_connected(&self, wanted: bool) {
            eventually("the connection changed", async || {
                self.registry.snapshot().store.unwrap().is_connected == wanted
            })
            .await;
        }

        pub async fn call(&self, act: Act) -> &'static str {
            code(Dependency::new().call(&self.policy, &[act]).await)
        }

        /// Calls until the answer is this one.
        pub async fn comes_to(&self, wanted: &str) {
            eventually(wanted, async || self.call(OK).await == wanted).await;
        }

        pub fn state(&self) -> CircuitState {
            self.registry.snapshot().policies[0].circuits[0].state
        }
    }

    pub fn breaker(keys: &str) -> String {
        format!("circuit_breaker = {{ failure_threshold = 1, shared = true, {keys} }}")
    }
}
