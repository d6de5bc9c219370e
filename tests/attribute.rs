//! `#[policy]`. It uses the installed registry, so it has a program of its own.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

mod support;

use std::io;
use std::sync::LazyLock;

use support::dependency::Trouble;
use support::observe::{Log, Metrics};
use support::{code, retries};
use tower_policy::{PolicyError, Registry, policy};

/// The registry, and the warnings at its installation.
static INSTALLED: LazyLock<(Registry, Vec<String>)> = LazyLock::new(|| {
    let (registry, log) = (support::registry(&retries(2, "0s")), Log::of_tracing());
    registry.install().unwrap();
    (registry, log.with("not defined"))
});

/// Fails until it is called the third time.
fn flaky(calls: &Log) -> Result<(), Trouble> {
    calls.push("call");
    if calls.lines().len() < 3 { Err(Trouble::Down) } else { Ok(()) }
}

#[policy("p")]
async fn greet(
    calls: &Log,
    mut name: String,
    (left, right): (char, char),
) -> Result<String, Trouble> {
    name.insert(0, left);
    tokio::task::yield_now().await;
    flaky(calls)?;
    Ok(format!("{name}{right}"))
}

#[policy("p")]
fn append<T: Clone>(list: &mut Vec<T>, item: T) -> io::Result<()> {
    list.push(item);
    Err(io::ErrorKind::TimedOut.into())
}

#[derive(Default)]
struct Account {
    calls: Log,
    tries: u32,
}

impl Account {
    #[policy("p")]
    async fn balance(
        &self,
        unit: impl ToString + Clone + Send,
    ) -> Result<Box<dyn ToString + Send>, Trouble> {
        if flaky(&self.calls).is_ok() {
            return Ok(Box::new(unit.to_string()));
        }
        Err(Trouble::Down)
    }

    #[policy("p", idempotent)]
    fn close(&mut self) -> Result<(), PolicyError<Trouble>> {
        self.tries += 1;
        Err(Trouble::Down)?
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
struct BankError(&'static str);

impl From<PolicyError<Self>> for BankError {
    fn from(error: PolicyError<Self>) -> Self {
        Self(error.code())
    }
}

trait Bank {
    async fn open(&self) -> Result<(), BankError>;
}

impl Bank for Account {
    #[policy("p", keep_error)]
    async fn open(&self) -> Result<(), BankError> {
        Err(BankError("closed"))
    }
}

mod never_called {
    #![allow(dead_code)]

    #[tower_policy::policy("missing")]
    async fn refund() -> Result<(), ()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_attempt_of_a_function_gets_its_own_arguments() {
    let (_, metrics) = (&*INSTALLED, Metrics::record());
    let greeting = tokio::spawn(async { greet(&Log::default(), "you".into(), ('<', '>')).await });
    assert_eq!(greeting.await.unwrap().unwrap(), "<you>");
    assert_eq!(metrics.sum("retry_attempts_total", r#"operation="attribute::greet""#), 2.0);
}

#[test]
fn a_blocking_function_needs_no_runtime() {
    let (_, mut list) = (&*INSTALLED, Vec::new());
    let result: Result<(), PolicyError<io::Error>> = append(&mut list, 7);
    assert_eq!((code(result), list), ("RETRY_EXHAUSTED", vec![7; 3]));
}

#[tokio::test]
async fn methods_are_operations_by_their_path() {
    let (_, mut account) = (&*INSTALLED, Account::default());
    assert_eq!(account.balance("EUR").await.unwrap().to_string(), "EUR");
    let error: PolicyError<Trouble> = account.close().unwrap_err();
    assert_eq!(
        (error.origin().unwrap().operation(), account.tries),
        (Some("attribute::Account::close"), 3)
    );
    assert_eq!(account.open().await, Err(BankError("RETRY_EXHAUSTED")));
}

#[test]
fn an_undefined_name_is_reported_with_its_functions_before_any_call() {
    let (registry, warnings) = &*INSTALLED;
    let undefined = registry.verify().unwrap_err();
    assert_eq!(undefined.names().collect::<Vec<_>>(), ["missing"]);
    assert_eq!(
        undefined.operations("missing").collect::<Vec<_>>(),
        ["attribute::never_called::refund"]
    );
    assert!(
        matches!(&warnings[..], [only] if only.contains("never_called::refund")),
        "{warnings:?}"
    );
}
