//! `tower-policy`, as a process.

use std::process::Command;

use serde_json::{Value, json};

/// The status, and all that it printed.
fn run(arguments: &str, file: &str) -> (i32, String) {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("p.toml"), format!("[resilience.policies.p]\n{file}"))
        .unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_tower-policy"))
        .args(arguments.split(' '))
        .current_dir(&folder)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

const TIGHT: &str = "retry.use_jitter = false\ntimeout = '1s'";

#[test]
fn prints_each_policy_in_order_with_its_bounds_and_warnings() {
    let expected = "\
p
  timeout          timeout = 1s, timeout_type = optimistic
  retry            backoff_type = exponential, base_delay = 200ms, max_delay = 30s, max_retries = 3, when_exhausted = error
  worst case: 1s
  most calls to the dependency: 3
  warning: only 2 of 3 retries fit the timeout of 1s, even if every attempt fails at once

policies: 1, warnings: 1
";
    assert_eq!(run("check p.toml", TIGHT), (0, expected.into()));
    assert_eq!(run("check p.toml --deny-warnings", TIGHT).0, 1);
}

#[test]
fn a_mistake_or_a_missing_file_ends_in_status_1_with_the_message() {
    for (file, message) in [("p.toml", "needs a unit"), ("q.toml", "cannot be read")] {
        let (status, said) = run(&format!("check {file}"), "timeout = 5");
        assert!(status == 1 && said.contains(file) && said.contains(message), "{said}");
    }
}

#[test]
fn json_has_the_report_or_the_error() {
    let json = |file| {
        let (status, text) = run("check --json p.toml", file);
        (status, serde_json::from_str::<Value>(&text).unwrap())
    };
    let (status, report) = json(TIGHT);
    let policy = &report["policies"][0];
    assert_eq!(
        json!([status, policy["worst_case"], policy["most_calls"], policy["warnings"][0]["kind"]]),
        json!([0, "1s", 3, "retries_do_not_fit"])
    );
    let (status, refusal) = json("retry.max_retry = 1");
    assert_eq!(
        json!([status, refusal["error"]["key"]]),
        json!([1, "resilience.policies.p.retry.max_retry"])
    );
}

#[test]
fn the_schema_that_is_shipped_is_the_one_that_the_types_give() {
    let is_current = run("schema", "").1 == include_str!("../../assets/schema.json");
    assert!(is_current, "run `cargo run --features cli -- schema > assets/schema.json`");
}
