//! `[[resilience.routes]]`.

use super::prelude::*;

/// Each policy refuses every call with a wait that tells which it is.
fn file(routes: &[(&str, u32)]) -> String {
    let route = |(pattern, number): &(&str, u32)| {
        format!("[[resilience.routes]]\nmatch = '{pattern}'\npolicy = 'Policy-{number}'\n")
    };
    let policy = |number| {
        format!(
            "[resilience.policies.policy{number}]\nrate_limiter = {{ max_requests = 1, window = '{number}s' }}\n"
        )
    };
    routes.iter().map(route).chain((1..9).map(policy)).collect()
}

async fn policy_of(app: &Router, line: &str) -> Option<u32> {
    ask(app, line).await;
    Some(ask(app, line).await.headers().get("retry-after")?.to_str().unwrap().parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn the_most_specific_entry_wins_in_any_order_and_an_unlisted_request_is_unprotected() {
    let mut routes = [
        ("/api/{*rest}", 1),
        ("/api/rates/{pair}", 2),
        ("get /api/rates/{id}", 3),
        ("/api/rates/all", 4),
        ("/api/rates/v{version}", 5),
        ("POST /", 6),
        ("/users/{id}/orders", 7),
    ];
    let expected = [
        ("GET /api/rates/EURUSD?at=now", Some(3)),
        ("HEAD /api/rates/EURUSD", Some(3)),
        ("PUT /api/rates/EURUSD", Some(2)),
        ("GET /api/rates/all", Some(4)),
        ("GET /api/rates/v2", Some(5)),
        ("GET /api/rates/", Some(1)),
        ("GET /api/rates/a/b", Some(1)),
        ("POST /", Some(6)),
        ("GET /users//orders", Some(7)),
        ("GET /", None),
        ("GET /apiary", None),
        ("OPTIONS *", None),
    ];
    for _ in 0..2 {
        routes.reverse();
        let text = file(&routes) + "[resilience.default]\nrate_limiter.max_requests = 1";
        let registry = Registry::from_toml(&text).unwrap();
        let app = Router::new().fallback(async || ()).layer(registry.layer_by_route());
        for (line, policy) in expected {
            assert_eq!(policy_of(&app, line).await, policy, "{line}");
        }
        let _scope = registry.enter();
        registry.verify().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_reload_and_sees_the_whole_path_inside_a_nested_router() {
    let registry = Registry::from_toml(&file(&[("/v1/a", 1)])).unwrap();
    let _scope = registry.enter();
    let inner = Router::new().route("/a", get("")).route("/b", get(""));
    let app = Router::new().nest("/v1", inner.layer(PolicyLayer::by_route()));
    let both = async || [policy_of(&app, "GET /v1/a").await, policy_of(&app, "GET /v1/b").await];
    assert_eq!(both().await, [Some(1), None]);
    registry.apply(Config::from_toml(&file(&[("/v1/b", 2)])).unwrap()).unwrap();
    assert_eq!(both().await, [None, Some(2)]);
}

#[test]
fn check_and_verify_know_the_names_and_a_correction_satisfies_them() {
    let text = "resilience.routes = [{ match = 'GET /a', policy = 'serch' }]\nresilience.policies.search = {}";
    let report = Config::from_toml(text).unwrap().check();
    assert_eq!(report.warnings().count(), 1);
    assert!(report.to_string().contains("route GET /a: serch\n  warning: there is no policy"));

    let registry = Registry::from_toml(text).unwrap();
    let _scope = registry.enter();
    let error = registry.verify().unwrap_err().to_string();
    assert!(error.ends_with(r#""serch" (by GET /a) (did you mean "search"?)"#), "{error}");
    registry.apply(Config::from_toml(&text.replace("serch", "search")).unwrap()).unwrap();
    assert_eq!((registry.verify(), registry.check().warnings().count()), (Ok(()), 0));
}

#[test]
fn an_entry_that_could_never_match_or_is_there_twice_is_refused() {
    let too_many = "/{x}".repeat(26);
    Config::from_toml(&file(&[(&too_many[4..], 1), ("/{x}", 1), ("/{*rest}", 1)])).unwrap();
    let refused = [
        (too_many.as_str(), "25 parameters at most"),
        ("rates", "expected a path"),
        ("/rates?pair=x", "expected a path"),
        ("GTE /rates", "expected one method"),
        ("GET,POST /rates", "expected one method"),
        ("/rates/:pair", "not :name"),
        ("/rates/*", "not :name"),
        ("/rates/{pair", "must end its segment"),
        ("/{*rest}/x", "must come last"),
        ("/a/{y}", r#""/a/{x}" matches the same requests"#),
    ];
    for (pattern, message) in refused {
        let error = Config::from_toml(&file(&[("/a/{x}", 1), (pattern, 2)])).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
        assert_eq!(error.key(), Some("resilience.routes.1.match"));
    }
    let error = Config::from_toml("[resilience.routes]\nmatch = '/'\npolicy = 'p'").unwrap_err();
    assert!(error.to_string().contains("[[resilience.routes]]"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_matches_no_entry_is_warned_of_once_and_without_its_path() {
    let (log, registry) = (Log::of_tracing(), Registry::from_toml(&file(&[("/a", 1)])).unwrap());
    let app = Router::new().fallback(async || ()).layer(registry.layer_by_route());
    ask(&app, "GET /a").await;
    assert_eq!(log.with("WARN"), [""; 0]);
    for line in ["GET /hooks/s3cret", "POST /b"] {
        assert_eq!(policy_of(&app, line).await, None);
    }
    assert_eq!((log.with("matches no entry").len(), log.with("s3cret").len()), (1, 0));
}

#[test]
fn verify_warns_of_routes_until_a_layer_uses_them() {
    let (log, registry) = (Log::of_tracing(), Registry::from_toml(&file(&[("/a", 1)])).unwrap());
    let warnings_so_far = || {
        // The result is about the names that other tests of this program use.
        _ = registry.verify();
        log.with("`routes` protects nothing").len()
    };
    assert_eq!(warnings_so_far(), 1);
    let _layer = registry.layer_by_route();
    assert_eq!(warnings_so_far(), 1);
}
