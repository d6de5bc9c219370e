//! Settings that would be silently off, or not what they seem, for lack of another.

use figment::Jail;
use tower_policy::layers::*;
use tower_policy::status::FindingKind::{self, DefaultLimit, DefaultWindow};
use tower_policy::{Config, PolicyBuilder, Registry};

use crate::read;

const NO_STORE: &str = "[resilience.store]\nurl = 'none'";

#[test]
fn shared_needs_a_store_or_the_word_that_there_is_none() {
    for strategy in ["rate_limiter", "circuit_breaker"] {
        let shared = format!("{strategy}.shared = true");
        for store in ["", "[resilience.store]\nprefix = 'shop'"] {
            let error = read(&format!("{shared}\n{store}")).unwrap_err();
            assert_eq!(error.key().unwrap(), format!("resilience.policies.p.{strategy}.shared"));
            assert!(error.to_string().contains(r#"set `store.url`, to "none""#), "{error}");
        }
        for store in [NO_STORE, "[resilience.store]\nenabled = false"] {
            let text = format!("[resilience.policies.p]\n{shared}\n{store}");
            let report = Config::from_toml(&text).unwrap().check();
            assert!(report.store.is_none() && report.warnings().count() == 0, "{report}");
        }
        read(&format!("{shared}\n{strategy}.enabled = false")).unwrap();
    }
}

#[test]
fn with_no_store_on_purpose_the_process_keeps_the_limit_itself() {
    let limiter = "resilience.policies.p.rate_limiter = { shared = true, max_requests = 1 }";
    let registry =
        Registry::from_toml(&format!("{limiter}\nresilience.store.url = 'None'")).unwrap();
    let call = || registry.policy("p").execute_blocking(|_| Ok::<_, std::io::Error>(())).is_ok();
    assert_eq!([call(), call()], [true, false]);
    assert!(registry.snapshot().store.is_none());
}

#[test]
fn code_cannot_share_without_a_store_and_a_reload_cannot_take_it_away() {
    let share = |policy: PolicyBuilder| policy.rate_limiter(|limiter| limiter.shared(true));
    for name in ["p", "default"] {
        let registry = Registry::new();
        let error = registry.define(name, share).unwrap_err().to_string();
        assert!(error.contains("`use_store`") && error.contains("`store.url`"), "{error}");

        registry.apply(Config::from_toml(NO_STORE).unwrap()).unwrap();
        registry.define(name, share).unwrap();
        let error = registry.apply(Config::default()).unwrap_err().to_string();
        assert!(error.contains("`rate_limiter.shared`"), "{error}");
    }
}

#[test]
fn variables_may_state_the_store_and_the_proxies() {
    Jail::expect_with(|jail| {
        let limiter = "resilience.policies.p.rate_limiter = { shared = true, per = 'client_ip' }";
        jail.create_file("a.toml", limiter)?;
        jail.set_env("RESILIENCE__POLICIES__P__HTTP__TRUSTED_PROXIES", "[]");
        assert!(Config::from_file("a.toml").unwrap_err().to_string().contains("store.url"));
        jail.set_env("RESILIENCE__STORE__URL", "");
        assert!(Config::from_file("a.toml").is_err());
        jail.set_env("RESILIENCE__STORE__URL", "none");
        assert!(Config::from_file("a.toml").is_ok());
        Ok(())
    });
}

#[test]
fn client_ip_needs_the_proxies_to_be_stated_under_every_strategy() {
    for strategy in ["rate_limiter", "bulkhead", "circuit_breaker", "cache"] {
        let per = format!("{strategy}.per = 'client_ip'");
        let error = read(&format!("{per}\nhttp.propagate = true")).unwrap_err();
        assert_eq!(error.key().unwrap(), format!("resilience.policies.p.{strategy}.per"));
        assert!(error.to_string().contains("`http.trusted_proxies`, or set that to `[]`"));
        for cure in [
            "http.trusted_proxies = []",
            "Http.TrustedProxies = ['10.0.0.0/8']",
            "extends = 'edge'\n[resilience.policies.edge]\nhttp.trusted_proxies = []",
        ] {
            read(&format!("{per}\n{cure}")).unwrap();
        }
    }
}

#[test]
fn client_ip_needs_them_in_code_and_on_a_single_layer_too() {
    let by_ip = |policy: PolicyBuilder| policy.bulkhead(|bulkhead| bulkhead.per(Per::ClientIp));
    let no_proxy = |http: HttpOptions| http.trusted_proxies(Vec::new());
    let registry = Registry::from_toml("resilience.policies.q.http.trusted_proxies = []").unwrap();
    assert!(registry.define("p", by_ip).unwrap_err().to_string().contains("trusted_proxies"));
    registry.define("p", move |policy| by_ip(policy).http(no_proxy)).unwrap();
    registry.define("q", by_ip).unwrap();
    assert!(registry.apply(Config::default()).is_err());

    let limiter = RateLimiterOptions::default().per(Per::ClientIp);
    let refused = [
        RateLimiterLayer::new(limiter.clone()).err(),
        BulkheadLayer::new(BulkheadOptions::default().per(Per::ClientIp)).err(),
        CircuitBreakerLayer::new(CircuitBreakerOptions::default().per(Per::ClientIp)).err(),
        CacheLayer::new(CacheOptions::default().per(Some(Per::ClientIp))).err(),
    ];
    assert!(refused.iter().all(|it| it.as_ref().unwrap().to_string().contains("`with_name`")));
    assert!(RateLimiterLayer::with_name("own", limiter, |builder| builder.http(no_proxy)).is_ok());
}

#[test]
fn a_capital_m_is_not_taken_for_a_minute() {
    let error = read("rate_limiter.window = '1M'").unwrap_err().to_string();
    assert!(error.contains(r#"minutes or months: write "1m""#), "{error}");
}

#[test]
fn a_window_or_a_limit_that_is_left_to_its_default_beside_also_is_warned_of() {
    let cases: [(&str, &[FindingKind]); 7] = [
        ("max_requests = 9\nalso.daily.max_requests = 500", &[DefaultWindow]),
        ("max_requests = 9\nalso.tokens-per-day.max_cost = 500", &[DefaultWindow]),
        ("max_requests = 9\nalso.Slow = { max_requests = 5, Window = '1m' }", &[]),
        ("also.tokens.max_cost = 500", &[DefaultLimit]),
        ("window = '1s'\nalso.tokens.max_cost = 500", &[DefaultLimit]),
        ("max_requests = 100\nalso.tokens.max_cost = 500", &[]),
        ("", &[]),
    ];
    for (keys, kinds) in cases {
        let config = Config::from_toml(&format!("[resilience.policies.p.rate_limiter]\n{keys}"));
        let found: Vec<_> = config.unwrap().check().warnings().map(|it| it.kind).collect();
        assert_eq!(found, kinds, "{keys}");
    }
}
