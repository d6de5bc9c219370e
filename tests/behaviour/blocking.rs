//! The blocking forms, on plain threads and the real clock.

use std::rc::Rc;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use parking_lot::Mutex;
use tower_policy::{Resend, Verdict};

use crate::prelude::*;

/// Blocks whoever waits on it until the sender is dropped.
fn gate() -> (mpsc::Sender<()>, impl Fn() + Send + Sync + Clone) {
    let (open, wait) = mpsc::channel::<()>();
    let wait = Arc::new(Mutex::new(wait));
    (open, move || _ = wait.lock().recv())
}

#[test]
fn a_closure_that_borrows_is_retried_without_a_runtime_and_never_hedged() {
    let (policy, mut numbers) =
        (policy(&format!("{}hedging.delay = 0", retries(2, "5ms"))), Vec::new());
    let result = policy.execute_blocking(|attempt| {
        numbers.push(attempt.number());
        Err::<(), _>(Trouble::Down)
    });
    assert_eq!((code(result), numbers), ("RETRY_EXHAUSTED", vec![0, 1, 2]));
    assert_eq!(
        policy.execute_blocking_or(|_| Err(Trouble::Down), |error| Ok(error.code())).unwrap(),
        "RETRY_EXHAUSTED"
    );
}

#[test]
fn values_and_errors_that_are_not_send_pass_through_retries_and_fallbacks() {
    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Local(Rc<str>);

    let registry = registry(&retries(2, "0s"));
    registry
        .define("p", |policy| policy.fault_if(|text: &Rc<str>| text.is_empty()).fallback_value(7))
        .unwrap();
    let (policy, empty, text) =
        (registry.policy("p"), Rc::<str>::from(""), Rc::<str>::from("text"));
    let fail = || Local(text.clone());

    let mut script = [Ok(empty.clone()), Err(fail()), Ok(text.clone())].into_iter();
    assert_eq!(policy.execute_blocking(move |_| script.next().unwrap()).unwrap(), text);
    assert_eq!(policy.execute_blocking(|_| Err::<i32, _>(fail())).unwrap(), 7);
    let replaced = policy.execute_blocking_or(
        |_| Err(fail()),
        |error| match error {
            PolicyError::RetryExhausted { last: Fault::Error(Local(text)), .. } => Ok(text),
            other => Err(other),
        },
    );
    assert_eq!(replaced.unwrap(), text);
    assert_eq!((Rc::strong_count(&empty), Rc::strong_count(&text)), (1, 1));
}

#[test]
fn past_the_deadline_a_success_stands_and_a_fault_is_a_timeout() {
    let policy = policy(&format!("timeout = '20ms'\n{}", retries(3, "0s")));
    for (answer, expected) in [(Ok(()), "OK"), (Err(Trouble::Down), "TIMEOUT")] {
        let result = policy.execute_blocking(|attempt| {
            assert_eq!(attempt.number(), 0);
            thread::sleep(attempt.remaining().unwrap() + Duration::from_millis(1));
            answer
        });
        assert_eq!(code(result), expected);
    }
}

#[test]
fn the_owned_form_answers_while_the_attempt_blocks_and_keeps_its_slot() {
    let (policy, (open, wait)) = (policy("timeout = '20ms'\nbulkhead.max_concurrency = 1"), gate());
    let blocked = move |_| {
        wait();
        Ok::<_, Trouble>(())
    };
    assert_eq!(code(policy.execute_blocking_owned(blocked)), "TIMEOUT");
    let next = || code(policy.execute_blocking(|_| Ok::<_, Trouble>(())));
    assert_eq!(next(), "BULKHEAD_REJECTED");
    drop(open);
    while next() != "OK" {
        thread::yield_now();
    }
}

#[test]
fn the_owned_form_hedges_and_retries_an_attempt_that_hangs() {
    for tables in
        ["hedging.delay = '5ms'", &format!("attempt_timeout = '50ms'\n{}", retries(100, "0s"))]
    {
        let (_open, wait) = gate();
        let result = policy(tables).execute_blocking_owned(move |attempt| {
            if attempt.number() == 0 {
                wait();
            }
            Ok::<_, Trouble>(attempt.number())
        });
        assert!(result.unwrap() > 0);
    }
}

#[test]
fn a_panic_reaches_the_caller_and_frees_the_slot() {
    let policy = policy("timeout = '1m'\nbulkhead.max_concurrency = 1");
    let call = |_| -> Result<(), Trouble> { panic!("as the test asked") };
    thread::scope(|scope| {
        assert!(scope.spawn(|| policy.execute_blocking(call)).join().is_err());
        assert!(scope.spawn(|| policy.execute_blocking_owned(call)).join().is_err());
    });
    assert_eq!(code(policy.execute_blocking(|_| Ok::<_, Trouble>(()))), "OK");
}

#[tokio::test]
async fn blocking_and_async_callers_share_a_circuit_and_a_queue() {
    let policy =
        policy(&format!("{BREAKER}bulkhead = {{ max_concurrency = 1, max_queued_actions = 1 }}"));
    let (holding, (open, wait), dependency) =
        (Arc::new(Barrier::new(2)), gate(), Dependency::new());
    let (blocking, held) = (policy.clone(), holding.clone());
    let holder = thread::spawn(move || {
        blocking.execute_blocking(|_| {
            held.wait();
            wait();
            Err::<(), _>(Trouble::Down)
        })
    });
    holding.wait();
    let queued = begin(dependency.call(&policy, &[FAIL])).await;
    assert_eq!(dependency.codes(&policy, [OK]).await, ["BULKHEAD_REJECTED"]);
    drop(open);
    assert_eq!((code(holder.join().unwrap()), code(queued.await.unwrap())), ("INNER", "INNER"));
    assert_eq!(code(policy.execute_blocking(|_| Ok::<_, Trouble>(()))), "CIRCUIT_BROKEN");
}

#[tokio::test(start_paused = true)]
async fn a_paused_clock_does_not_hang_a_blocking_wait() {
    let result = policy(&retries(1, "5ms")).execute_blocking(|_| Err::<(), _>(Trouble::Down));
    assert_eq!(code(result), "RETRY_EXHAUSTED");
}

#[test]
fn a_transaction_of_the_users_own_runs_once_inside_another() {
    let (registry, runs) = (registry(&retries(1, "0s")), Log::default());
    let deadlock = |_: &Trouble| Some(Verdict::fault().neutral().resend(Resend::AsTransaction));
    registry.define("p", move |policy| policy.classify(deadlock)).unwrap();
    let policy = registry.policy("p").as_transaction();
    let result = policy.execute_blocking(|_| {
        runs.push("owner");
        policy.execute_blocking(|_| {
            runs.push("part");
            Err::<(), _>(Trouble::Down)
        })
    });
    assert_eq!(code(result), "RETRY_EXHAUSTED");
    assert_eq!(runs.lines(), ["owner", "part", "owner", "part"]);
}
