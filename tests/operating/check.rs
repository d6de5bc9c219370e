use tower_policy::status::FindingKind::{self, *};
use tower_policy::status::PolicyReport;

use crate::prelude::*;

fn report(tables: &str) -> PolicyReport {
    config(tables).check().policies.remove(0)
}

#[test]
fn warns_of_each_setting_that_cannot_work_and_not_of_its_neighbour_that_can() {
    let cases: [(&str, &str, &str, FindingKind); 7] = [
        ("retry = {}\ntimeout = 'X'", "1400ms", "1401ms", RetriesDoNotFit),
        ("hedging.delay = '2s'\ntimeout = 'X'", "2s", "2001ms", HedgeNeverFires),
        ("hedging.delay = '2s'\nattempt_timeout = 'X'", "2s", "3s", HedgeNeverFires),
        ("hedging = {}\nbulkhead.max_concurrency = X", "1", "2", HedgeNeverFires),
        ("attempt_timeout = 'X'\ntimeout = '5s'", "5s", "4s", AttemptTimeoutTooLong),
        ("circuit_breaker.slow_call_duration = 'X'\ntimeout = '5s'", "5s", "4s", SlowCallNeverSeen),
        ("chaos = { fault_rate = 0.1, enabled = X }", "true", "false", ChaosOn),
    ];
    let kinds = |tables: &str| {
        report(tables).warnings.iter().map(|warning| warning.kind).collect::<Vec<_>>()
    };
    for (tables, bad, good, kind) in cases {
        assert_eq!(
            (kinds(&tables.replace('X', bad)), kinds(&tables.replace('X', good))),
            (vec![kind], vec![]),
            "{tables}"
        );
    }
    for clean in [
        "extends = 'standard'",
        "extends = 'sql'",
        "rate_limiter.shared = true\n[resilience.store]\nurl = 'redis://127.0.0.1:1'",
    ] {
        assert_eq!(kinds(clean), []);
    }
}

#[tokio::test(start_paused = true)]
async fn the_worst_case_and_the_most_calls_are_what_a_call_really_comes_to() {
    let (retry, hedge) = (retries(2, "1s"), "hedging = { max_attempts = 3, delay = '2s' }");
    let cases = [
        ("timeout = '5s'".to_owned(), 5.0, 1),
        (format!("{retry}attempt_timeout = '3s'"), 11.0, 3),
        (format!("{retry}attempt_timeout = '3s'\n{hedge}"), 15.0, 9),
        (format!("attempt_timeout = '1s'\n{hedge}"), 3.0, 3),
        (format!("{retry}timeout = '2s'"), 2.0, 2),
    ];
    for (tables, seconds, calls) in cases {
        assert_eq!(
            (report(&tables).worst_case, report(&tables).most_calls),
            (Some(secs(seconds)), calls),
            "{tables}"
        );
        let (policy, hanging) = (registry(&tables).policy("p"), Dependency::new());
        hanging.codes(&policy, [Hang]).await;
        assert_eq!(hanging.clock.now(), seconds, "{tables}");
        let failing = Dependency::new();
        failing.codes(&policy, [FAIL]).await;
        assert_eq!(failing.calls().len() as u64, calls, "{tables}");
    }
}

#[test]
fn waits_add_to_the_worst_case_and_huge_values_do_not_overflow() {
    assert_eq!(report("timeout = '5s'\nrate_limiter.max_wait = '2s'").worst_case, Some(secs(7.0)));
    assert_eq!(report("attempt_timeout = '1s'\nbulkhead.max_queued_actions = 1").worst_case, None);
    assert_eq!(
        report("attempt_timeout = '1s'\nretry.max_retries = 1").worst_case_with_retry_after,
        Some(secs(32.0))
    );
    assert_eq!(report(&format!("{}timeout = '1h'", retries(u32::MAX, "1s"))).most_calls, 3_600);
    let huge = report(&format!(
        "{}attempt_timeout = '365d'\nhedging.max_attempts = 100",
        retries(u32::MAX, "0s")
    ));
    assert!(huge.most_calls == 100 << 32 && huge.to_string().contains("worst case"));
}

#[test]
fn a_registry_is_checked_with_what_its_code_defines() {
    let registry = registry("retry = {}");
    registry.define("p", |policy| policy.timeout(secs(1.0)).fallback_value(())).unwrap();
    let [policy] = &registry.check().policies[..] else { panic!("not one policy") };
    assert_eq!(
        (&policy.strategies[..], policy.warnings[0].kind),
        (&["fallback", "timeout", "retry"][..], RetriesDoNotFit)
    );
}

#[test]
fn no_mistake_in_the_store_table_shows_its_password() {
    let mistakes = [
        ("store.url = 'redis://:s3cret@host:port'", "expected redis://"),
        ("store.url = 'redis://host:1/?s3cret@host'", "percent-encode"),
        ("store.url = ':s3cret@host'", "expected redis://"),
        ("store.url = 'redis://:s3cret@host", "line 2"),
        ("[app]\napi_key = s3cret", "line 3, column 11"),
        ("store.uri = 'redis://:s3cret@host'", "did you mean `url`"),
        ("store = 'redis://:s3cret@host'", "expected a table"),
        ("store.password = 's3cret'", "unknown key"),
        ("store.prefix = '{a}'", "no braces"),
        ("store.on_error = 'panic'", "local, allow, deny"),
        ("default.circuit_breaker.quorum = 2", "needs `shared = true`"),
    ];
    for (line, cure) in mistakes {
        let error =
            format!("{:?}", Config::from_toml(&format!("[resilience]\n{line}")).unwrap_err());
        assert!(error.contains(cure) && !error.contains("s3cret"), "{error}");
    }
    let config =
        Config::from_toml("resilience.store.url = 'redis://me:s3cret@127.0.0.1:1/2'").unwrap();
    let shown = format!("{config:?} {}", config.check());
    assert!(shown.contains("redis://127.0.0.1:1/2") && !shown.contains("s3cret"), "{shown}");
}
