use tower::{Layer, ServiceExt, service_fn};

use super::prelude::*;

fn limiter(keys: &str) -> String {
    format!("rate_limiter = {{ shared = true, {keys} }}")
}

#[tokio::test]
async fn a_limit_holds_for_the_whole_fleet_at_one_round_trip_a_call() {
    for (keys, limit) in [
        ("max_requests = 20", 20),
        ("max_requests = 200", 200),
        ("max_requests = 1, burst = 30", 30),
    ] {
        let redis = Redis::start().await;
        let nodes: [_; 3] =
            Node::several(&limiter(&format!("{keys}, window = '1h'")), &redis).await;
        let codes = join_all(nodes.iter().cycle().take(300).map(|node| node.call(OK))).await;
        assert_eq!(codes.iter().filter(|code| **code == "OK").count(), limit);
        assert_eq!(codes.iter().filter(|code| **code == LIMITED).count(), 300 - limit);
        // Each script reads the quota once, and a node that has heard a refusal may ask no more.
        assert!((limit as u32..=300).contains(&redis.count("get")));
    }
}

#[tokio::test]
async fn obeying_the_wait_succeeds_on_any_node() {
    for keys in ["", ", burst = 1"] {
        let redis = Redis::start().await;
        let [a, b] =
            Node::several(&limiter(&format!("max_requests = 1, window = '1s'{keys}")), &redis)
                .await;
        assert_eq!(a.call(OK).await, "OK");
        let wait =
            Dependency::new().call(&b.policy, &[OK]).await.unwrap_err().retry_after().unwrap();
        assert!(wait <= secs(1.0));
        sleep(wait).await;
        assert_eq!(b.call(OK).await, "OK");
    }
}

#[tokio::test]
async fn calls_that_may_wait_take_turns_across_nodes() {
    for keys in ["", ", burst = 1"] {
        let redis = Redis::start().await;
        let tables =
            limiter(&format!("max_requests = 1, window = '1s', max_wait = '1990ms'{keys}"));
        let (nodes, dependency): ([_; 3], _) =
            (Node::several(&tables, &redis).await, Dependency::new());
        let calls = nodes.iter().cycle().take(4).map(|node| dependency.call(&node.policy, &[OK]));
        assert!(join_all(calls).await.into_iter().map(code).any(|code| code == LIMITED));
        assert!(dependency.calls()[1] >= 0.999, "{:?}", dependency.calls());
    }
}

#[tokio::test]
async fn blocking_callers_share_it_without_a_runtime() {
    let redis = Redis::start().await;
    let [a, b] = Node::several(&limiter("max_requests = 2, window = '1h'"), &redis).await;
    assert_eq!(a.call(OK).await, "OK");
    let calls = move || [(); 2].map(|()| code(b.policy.execute_blocking(|_| Ok::<_, ()>(()))));
    assert_eq!(std::thread::spawn(calls).join().unwrap(), ["OK", LIMITED]);
}

pub async fn status(layer: &tower_policy::PolicyLayer, tenant: &str) -> u16 {
    let answer = async |_| Ok::<_, std::convert::Infallible>(http::Response::new(String::new()));
    let request = http::Request::get("/").header("x-tenant", tenant).body(String::new()).unwrap();
    layer.layer(service_fn(answer)).oneshot(request).await.unwrap().status().as_u16()
}

#[tokio::test]
async fn a_caller_has_one_quota_on_all_nodes_and_a_flood_of_callers_is_bounded() {
    let redis = Redis::start().await;
    let tables = limiter("max_requests = 1, window = '1h', per = 'header:x-tenant', max_keys = 10");
    let [a, b] = Node::several(&tables, &redis).await.map(|node| node.registry.layer("p"));
    assert_eq!(
        [status(&a, "acme").await, status(&b, "acme").await, status(&b, "zeta").await],
        [200, 429, 200]
    );
    for tenant in 0..2_000 {
        status(&a, &tenant.to_string()).await;
    }
    assert!(redis.keys().len() <= 11 + 1_024 && !redis.keys().concat().contains("acme"));
    assert_eq!(status(&a, "acme").await, 429);
}

#[tokio::test]
async fn names_stay_text_in_keys_and_every_key_has_a_version_and_expires() {
    let redis = Redis::start().await;
    let tables = format!("{}\n{}", limiter("per = 'operation'"), breaker("quorum = 1"));
    let node = Node::start(&tables, &format!("{}prefix = 'shop'", redis.table())).await;
    Dependency::new().call(&node.policy.operation("a:{b} ü*\r\n"), &[FAIL]).await.unwrap_err();
    eventually("the circuit is stored", async || redis.keys().len() == 3).await;
    let name = "p:operation:a%3A%7Bb%7D%20%C3%BC%2A%0D%0A";
    let circuits = ["expiries", "records"].map(|key| format!("shop:v1:{{circuits}}:{key}"));
    assert_eq!(redis.keys(), [&*format!("shop:v1:window:{name}"), &circuits[0], &circuits[1]]);
    assert_eq!(redis.ask::<Vec<String>>(&format!("HKEYS {}", circuits[1])), [name]);
    assert!(redis.keys().iter().all(|key| redis.ask::<i64>(&format!("PTTL {key}")) > 0));
}

#[tokio::test]
async fn a_reload_keeps_the_connection_unless_it_names_other_keys() {
    let redis = Redis::start().await;
    let tables = limiter("max_requests = 1, window = '1h'");
    let [node] = Node::several(&tables, &redis).await;
    let reload = |more| node.reload(&tables, &format!("{}{more}", redis.table()));
    assert_eq!(node.call(OK).await, "OK");
    reload("on_error = 'allow'");
    assert_eq!((node.call(OK).await, redis.count("subscribe")), (LIMITED, 1));
    reload("prefix = 'other'");
    node.is_connected(true).await;
    assert_eq!(node.call(OK).await, "OK");
    let channels = || redis.ask::<Vec<String>>("PUBSUB CHANNELS");
    eventually("the old connection ends", async || channels() == ["other:v1:circuits:0"]).await;
}

#[tokio::test]
async fn what_was_spent_under_a_long_window_comes_back_by_the_short_one_that_follows() {
    for keys in ["max_requests = 129", "max_requests = 129, burst = 129"] {
        let redis = Redis::start().await;
        let [node] = Node::several(&limiter(&format!("{keys}, window = '300d'")), &redis).await;
        node.comes_to(LIMITED).await;
        node.reload(&limiter(&format!("{keys}, window = '200ms'")), &redis.table());
        node.comes_to("OK").await;
    }
}
