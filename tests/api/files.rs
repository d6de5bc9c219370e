use serde_json::{Value, json};
use tower_policy::Config;
use tower_policy::store::{OnError, StoreOptions, StoreUrl};

use crate::support::secs;

fn load(name: &str) -> Config {
    Config::from_file(format!("{}/tests/api/v1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Later versions may add keys.
fn assert_contains(now: &Value, then: &Value, path: &str) {
    match then.as_object() {
        Some(members) => members
            .iter()
            .for_each(|(key, then)| assert_contains(&now[key], then, &format!("{path}.{key}"))),
        None => assert_eq!(now, then, "{path}"),
    }
}

/// A stored sample, with the values of presets that the changelog names as changed.
fn upgraded(sample: &str, changes: &[(&str, Value)]) -> Value {
    let mut sample: Value = serde_json::from_str(sample).unwrap();
    changes.iter().for_each(|(path, now)| *sample.pointer_mut(path).unwrap() = now.clone());
    sample
}

#[test]
fn every_key_default_and_preset_means_what_it_meant_in_every_format() {
    let url: StoreUrl = "redis://app:word@127.0.0.1:6379/3".parse().unwrap();
    let store = StoreOptions::default()
        .url(Some(url))
        .prefix("shop".into())
        .timeout(secs(0.08))
        .on_error(OnError::Deny);
    let _ = (OnError::Local, OnError::Allow);
    let changes = [
        ("/client/bulkhead/max_concurrency", json!(100_000)),
        ("/client/circuit_breaker/max_break_duration", json!("2s")),
        ("/client/retry/base_delay", json!("500ms")),
        ("/client/retry/budget/minimum", json!(100)),
    ];
    for config in ["policies.toml", "policies.yaml", "appsettings.json"].map(load) {
        assert_eq!(
            (config.policy("every-key"), config.store()),
            (Some(&crate::layers::every_option()), Some(&store))
        );
        let policies: Value = config
            .policies()
            .map(|(name, options)| (name.to_lowercase(), json!(options)))
            .collect();
        assert_contains(&policies, &upgraded(include_str!("v1/meaning.json"), &changes), "");
    }
}

#[test]
fn routes_caches_quotas_and_endpoints_mean_what_they_meant() {
    let report = Config::from_toml(include_str!("v1/since_0_2.toml")).unwrap().check();
    let policies =
        report.policies.iter().map(|policy| (policy.name.clone(), json!(policy.options)));
    let now = json!({ "policies": policies.collect::<serde_json::Value>(), "routes": report.routes, "store": report.store });
    let changes = [("/policies/edge/bulkhead/max_concurrency", json!(100_000))];
    assert_contains(&now, &upgraded(include_str!("v1/since_0_2.json"), &changes), "");
}
