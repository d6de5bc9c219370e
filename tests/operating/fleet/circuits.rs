use super::prelude::*;

/// Calls on every node, again and again, until one call reaches the dependency and stays there.
async fn find_probe(
    nodes: &[Node],
    dependency: &Dependency,
) -> tokio::task::JoinHandle<impl std::fmt::Debug + use<>> {
    let (before, mut calls) = (dependency.calls().len(), Vec::new());
    eventually("a probe is admitted", async || {
        calls.extend(
            nodes
                .iter()
                .cycle()
                .take(12)
                .map(|node| tokio::spawn(dependency.call(&node.policy, &[Act::Hang]))),
        );
        dependency.calls().len() > before
    })
    .await;
    eventually("all others are refused", async || {
        calls.retain(|call| !call.is_finished());
        calls.len() == 1
    })
    .await;
    calls.remove(0)
}

#[tokio::test]
async fn an_opening_reaches_every_node_and_one_that_starts_later_but_no_other_operation() {
    let (redis, tables) = (Redis::start().await, breaker("break_duration = '1h'"));
    let [a, b] = Node::several(&tables, &redis).await;
    assert_eq!((b.call(OK).await, a.call(FAIL).await), ("OK", "INNER"));
    b.comes_to(BROKEN).await;
    let [late] = Node::several(&tables, &redis).await;
    let left =
        Dependency::new().call(&late.policy, &[OK]).await.unwrap_err().retry_after().unwrap();
    assert!((secs(3_500.0)..=secs(3_600.0)).contains(&left));
    Dependency::new().call(&late.policy.operation("other"), &[OK]).await.unwrap();
}

#[tokio::test]
async fn a_closed_circuit_makes_no_round_trip() {
    let redis = Redis::start().await;
    let [node] = Node::several(&breaker("quorum = 1").replace("= 1,", "= 2,"), &redis).await;
    redis.0.signal("STOP");
    for act in [OK, FAIL, OK, FAIL, OK] {
        let call = Dependency::new().call(&node.policy, &[act]);
        assert_ne!(code(futures_util::FutureExt::now_or_never(call).unwrap()), BROKEN);
    }
}

#[tokio::test]
async fn the_fleet_sends_one_probe_and_its_result_holds_for_all() {
    let (redis, dependency) = (Redis::start().await, Dependency::new());
    let nodes: [_; 3] = Node::several(&breaker("break_duration = '2s'"), &redis).await;
    nodes[0].call(FAIL).await;
    join_all(nodes.iter().map(|node| node.comes_to(BROKEN))).await;

    let probe = find_probe(&nodes, &dependency).await;
    assert!(matches!(dependency.calls()[..], [at] if at >= 1.99), "{:?}", dependency.calls());
    // A caller who leaves frees the lease for a node that has been told to wait.
    let waiting = nodes.iter().find(|node| node.state() == CircuitState::Open).unwrap();
    abandon(probe).await;
    eventually("it probes", async || waiting.call(FAIL).await == "INNER").await;
    // Opened, claimed, released, claimed, opened again.
    eventually("the lease was given back", async || redis.count("publish") == 5).await;

    let failed_at = Instant::now();
    nodes[2].comes_to("OK").await;
    assert!(failed_at.elapsed() >= secs(1.9));
    eventually("all are closed", async || {
        nodes.iter().all(|node| node.state() == CircuitState::Closed)
    })
    .await;
}

#[tokio::test]
async fn the_lease_of_a_probe_whose_owner_dies_ends_and_another_node_probes() {
    let (redis, dependency) = (Redis::start().await, Dependency::new());
    let [owner, other] = Node::several(&breaker("break_duration = '1s'"), &redis).await;
    owner.call(FAIL).await;
    other.comes_to(BROKEN).await;
    // A probe that never ends says no more to the store than a process that is gone.
    let _probe = find_probe(&[owner], &dependency).await;
    let _next = find_probe(&[other], &dependency).await;
    assert!(dependency.calls()[1] >= 1.99, "{:?}", dependency.calls());
}

#[tokio::test]
async fn below_the_quorum_a_node_protects_only_itself() {
    let redis = Redis::start().await;
    let [a, b, c] = Node::several(&breaker("break_duration = '1h', quorum = 2"), &redis).await;
    a.call(FAIL).await;
    eventually("the vote is stored", async || redis.count("publish") == 1).await;
    sleep(secs(0.1)).await;
    assert_eq!([a.call(OK).await, b.call(OK).await, c.call(OK).await], [BROKEN, "OK", "OK"]);
    b.call(FAIL).await;
    c.comes_to(BROKEN).await;
}

#[tokio::test]
async fn an_operators_order_on_one_node_holds_for_all() {
    let (redis, tables) = (Redis::start().await, breaker("break_duration = '1h', quorum = 3"));
    let [a, b] = Node::several(&tables, &redis).await;
    for circuit in [Some("op"), None] {
        a.registry.isolate_circuit("p", circuit).unwrap();
        b.comes_to(BROKEN).await;
        let [late] = Node::several(&tables, &redis).await;
        assert_eq!((late.call(OK).await, late.state()), (BROKEN, CircuitState::Isolated));
        late.registry.close_circuit("p", circuit).unwrap();
        join_all([&a, &b].map(|node| node.comes_to("OK"))).await;
    }
    b.call(FAIL).await;
    let close_all = async || {
        a.registry.reset_circuit("p", None).unwrap();
        b.call(OK).await == "OK"
    };
    eventually("a node that opened alone is closed too", close_all).await;
}

#[tokio::test]
async fn an_isolation_holds_under_a_new_per_also_for_a_node_that_starts_with_it() {
    let (redis, whole) = (Redis::start().await, breaker("per = 'policy'"));
    let [a, b] = Node::several(&breaker("per = 'operation'"), &redis).await;
    a.registry.isolate_circuit("p", Some("op")).unwrap();
    for node in [&a, &b] {
        node.reload(&whole, &redis.table());
    }
    assert_eq!(a.call(OK).await, BROKEN);
    b.comes_to(BROKEN).await;
    let [late] = Node::several(&whole, &redis).await;
    assert_eq!(late.call(OK).await, BROKEN);
    assert_eq!(Dependency::new().codes(&late.policy.operation("other"), [OK]).await, ["OK"]);
    late.registry.close_circuit("p", Some("op")).unwrap();
    join_all([&a, &b, &late].map(|node| node.comes_to("OK"))).await;
}
