//! State that released versions have left in Redis. A change that needs an edit here loses somebody's.

use super::prelude::*;

#[tokio::test]
async fn format_v1_opens_whole() {
    let redis = Redis::start().await;
    redis::cmd("EVAL")
        .arg(include_str!("v1.lua"))
        .arg(0)
        .exec(&mut redis.connect().unwrap())
        .unwrap();
    let tables = "circuit_breaker = { shared = true, failure_threshold = 1, quorum = 2, break_duration = '1h' }
        [resilience.policies]
        by-window.rate_limiter = { shared = true, max_requests = 3, window = '1h', per = 'operation' }
        by-bucket.rate_limiter = { shared = true, max_requests = 1, window = '1h', burst = 3 }
        by-caller.rate_limiter = { shared = true, max_requests = 1, window = '1h', per = 'header:x-tenant' }";
    let [node, other] = Node::several(tables, &redis).await;
    let (dependency, named) =
        (Dependency::new(), |name, operation| node.registry.policy(name).operation(operation));
    for name in ["by-window", "by-bucket"] {
        assert_eq!(
            dependency.codes(&named(name, "GET /a"), [OK, OK]).await,
            ["OK", LIMITED],
            "{name}"
        );
    }
    assert_eq!(super::quotas::status(&node.registry.layer("by-caller"), "acme").await, 429);
    for (operation, expected) in [
        ("open", BROKEN),
        ("leased", BROKEN),
        ("isolated", BROKEN),
        ("due", "OK"),
        ("closed", "OK"),
    ] {
        assert_eq!(dependency.codes(&named("p", operation), [OK]).await, [expected], "{operation}");
    }
    // One vote is stored, and this is the second.
    node.call(FAIL).await;
    other.comes_to(BROKEN).await;
}

#[tokio::test]
async fn the_times_of_writing_are_read() {
    let redis = Redis::start().await;
    let sample = include_str!("written_at_v1.lua");
    redis::cmd("EVAL").arg(sample).arg(0).exec(&mut redis.connect().unwrap()).unwrap();
    let bucket = "shared = true, max_requests = 1, window = '1h', burst = 3";
    let tables = format!(
        "circuit_breaker.shared = true\n[resilience.policies]\nby-bucket.rate_limiter = {{ {bucket} }}
        by-ledger.rate_limiter = {{ {bucket}, headers = 'ietf' }}"
    );
    let [node] = Node::several(&tables, &redis).await;
    // Counted from the clock, both would be more than two hours from full, and refuse at once.
    for name in ["by-bucket", "by-ledger"] {
        let codes = Dependency::new().codes(&node.registry.policy(name), [OK, OK]).await;
        assert_eq!(codes, ["OK", LIMITED], "{name}");
    }
    assert_eq!(node.call(OK).await, BROKEN);
}
