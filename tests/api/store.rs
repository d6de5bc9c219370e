//! A store of the user's own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tower_policy::BoxError;
use tower_policy::store::{Permit, Quota, Store, Watcher};

use crate::support::dependency::{Dependency, FAIL, OK};
use crate::support::{eventually, registry};

/// It forgets nothing, which will do for one test.
#[derive(Clone, Default)]
pub struct Memory {
    permits: Arc<Mutex<HashMap<String, u32>>>,
    records: tokio::sync::watch::Sender<HashMap<String, String>>,
}

impl Store for Memory {
    async fn take_permit(&self, key: &str, quota: Quota) -> Result<Permit, BoxError> {
        let Quota { max_requests, window, burst, max_wait, .. } = quota;
        let taken =
            *self.permits.lock().entry(key.into()).and_modify(|taken| *taken += 1).or_insert(1);
        Ok(if taken <= burst.unwrap_or(max_requests) {
            Permit::Granted(max_wait)
        } else {
            Permit::Refused(window)
        })
    }

    async fn read(&self, key: &str) -> Result<(Option<String>, SystemTime), BoxError> {
        Ok((self.records.borrow().get(key).cloned(), SystemTime::now()))
    }

    async fn replace(
        &self,
        key: &str,
        old: Option<&str>,
        new: &str,
        _: Duration,
    ) -> Result<bool, BoxError> {
        Ok(self.records.send_if_modified(|records| {
            let is_current = records.get(key).map(String::as_str) == old;
            records.extend(is_current.then(|| (key.into(), new.into())));
            is_current
        }))
    }

    async fn watch(&self, watcher: &Watcher) -> Result<Infallible, BoxError> {
        let mut records = self.records.subscribe();
        watcher.listed(records.borrow_and_update().clone(), SystemTime::now());
        loop {
            records.changed().await?;
            records
                .borrow_and_update()
                .iter()
                .for_each(|(key, value)| watcher.changed(key, value, SystemTime::now()));
        }
    }
}

#[tokio::test]
async fn two_registries_share_a_quota_and_a_circuit_through_it() {
    let (store, dependency) = (Memory::default(), Dependency::new());
    let tables = "rate_limiter = { shared = true, max_requests = 1 }
        [resilience.policies.q]\ncircuit_breaker = { shared = true, failure_threshold = 1 }\n[resilience.store]\nurl = 'none'\ntimeout = '5s'";
    let [a, b] = [(); 2].map(|()| registry(tables));
    a.use_store(store.clone()).and(b.use_store(store)).unwrap();
    assert_eq!(dependency.codes(&a.policy("p"), [OK]).await, ["OK"]);
    assert_eq!(dependency.codes(&b.policy("p"), [OK]).await, ["RATE_LIMIT_REJECTED"]);
    dependency.codes(&a.policy("q"), [FAIL]).await;
    eventually("it opens", async || {
        dependency.codes(&b.policy("q"), [OK]).await == ["CIRCUIT_BROKEN"]
    })
    .await;
}

#[test]
fn it_is_never_asked_to_count_a_cost_as_one_call() {
    let registry = registry(
        "rate_limiter = { shared = true, also.tokens.max_cost = 100 }\n[resilience.store]\nurl = 'none'",
    );
    let error = registry.use_store(Memory::default()).unwrap_err();
    assert!(error.to_string().contains("needs Redis"), "{error}");
}

#[tokio::test]
async fn code_that_has_supplied_it_may_share_without_any_url() {
    let (store, dependency) = (Memory::default(), Dependency::new());
    for expected in ["OK", "RATE_LIMIT_REJECTED"] {
        let registry = registry("[resilience.store]\ntimeout = '5s'");
        registry.use_store(store.clone()).unwrap();
        registry.define("p", |it| it.rate_limiter(|it| it.shared(true).max_requests(1))).unwrap();
        assert_eq!(dependency.codes(&registry.policy("p"), [OK]).await, [expected]);
    }
}
