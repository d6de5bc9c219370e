//! A primary that is killed, frozen or demoted while calls go on.

use futures_util::FutureExt;
use tokio::task::JoinSet;

use super::prelude::*;
use crate::support::replicated::{Cluster, Sentinels};

const TABLES: &str = "rate_limiter = { shared = true, max_requests = 1000000, per = 'operation' }
    circuit_breaker = { shared = true, failure_threshold = 1, break_duration = '1h' }";

/// Under `deny`, a call succeeds only if the store has answered.
fn store(url: &str) -> String {
    format!("[resilience.store]\nurl = '{url}'\ntimeout = '500ms'\non_error = 'deny'")
}

fn call(node: &Node, operation: &str) -> impl Future<Output = &'static str> + Send + use<> {
    Dependency::new().call(&node.policy.operation(operation), &[OK]).map(code)
}

/// Calls 20 operations, again and again, until the result is dropped.
fn load(node: &Node) -> JoinSet<()> {
    let calls = |operation: u32| {
        let policy = node.policy.operation(&operation.to_string());
        async move {
            loop {
                _ = Dependency::new().call(&policy, &[OK]).await;
                sleep(secs(0.01)).await;
            }
        }
    };
    (0..20).map(calls).collect()
}

async fn is_shared(node: &Node) -> bool {
    join_all((0..20).map(|operation| call(node, &operation.to_string()))).await == ["OK"; 20]
}

/// Two nodes must keep an isolation, and share quotas and circuits again, after `primary` has failed.
async fn survives(url: &str, primary: &Redis, replica: &Redis, signal: &str) {
    let (a, b) = (Node::start(TABLES, &store(url)).await, Node::start(TABLES, &store(url)).await);
    let _load = [load(&a), load(&b)];
    a.registry.isolate_circuit("p", Some("https://pay.example")).unwrap();
    let is_isolated = async |node| call(node, "https://pay.example:443").await == BROKEN;
    eventually("the order arrives", async || is_isolated(&b).await).await;

    primary.0.signal(signal);
    eventually("it is promoted", async || replica.is_primary()).await;
    eventually("quotas are shared", async || is_shared(&a).await && is_shared(&b).await).await;
    eventually("it opens", async || a.call(FAIL).await == BROKEN).await;
    b.comes_to(BROKEN).await;
    join_all([&a, &b].map(|node| node.is_connected(true))).await;

    let late = Node::start(TABLES, &store(&format!("{url} {}", other_seed(url, replica)))).await;
    eventually("a new node knows of the isolation", async || is_isolated(&late).await).await;
}

/// A node that starts needs an address that answers.
fn other_seed(url: &str, replica: &Redis) -> String {
    if url.contains("sentinel") { String::new() } else { replica.url() }
}

#[tokio::test]
async fn a_cluster_fails_over_though_the_url_names_only_the_primary_that_is_killed() {
    let Cluster { primaries, replica, .. } = &Cluster::start().await;
    survives(&primaries[0].url(), &primaries[0], replica, "KILL").await;
}

#[tokio::test]
async fn a_cluster_fails_over_from_a_frozen_primary() {
    let Cluster { primaries, replica, .. } = &Cluster::start().await;
    survives(&primaries[0].url(), &primaries[0], replica, "STOP").await;
}

#[tokio::test]
async fn sentinel_fails_over_from_a_killed_primary() {
    let set = Sentinels::start().await;
    survives(&set.url(), &set.primary, &set.replica, "KILL").await;
    assert!(set.replica.ask::<String>("INFO keyspace").contains("db2:"));
}

#[tokio::test]
async fn sentinel_fails_over_from_a_frozen_primary_while_the_first_sentinel_is_frozen_too() {
    let set = Sentinels::start().await;
    set.sentinels[0].signal("STOP");
    survives(&set.url(), &set.primary, &set.replica, "STOP").await;
}

#[tokio::test]
async fn while_one_shard_is_down_only_its_keys_suffer_and_calls_do_not_wait_for_it() {
    let cluster = Cluster::start().await;
    let node = Node::start(TABLES, &store(&cluster.primaries[1].url())).await;
    eventually("all are served", async || is_shared(&node).await).await;
    let lost = cluster.primaries[1].keys().concat();
    cluster.primaries[1].0.signal("STOP");
    for operation in (0..20).map(|operation| operation.to_string()) {
        let is_lost = format!("{lost}tower").contains(&format!("operation:{operation}tower"));
        eventually(&operation, async || match is_lost {
            true => call(&node, &operation).now_or_never() == Some(LIMITED),
            false => call(&node, &operation).await == "OK",
        })
        .await;
    }
    assert!(lost.contains("operation") && !is_shared(&node).await);
    cluster.primaries[1].0.signal("CONT");
    eventually("all are served again", async || is_shared(&node).await).await;
}

#[tokio::test]
async fn a_slot_that_is_moving_or_has_moved_is_followed() {
    let Cluster { primaries, .. } = &Cluster::start().await;
    let node = Node::start(TABLES, &store(&primaries[0].url()).replace("500ms", "5s")).await;
    let key = |operation: &u32| format!("tower-policy:v1:window:p:operation:{operation}");
    let slot =
        |operation: &u32| primaries[0].ask::<u16>(&format!("CLUSTER KEYSLOT {}", key(operation)));
    let owns = |operation: &u32| {
        redis::cmd("GET").arg(key(operation)).exec(&mut primaries[1].connect().unwrap()).is_ok()
    };
    let operation = (0..).find(owns).unwrap();
    let (slot, [from, to]) =
        (slot(&operation), [1, 2].map(|it| primaries[it].ask::<String>("CLUSTER MYID")));
    primaries[2].ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    primaries[1].ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    assert_eq!(call(&node, &operation.to_string()).await, "OK");
    assert!(primaries[2].keys().contains(&key(&operation)));
    for owner in [2, 1] {
        primaries[owner].ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to}"));
    }
    assert_eq!(call(&node, &operation.to_string()).await, "OK");
}

#[tokio::test]
async fn a_name_that_leads_to_the_new_primary_is_connected_to_anew_after_a_demotion() {
    let (old, new) = (Redis::start().await, Redis::start().await);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://:{PASSWORD}@{}", listener.local_addr().unwrap());
    let (lead_to, port) = tokio::sync::watch::channel(old.0.port);
    let pass_on = async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let port = *port.borrow();
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    };
    tokio::spawn(pass_on);
    let node = Node::start(TABLES, &store(&url)).await;
    node.comes_to("OK").await;
    lead_to.send(new.0.port).unwrap();
    old.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.0.port));
    node.comes_to("OK").await;
    eventually("it listens there", async || new.count("subscribe") > 0).await;
}

#[test]
fn a_sentinels_url_is_shown_without_passwords_and_a_wrong_one_is_refused_with_its_form() {
    let parse = |text: &str| text.parse::<tower_policy::store::StoreUrl>();
    let url =
        parse("redis+sentinel://u:one@a/main?sentinel_password=two redis+sentinel://b:1/main");
    assert_eq!(
        url.unwrap().to_string(),
        "redis+sentinel://a:26379/main/0 redis+sentinel://b:1/main/0"
    );
    for wrong in [
        "a",
        "a/main/x",
        "a/main?password=x",
        "a/main redis://b",
        "a/main redis+sentinel://b/other",
    ] {
        let error = parse(&format!("redis+sentinel://{wrong}")).unwrap_err();
        assert!(error.to_string().contains("/NAME"), "{wrong}");
    }
}
