//! An endpoint that asks for a wait.

use http::Method;
use tower_policy::Priority;

use super::prelude::*;
use crate::support::Clock;

const WITH_BACKUP: &str = "endpoints = { urls = ['http://a'], backups = ['http://b'] }\n";

#[tokio::test(start_paused = true)]
async fn a_throttled_primary_rests_while_its_backup_serves() {
    for status in [429, 503, 403] {
        let replicas = Replicas::under(&format!("extends = 'standard'\n{WITH_BACKUP}"));
        replicas.set("a", Says(status, "retry-after", "20"));
        assert_eq!(replicas.send(Method::POST).await.0, status);
        assert_eq!(replicas.send(Method::POST).await.0, 200);
        assert_eq!((replicas.failures(1_900).await, replicas.sent(["a"])), (0, [0]));
        assert_eq!((replicas.failures(200).await, replicas.sent(["a"])), (0, [1]));

        replicas.set("a", Takes(0.01)).traffic(2_000).await;
        assert_eq!((replicas.failures(100).await, replicas.sent(["b"])), (0, [0]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rest_is_no_longer_than_the_longest_break_and_ends_if_no_other_can_serve() {
    let replicas = Replicas::under(WITH_BACKUP);
    replicas.set("a", Says(429, "retry-after", "3600")).get().await;
    replicas.set("a", Takes(0.01));
    replicas.clock.at(60.0).await;
    assert_eq!((replicas.failures(1).await, replicas.sent(["a"])), (0, [1]));

    replicas.set("a", Says(429, "retry-after", "30")).get().await;
    replicas.registry.isolate_endpoint("p", "http://b").unwrap();
    assert_eq!(replicas.set("a", Takes(0.01)).get().await, (200, 0.01));
}

#[tokio::test(start_paused = true)]
async fn following_the_server_keeps_each_endpoints_quota_apart() {
    let replicas = Replicas::under(
        "retry = {}\nrate_limiter.follow_server = true\nendpoints.urls = ['http://a', 'http://b']",
    );
    replicas.set("a", Says(429, "retry-after", "20"));
    assert_eq!((replicas.failures(40).await, replicas.sent(["a"])), (0, [1]));

    // With both spent, a call is rejected and not sent.
    replicas.set("b", Says(200, "ratelimit", "b;r=0;t=9")).get().await;
    assert_eq!((replicas.traffic(1).await, replicas.seen().len()), (vec![(429, 0.0)], 0));
}

#[tokio::test(start_paused = true)]
async fn a_rest_binds_only_calls_with_the_same_credential_and_limiter_key() {
    let tables = format!("{WITH_BACKUP}rate_limiter.per = 'header:x-tenant'");
    for header in ["authorization", "x-api-key", "x-vault-token", "cookie", "x-tenant"] {
        let server = service_fn(move |request: http::Request<String>| async move {
            let host = request.uri().host().unwrap();
            let is_over = host == "a" && request.headers()[header] == "greedy";
            let response = http::Response::builder().status(if is_over { 429 } else { 200 });
            response.header("retry-after", 20).header("host", host).body(String::new())
        });
        let client = registry(&tables).layer("p").typed().layer(server);
        let mut hosts = Vec::new();
        for caller in ["greedy", "greedy", "modest"] {
            let request = http::Request::get("/").header(header, caller).body(String::new());
            hosts.push(client.send(request.unwrap()).await.unwrap().headers()["host"].clone());
        }
        assert_eq!(hosts, ["a", "b", "a"], "{header}");
    }
}

#[tokio::test(start_paused = true)]
async fn stripe_can_ask_for_no_retry() {
    let replicas = Replicas::under(&format!("retry = {{}}\n{WITH_BACKUP}"));
    assert_eq!(replicas.set("a", Says(503, "stripe-should-retry", "false")).get().await.0, 503);
}

const FOLLOW: &str =
    "rate_limiter = { max_requests = 100000, follow_server = true, max_wait = '30s' }\n";

#[tokio::test(start_paused = true)]
async fn a_429_that_names_no_wait_sends_calls_to_the_backup_too() {
    let replicas = Replicas::under(WITH_BACKUP);
    // The rests last for 0.5, 1, 2, 4 and 8 s.
    assert_eq!(replicas.set("a", Says(429, "a", "b")).failures(1_000).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_retry_backs_off_while_the_only_other_endpoint_rests() {
    let replicas = Replicas::under(&format!("{WITH_BACKUP}{}", retries(2, "1s")));
    replicas.set("a", Says(429, "retry-after", "20")).get().await;
    assert_eq!(replicas.set("b", Fails(1.0)).traffic(1).await, [(503, 2.0)]);
    assert_eq!(replicas.sent(["a", "b"]), [0, 3]);
}

#[tokio::test(start_paused = true)]
async fn an_ejected_endpoint_is_probed_while_the_other_has_no_quota() {
    let replicas = Replicas::under(&format!("{WITH_BACKUP}{FOLLOW}"));
    replicas.set("a", Fails(1.0)).traffic(10).await;
    replicas.set("a", Takes(0.01)).set("b", Says(429, "retry-after", "600")).get().await;
    sleep(secs(3.0)).await;
    assert_eq!([replicas.get().await.0, replicas.get().await.0], [200; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_endpoint_is_better_than_a_refusal() {
    let replicas = Replicas::under(&format!("{WITH_BACKUP}{FOLLOW}"));
    replicas.traffic(50).await;
    let later = async {
        sleep(secs(3.0)).await;
        replicas.set("a", Takes(0.01)).set("b", Says(429, "retry-after", "600")).get().await;
        replicas.get().await.0
    };
    replicas.set("a", Takes(50.0));
    assert_eq!(tokio::join!(replicas.get(), replicas.get(), later).2, 200);
}

#[tokio::test(start_paused = true)]
async fn a_new_key_has_a_quota_of_its_own() {
    let tables = |key| {
        format!("{FOLLOW}endpoints.urls = [{{ url = 'http://a', headers.api-key = '{key}' }}]")
    };
    let replicas = Replicas::under(&tables("old"));
    replicas.set("a", Says(429, "retry-after", "3000")).get().await;
    replicas.set("a", Takes(0.01));
    for (key, status) in [("old", 429), ("new", 200)] {
        replicas.reload(&tables(key));
        assert_eq!(replicas.get().await.0, status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_credential_that_the_endpoints_replace_or_a_signature_makes_no_new_caller() {
    let with_keys = "endpoints.urls = [{ url = 'http://a', headers.authorization = 'k' }]\n\
        endpoints.backups = [{ url = 'http://b', headers.authorization = 'k' }]";
    let with_other_keys = with_keys.replace("b', headers.authorization", "b', headers.x-api-key");
    let cases = [
        (with_other_keys.as_str(), "authorization", "Bearer "),
        (&with_other_keys, "cookie", "id="),
        (with_keys, "authorization", "Bearer "),
        (with_keys, "cookie", "id="),
        (WITH_BACKUP, "authorization", "AWS4 Credential=ann, Signature="),
    ];
    for (tables, header, start) in cases {
        let server = service_fn(async |request: http::Request<String>| {
            let status = if request.uri().host() == Some("a") { 429 } else { 200 };
            http::Response::builder().status(status).header("retry-after", 20).body(String::new())
        });
        let client = registry(tables).layer("p").typed().layer(server);
        for (number, status) in [(1, 429), (2, 200)] {
            let request = http::Request::post("/").header(header, format!("{start}{number}"));
            let response = client.send(request.body(String::new()).unwrap()).await.unwrap();
            assert_eq!(response.status(), status, "{header}: {start}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_quota_go_in_order_of_arrival() {
    let replicas = Replicas::under(&format!("{FOLLOW}endpoints.urls = ['http://a']"));
    replicas.set("a", Says(200, "ratelimit", "a;r=0;t=1")).get().await;
    let waits: Vec<_> = replicas.traffic(4).await.into_iter().map(|(_, took)| took).collect();
    assert_eq!(waits, [1.0, 1.99, 2.98, 3.97]);
}

#[tokio::test(start_paused = true)]
async fn a_call_of_a_higher_priority_passes_those_that_wait_for_quota() {
    let replicas = Replicas::under(&format!("{FOLLOW}endpoints.urls = ['http://a']"));
    replicas.set("a", Says(200, "ratelimit", "a;r=0;t=1")).get().await;
    let critical = async {
        sleep(secs(0.5)).await;
        let mut replicas = replicas.clone();
        replicas.priority = Priority::Critical;
        replicas.get().await
    };
    let (normal, critical) = tokio::join!(replicas.traffic(2), critical);
    assert_eq!((critical, normal), ((200, 0.5), vec![(200, 2.0), (200, 2.99)]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_quota_holds_no_slot_and_spends_none_of_its_timeout() {
    let tables = "timeout = '1s'\nbulkhead.max_concurrency = 1\nendpoints.urls = ['http://a']";
    let replicas = Replicas::under(&format!("{FOLLOW}{tables}"));
    replicas.set("a", Says(200, "ratelimit", "a;r=0;t=2")).get().await;
    assert_eq!(replicas.traffic(3).await, [(200, 2.0), (200, 3.99), (200, 5.98)]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_brings_a_backup_sends_the_waiting_calls_there() {
    let replicas = Replicas::under(&format!("{FOLLOW}endpoints.urls = ['http://a']"));
    replicas.set("a", Says(429, "retry-after", "12")).get().await;
    let reload = async {
        sleep(secs(3.0)).await;
        replicas.reload(&format!("{FOLLOW}{WITH_BACKUP}"));
    };
    assert_eq!(tokio::join!(replicas.get(), reload).0, (200, 3.01));
}

#[tokio::test(start_paused = true)]
async fn a_region_that_hangs_gets_only_its_trials_while_the_other_has_no_quota() {
    let replicas = Replicas::under(&format!("timeout = '1m'\n{WITH_BACKUP}{FOLLOW}"));
    replicas.traffic(50).await;
    replicas.set("a", Hangs).set("b", Says(429, "retry-after", "600"));
    let later = async {
        sleep(secs(1.5)).await;
        replicas.get().await;
        replicas.traffic(2_000).await
    };
    let (.., answers) = tokio::join!(replicas.get(), replicas.get(), later);
    // The pauses between trials are of 2, 4 and 8 s.
    assert_eq!(answers.iter().filter(|answer| **answer != (429, 0.0)).count(), 3);
}

/// Answers with this status and these headers at `a`, and with a 200 elsewhere.
fn client_of(
    tables: &str,
    status: u16,
    headers: &'static [(&str, &str)],
) -> impl AsyncFn(&str, Priority) -> u16 {
    let server = service_fn(move |request: http::Request<String>| async move {
        let response = http::Response::builder();
        let with_all = || {
            headers
                .iter()
                .fold(http::Response::builder(), |it, (name, value)| it.header(*name, *value))
        };
        if request.uri().host() == Some("a") { with_all().status(status) } else { response }
            .body(String::new())
    });
    let client = registry(tables).layer("p").typed().layer(server);
    async move |path, priority| {
        let request = http::Request::post(path).extension(priority).body(String::new());
        client.send(request.unwrap()).await.unwrap().status().as_u16()
    }
}

#[tokio::test(start_paused = true)]
async fn a_429_that_names_its_bucket_brings_a_rest_if_nothing_follows_the_server() {
    let post = client_of(
        WITH_BACKUP,
        429,
        &[
            ("retry-after", "20"),
            ("x-ratelimit-remaining", "0"),
            ("x-ratelimit-reset-after", "20"),
            ("x-ratelimit-bucket", "b"),
        ],
    );
    assert_eq!(
        [post("/a", Priority::Normal).await, post("/a", Priority::Normal).await],
        [429, 200]
    );
}

#[tokio::test(start_paused = true)]
async fn paths_that_share_a_quota_wait_in_one_line() {
    let tables = format!("{FOLLOW}endpoints.urls = ['http://a']");
    let (post, clock) = (client_of(&tables, 200, &[("ratelimit", "a;r=0;t=1")]), Clock::start());
    post("/chat", Priority::Normal).await;
    let calls =
        [("/embed", Priority::Low), ("/chat", Priority::Critical), ("/chat", Priority::Critical)];
    let ends = calls.map(async |(path, priority)| (post(path, priority).await, clock.now()).1);
    assert_eq!(join_all(ends).await, [3.0, 1.0, 2.0]);
}
