use std::time::Duration;

use figment::providers::{Env, Format, Toml};
use figment::{Figment, Jail};
use tower_policy::layers::*;
use tower_policy::{Config, PolicyOptions};

use crate::read;

const SAMPLES: [(&str, &str); 3] = [
    ("policies.toml", include_str!("samples/policies.toml")),
    ("policies.yaml", include_str!("samples/policies.yaml")),
    ("appsettings.json", include_str!("samples/appsettings.json")),
];

fn payments(config: &Config) -> PolicyOptions {
    config.policy("payment-gateway").unwrap().clone()
}

#[test]
fn every_format_gives_the_same_policies_however_it_was_saved() {
    Jail::expect_with(|jail| {
        let mut expected = PolicyOptions::default();
        expected.timeout = Some(TimeoutOptions::default().timeout(Duration::from_secs(10)));
        expected.retry = Some(RetryOptions::default());
        expected.circuit_breaker = Some(CircuitBreakerOptions::default());

        for (name, text) in SAMPLES {
            let text = text.trim_start_matches('\u{feff}');
            let utf16 =
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            let saved = [
                text.into(),
                format!("\u{feff}{text}").into(),
                text.replace('\n', "\r\n").into(),
                utf16,
            ];
            for bytes in saved as [Vec<u8>; 4] {
                jail.create_binary(name, &bytes)?;
                let config = Config::from_file(name).unwrap();
                assert_eq!(payments(&config), expected, "{name}");
                assert_eq!(
                    config.policy("default").unwrap().timeout,
                    Some(TimeoutOptions::default())
                );
            }
        }
        Ok(())
    });
}

#[test]
fn the_defaults_are_the_documented_ones() {
    let tables =
        ["rate_limiter", "timeout", "hedging", "bulkhead", "circuit_breaker", "retry", "http"];
    let written_out = "
        rate_limiter = { max_requests = 100, window = '1m', per = 'policy' }
        timeout = { timeout = '30s', timeout_type = 'optimistic' }
        hedging = { max_attempts = 2, delay = '2s' }
        bulkhead = { max_concurrency = 10, max_queued_actions = 0, per = 'policy' }
        circuit_breaker = { failure_threshold = 5, break_duration = 00:00:30, counts = 'calls', per = 'operation', max_keys = 100_000 }
        retry = { max_retries = 3, base_delay = '200ms', backoff_type = 'exponential', max_delay = '30s', use_jitter = true, when_exhausted = 'error' }
        http = { retry_unsafe_methods = false, max_replay_bytes = 1048576 }";
    assert_eq!(
        read(&tables.map(|table| format!("{table} = {{}}\n")).concat()).unwrap(),
        read(written_out).unwrap()
    );
}

#[test]
fn variables_override_a_file_and_leave_text_alone() {
    Jail::expect_with(|jail| {
        let prefix = "RESILIENCE__POLICIES__PAYMENT_GATEWAY";
        jail.set_env(format!("{prefix}__RETRY__MAX_RETRIES"), 5);
        jail.set_env(format!("{prefix}__TIMEOUT__TIMEOUT_TYPE"), "PESSIMISTIC");
        jail.set_env(format!("{prefix}__HTTP__FAULT_STATUSES"), "500, 503");
        jail.set_env("Resilience__Policies__PaymentGateway__CircuitBreaker__Enabled", "false");
        for (name, text) in SAMPLES {
            jail.create_file(name, text)?;
            let options = payments(&Config::from_file(name).unwrap());
            let timeout = TimeoutOptions::default().timeout(Duration::from_secs(10));
            assert_eq!(options.timeout, Some(timeout.timeout_type(TimeoutType::Pessimistic)));
            assert_eq!(options.retry, Some(RetryOptions::default().max_retries(5)));
            assert_eq!(
                (options.circuit_breaker, options.http.fault_statuses),
                (None, Some(vec![500, 503]))
            );
        }
        assert_eq!(
            payments(&Config::from_toml(SAMPLES[0].1).unwrap()).retry.unwrap().max_retries,
            3
        );
        assert_eq!(payments(&Config::from_env().unwrap()).retry.unwrap().max_retries, 5);
        Ok(())
    });
}

