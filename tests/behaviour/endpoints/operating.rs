//! What an operator sees of endpoints, and does to them.

use tower_policy::{Admin, ControlError};

use super::prelude::*;

#[tokio::test(start_paused = true)]
async fn the_snapshot_metrics_and_log_show_state_latency_and_share_and_no_password() {
    let (metrics, log) = (Metrics::record(), Log::of_tracing());
    let urls = "[{ url = 'http://a', weight = 3 }, 'http://b', 'http://app:secret@c']";
    let replicas = Replicas::under(&format!("endpoints.urls = {urls}"));
    replicas.set("b", Takes(0.2)).set("c", Fails(1.0)).traffic(105).await;

    let [a, b, c] = &replicas.statuses()[..] else { panic!("there are three") };
    assert_eq!([a.share, b.share, c.share].map(|share| (share * 21.0).round()), [15.0, 5.0, 1.0]);
    assert_eq!([a, b].map(|it| it.latency_ms.unwrap().round()), [10.0, 200.0]);
    assert!(c.name == "http://c" && c.state == Open && c.retry_after_ms.is_some());
    assert_eq!(metrics.sum("endpoint_attempts_total", "http://c"), 5.0);
    assert_eq!(
        ["http://a", "http://c"].map(|name| metrics.sum("endpoint_state", name)),
        [0.0, 1.0]
    );
    assert!((metrics.sum("endpoint_latency_seconds", "http://b") - 0.2).abs() < 0.001);
    assert_eq!(log.with("endpoint ejected").len(), 1);
    let snapshot = serde_json::json!(replicas.registry.snapshot());
    assert!(!format!("{snapshot} {:?} {:?}", metrics.series(), log.lines()).contains("secret"));

    replicas.reload("endpoints.urls = ['http://a']");
    assert_eq!(metrics.sum("endpoint_state", ""), 0.0, "one that has left raises no alarm");
}

#[tokio::test(start_paused = true)]
async fn labels_and_the_snapshot_are_bounded() {
    let (metrics, urls) =
        (Metrics::record(), (0..1_000).map(|n| format!("http://h{n}")).collect::<Vec<_>>());
    let replicas =
        Replicas::under(&format!("endpoints = {{ urls = {urls:?}, balance = 'weighted' }}"));
    replicas.traffic(1_000).await;
    let labelled =
        metrics.series().keys().filter(|series| series.contains("endpoint_attempts")).count();
    assert_eq!((labelled, metrics.sum("endpoint_attempts_total", "other")), (257, 744.0));
    assert_eq!(replicas.registry.snapshot().policies[0].endpoints_not_listed, 744);
}

#[tokio::test(start_paused = true)]
async fn an_isolation_outlasts_breaks_and_reloads_until_it_is_closed() {
    let replicas = Replicas::under(THREE);
    let registry = &replicas.registry;
    registry.isolate_endpoint("p", "http://b").unwrap();
    replicas.reload(&format!("{THREE}timeout = '1s'"));
    replicas.set("a c", Fails(1.0)).traffic(1_000).await;
    assert_eq!(replicas.sent(["b"]), [0]);

    ["http://a", "http://c"].iter().for_each(|name| registry.isolate_endpoint("p", name).unwrap());
    assert_eq!((replicas.traffic(1).await[0].0, replicas.seen().len()), (503, 0));
    registry.close_endpoint("p", "http://b").unwrap();
    assert_eq!(replicas.failures(10).await, 0);
    assert_eq!(registry.reset_endpoint("p", "http://d"), Err(ControlError::UnknownEndpoint));
}

#[tokio::test]
async fn the_admin_route_takes_orders_for_an_endpoint() {
    let replicas = Replicas::under(THREE);
    let url = serve(Admin::new(&replicas.registry).token("t").router()).await;
    for (target, status) in [
        (r#""endpoint": "http://b""#, 204),
        (r#""endpoint": "b""#, 404),
        (r#""endpoint": "http://a", "circuit": "a""#, 422),
    ] {
        let order = client()
            .post(format!("{url}/circuits"))
            .bearer_auth("t")
            .header("content-type", "application/json");
        let order = order.body(format!(r#"{{ "action": "isolate", "policy": "p", {target} }}"#));
        assert_eq!(order.send().await.unwrap().status(), status);
    }
    assert_eq!(replicas.states(), [Closed, Isolated, Closed]);
}
