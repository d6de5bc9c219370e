//! Tests in one process, each with policies of its own.

use std::sync::{Barrier, LazyLock};

use tower_policy::{Policy, policy};

use super::prelude::*;

#[policy("p")]
fn declared() -> Result<(), ()> {
    Ok(())
}

#[policy("only-another-test-defines-this")]
fn _never_called() -> Result<(), ()> {
    Ok(())
}

static SHARED: LazyLock<Policy> = LazyLock::new(|| Policy::named("p"));

#[test]
fn two_threads_have_their_own_quotas_for_the_same_function_and_the_same_static() {
    let barrier = Barrier::new(2);
    let admitted = |limit: u32| {
        let registry = registry(&format!("rate_limiter.max_requests = {limit}"));
        let _scope = registry.enter();
        let _typo = Policy::named(&format!("typo-{limit}"));
        barrier.wait();
        let both = |_| [declared().is_ok(), SHARED.execute_blocking(|_| Ok::<_, ()>(())).is_ok()];
        let count = (0..9).flat_map(both).filter(|is_ok| *is_ok).count();
        (count, registry.verify().unwrap_err().names().map(String::from).collect::<Vec<_>>())
    };
    std::thread::scope(|threads| {
        let other = threads.spawn(|| admitted(3));
        assert_eq!(admitted(5), (5, vec!["typo-5".into()]));
        assert_eq!(other.join().unwrap(), (3, vec!["typo-3".into()]));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_layer_takes_its_scope_to_a_servers_threads() {
    let _scope = registry("rate_limiter.max_requests = 1").enter();
    let url =
        servers::serve(Router::new().route("/", get("")).layer(PolicyLayer::named("p"))).await;
    for status in [200, 429] {
        assert_eq!(client().get(&url).send().await.unwrap().status(), status);
    }
}

#[test]
fn an_inner_scope_gives_way_to_the_outer_again() {
    let outer = registry("");
    outer.isolate_circuit("p", None).unwrap();
    let _outer = outer.enter();
    let inner = registry("").enter();
    assert_eq!(code(declared()), "OK");
    drop(inner);
    assert_eq!(code(declared()), "CIRCUIT_BROKEN");
}

#[test]
fn scopes_may_end_in_any_order() {
    let isolated = registry("");
    isolated.isolate_circuit("p", None).unwrap();
    let (first, second) = (isolated.enter(), registry("rate_limiter.max_requests = 1").enter());
    drop(first);
    assert_eq!([code(declared()), code(declared())], ["OK", "RATE_LIMIT_REJECTED"]);
    drop(second);
    assert_eq!(code(declared()), "OK");
}

#[test]
fn verify_fails_while_the_attribute_would_find_no_registry() {
    let registry = registry("");
    drop(registry.enter());
    assert!(registry.verify().unwrap_err().to_string().starts_with("no registry is installed"));
    let _scope = registry.enter();
    assert_eq!(registry.verify(), Ok(()));
}
