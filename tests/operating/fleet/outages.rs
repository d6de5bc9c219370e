use futures_util::FutureExt;

use super::prelude::*;
use crate::support::observe::Metrics;

const TWO: &str = "rate_limiter = { shared = true, max_requests = 2, window = '1h' }";

fn store(redis: &Redis, on_error: &str) -> String {
    format!("{}on_error = '{on_error}'", redis.table().replace("5s", "500ms"))
}

#[tokio::test]
async fn while_the_store_hangs_or_is_dead_on_error_decides_and_calls_stop_waiting() {
    let choices =
        [("local", ["OK", LIMITED]), ("allow", ["OK", "OK"]), ("deny", [LIMITED, LIMITED])];
    for (signal, (on_error, codes)) in
        ["STOP", "KILL"].into_iter().flat_map(|signal| choices.map(|c| (signal, c)))
    {
        let (redis, metrics) = (Redis::start().await, Metrics::record());
        let node = Node::start(TWO, &store(&redis, on_error)).await;
        assert_eq!(node.call(OK).await, "OK");
        redis.0.signal(signal);
        assert_eq!([node.call(OK).await, node.call(OK).await], codes, "{signal} {on_error}");
        assert_eq!(metrics.sum("store_errors_total", ""), 2.0);
        eventually("calls do not wait", async || node.call(OK).now_or_never() == Some(codes[1]))
            .await;
        node.is_connected(false).await;
    }
}

#[tokio::test]
async fn sharing_resumes_after_a_freeze_and_after_a_restart() {
    let mut redis = Redis::start().await;
    let node = Node::start(&TWO.replace("= 2", "= 1"), &store(&redis, "allow")).await;
    node.comes_to(LIMITED).await;
    redis.0.signal("STOP");
    node.comes_to("OK").await;
    redis.0.signal("CONT");
    node.comes_to(LIMITED).await;
    redis.0.stop("KILL");
    node.comes_to("OK").await;
    redis.0.start_again();
    node.comes_to(LIMITED).await;
}

#[tokio::test]
async fn a_node_that_starts_without_its_store_joins_when_it_is_there() {
    let mut redis = Redis::start().await;
    redis.0.stop("KILL");
    let registry = registry(&format!("{TWO}\n{}", store(&redis, "deny")));
    let node = Node { policy: registry.policy("p"), registry };
    assert_eq!(node.call(OK).await, LIMITED);
    redis.0.start_again();
    node.comes_to("OK").await;
}

#[tokio::test]
async fn a_store_that_comes_back_empty_is_told_what_was_open_and_what_has_opened_since() {
    let (mut redis, tables) = (Redis::start().await, breaker("break_duration = '1h'"));
    let [a, b] = Node::several(&tables, &redis).await;
    a.call(FAIL).await;
    b.comes_to(BROKEN).await;
    redis.0.stop("KILL");
    let meanwhile =
        |node: &Node, act| Dependency::new().call(&node.policy.operation("meanwhile"), &[act]);
    meanwhile(&a, FAIL).await.unwrap_err();
    redis.0.start_again();

    let [late] = Node::several(&tables, &redis).await;
    late.comes_to(BROKEN).await;
    eventually("the news arrives", async || code(meanwhile(&b, OK).await) == BROKEN).await;
}

#[tokio::test]
async fn without_the_store_a_node_probes_by_itself_unless_it_is_to_deny() {
    let (mut redis, tables) = (Redis::start().await, breaker("break_duration = '1s'"));
    let local = Node::start(&tables, &store(&redis, "local")).await;
    let deny = Node::start(&tables, &store(&redis, "deny")).await;
    deny.call(FAIL).await;
    local.comes_to(BROKEN).await;
    sleep(secs(0.1)).await;
    redis.0.stop("KILL");
    local.comes_to("OK").await;
    sleep(secs(0.1)).await;
    assert_eq!(deny.call(OK).await, BROKEN);
    redis.0.start_again();
    deny.comes_to("OK").await;
}

#[tokio::test]
async fn junk_in_the_store_or_on_its_channel_breaks_nothing() {
    let (redis, tables) = (Redis::start().await, breaker("break_duration = '1h'"));
    redis.ask::<()>("HSET tower-policy:v1:{circuits}:records p:operation:op junk");
    let [a, b] = Node::several(&tables, &redis).await;
    let huge =
        format!(r#"{0} p:operation:x {{"version":{0},"expires":{0},"open_until":{0}}}"#, u64::MAX);
    for junk in ["", "1 2", "x y z", "1 p:operation:op []", &huge] {
        redis::cmd("PUBLISH")
            .arg("tower-policy:v1:circuits:0")
            .arg(junk)
            .exec(&mut redis.connect().unwrap())
            .unwrap();
    }
    assert_eq!(a.call(FAIL).await, "INNER");
    b.comes_to(BROKEN).await;
}

#[tokio::test]
async fn a_timeout_that_was_too_short_is_cured_by_a_reload() {
    let redis = Redis::start().await;
    let node = Node::start(TWO, &store(&redis, "deny").replace("500ms", "1ms")).await;
    redis.0.signal("STOP");
    assert_eq!(node.call(OK).await, LIMITED);
    node.reload(TWO, &store(&redis, "deny").replace("500ms", "1h"));
    // By now a check of its health waits for longer than the old timeout.
    sleep(secs(0.3)).await;
    redis.0.signal("CONT");
    node.comes_to("OK").await;
}
