use super::prelude::*;
use crate::support::observe::Metrics;

#[tokio::test(start_paused = true)]
async fn hits_misses_stale_answers_and_size_show_in_the_metrics_and_the_snapshot() {
    let metrics = Metrics::record();
    let origin =
        Origin::new("cache = { ttl = '1s', stale_if_error = '1h' }", Reply::status(200).after(0.1));
    origin.crowd(4).await;
    origin.crowd(2).await;
    wait(2.0).await;
    origin.now(Reply::status(503).after(0.1));
    origin.crowd(5).await;

    let cache = origin.registry.snapshot().policies.remove(0).cache.unwrap();
    assert_eq!(
        [cache.misses, cache.coalesced, cache.hits, cache.stale, cache.entries],
        [1, 3, 2, 5, 1]
    );
    assert_eq!(
        ["miss", "coalesced", "hit", "stale"]
            .map(|result| metrics.sum("cache_calls_total", result)),
        [1.0, 3.0, 2.0, 5.0]
    );
    assert_eq!(
        [metrics.sum("cache_bytes", ""), metrics.sum("executions_total", "")],
        [cache.bytes as f64, 11.0]
    );
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_entries_and_fetches_and_its_times_apply_to_them() {
    let origin = Origin::new("cache.ttl = '1h'", Reply::status(200).after(1.0));
    let first = begin(origin.get()).await;
    origin.registry.apply(config("cache.ttl = '1h'\nretry = {}")).unwrap();
    assert_eq!([origin.get().await, first.await.unwrap()], ["1", "1"]);
    origin.registry.apply(config("cache = { ttl = '5s', max_size = '1 MiB' }")).unwrap();
    assert_eq!(origin.get().await, "1");
    wait(5.0).await;
    assert_eq!(origin.get().await, "2");

    for tables in ["", "cache.ttl = '1h'"] {
        origin.registry.apply(config(tables)).unwrap();
    }
    assert_eq!(origin.get().await, "3");
}

#[tokio::test(start_paused = true)]
async fn a_purge_of_a_url_reaches_a_fetch_under_way() {
    let origin = Origin::new("cache.ttl = '1h'", Reply::status(200).after(1.0));
    let first = begin(origin.get()).await;
    origin.registry.policy("p").purge("http://rates:80/eur");
    assert_eq!([first.await.unwrap(), origin.get().await], ["1", "2"]);
}

#[test]
fn a_mistake_is_refused_with_its_cure() {
    let cases = [
        ("max_size = 64", "such as \"64 MiB\""),
        ("max_entry_size = 'big'", "expected a size"),
        ("ignore_headers = ['x-b3-*']", "by its whole name"),
        ("soft_timeout = 0", "more than zero"),
        ("stale_if_eror = '1h'", "stale_if_error"),
    ];
    for (keys, cure) in cases {
        let error =
            Config::from_toml(&format!("[resilience.policies.p.cache]\n{keys}")).unwrap_err();
        assert!(error.to_string().contains(cure), "{error}");
    }
}

#[test]
fn check_counts_the_wait_for_another_call_and_warns_of_ignored_credentials() {
    let report =
        config("cache.ignore_headers = ['Cookie']\ntimeout = '10s'").check().policies.remove(0);
    assert_eq!(
        (report.strategies, report.worst_case),
        (vec!["cache", "timeout"], Some(secs(25.0)))
    );
    assert!(report.warnings[0].message.contains("ignores \"Cookie\""));
}