#[test]
fn a_mistake_in_a_variable_names_that_variable() {
    Jail::expect_with(|jail| {
        jail.create_file("p.toml", SAMPLES[0].1)?;
        jail.set_env("RESILIENCE__DEFAULT__TIMEOUT", 5);
        let error = Config::from_file("p.toml").unwrap_err();
        assert_eq!(error.source_name(), "variable RESILIENCE__DEFAULT__TIMEOUT");
        assert!(error.to_string().ends_with(r#"write "5s" or "5ms""#), "{error}");

        jail.set_env("resilience__default__timeout", "5s");
        assert!(Config::from_file("p.toml").unwrap_err().to_string().contains("sets the same key"));
        Ok(())
    });
}

#[test]
fn a_figments_later_provider_wins_whatever_its_spelling() {
    Jail::expect_with(|jail| {
        jail.create_file("app.toml", &SAMPLES[0].1.replace(r#""30s" }"#, "00:00:30 }"))?;
        jail.set_env("APP_RESILIENCE__POLICIES__PAYMENT_GATEWAY__RETRY__MAXRETRIES", 7);
        let figment =
            Figment::from(Toml::file("app.toml")).merge(Env::prefixed("APP_").split("__"));
        let options = payments(&Config::from_figment(&figment).unwrap());
        assert_eq!(options.retry, Some(RetryOptions::default().max_retries(7)));
        assert_eq!(options.circuit_breaker, Some(CircuitBreakerOptions::default()));

        let wrong = Figment::from(Toml::string("resilience.default.retry.max_retries = -1"));
        assert!(Config::from_figment(&wrong).unwrap_err().source_name().contains("TOML"));
        assert!(
            Config::from_figment(&Figment::new())
                .unwrap_err()
                .to_string()
                .contains("no `resilience` section")
        );
        Ok(())
    });
}

#[test]
fn extends_merges_key_by_key_and_enabled_turns_off() {
    let config = Config::from_toml(
        "[resilience.default]
         timeout = { timeout = '1s', timeout_type = 'pessimistic' }
         attempt_timeout = '1s'
         retry = { max_retries = 9, base_delay = '1s' }
         [resilience.policies.child]
         extends = 'Default'
         timeout = '2s'
         attempt_timeout.enabled = false
         retry.enabled = false
         [resilience.policies.grandchild]
         extends = 'child'
         retry.max_retries = 1",
    )
    .unwrap();
    let (child, grandchild) =
        (config.policy("child").unwrap(), config.policy("grandchild").unwrap());
    let timeout = TimeoutOptions::default()
        .timeout(Duration::from_secs(2))
        .timeout_type(TimeoutType::Pessimistic);
    assert_eq!(
        (&child.timeout, &child.retry, child.attempt_timeout),
        (&Some(timeout), &None, None)
    );
    assert_eq!(
        grandchild.retry,
        Some(RetryOptions::default().max_retries(1).base_delay(Duration::from_secs(1)))
    );
}

#[test]
fn a_preset_is_extended_key_by_key_from_a_file_or_from_code() {
    let check = |registry: tower_policy::Registry, name| {
        let assert = |options: &mut tower_policy::PolicyOptions| {
            let retry = options.retry.as_ref().unwrap();
            assert_eq!(
                (retry.max_retries, retry.base_delay.as_secs(), retry.max_delay.as_secs()),
                (2, 2, 32)
            );
            assert_eq!(options.timeout.as_ref().unwrap().timeout.as_secs(), 120);
            assert!(options.circuit_breaker.as_ref().unwrap().by_cause);
        };
        registry.define(name, move |policy| policy.options(assert)).unwrap();
    };
    let load = |text: &str| tower_policy::Registry::from_toml(text).unwrap();
    check(load("[resilience.policies.db]\nextends = 'SQL'\nretry.max_retries = 2"), "db");
    check(load("[resilience.policies.sql]\nextends = 'sql'\nretry.max_retries = 2"), "sql");

    let registry = load("[resilience.policies.db]\nretry.max_retries = 2");
    assert!(registry.extend("db", "sqll").unwrap_err().to_string().contains("did you mean `sql`"));
    registry.extend("db", "sql").unwrap();
    check(registry, "db");
}

#[test]
fn plans_and_windows_are_reached_through_extends_and_variables() {
    Jail::expect_with(|jail| {
        let base = "[resilience.policies.p.rate_limiter]\nalso.daily = { max_requests = 5, window = '1d' }\nalso.gone.max_cost = 1\nplans.pro.max_requests = 7";
        let own = "extends = 'p'\nrate_limiter = { plans.pro.also.daily.max_requests = 8, also.gone.enabled = false }";
        jail.create_file("a.toml", &format!("{base}\n[resilience.policies.q]\n{own}"))?;
        jail.set_env("RESILIENCE__POLICIES__Q__RATE_LIMITER__ALSO__DAILY__MAX_REQUESTS", "6");
        let config = Config::from_file("a.toml").unwrap();
        let options = config.policy("q").unwrap().rate_limiter.as_ref().unwrap();
        let (daily, pro) = (&options.also["daily"], &options.plans["pro"]);
        assert_eq!(
            (options.also.len(), daily.max_requests, daily.window),
            (1, Some(6), std::time::Duration::from_secs(86_400))
        );
        assert_eq!((pro.max_requests, pro.also["daily"].max_requests), (Some(7), Some(8)));
        Ok(())
    });
}
