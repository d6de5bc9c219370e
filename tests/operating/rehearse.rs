//! `tower-policy rehearse`, as a process.

use std::path::Path;

use axum::body::Body;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_policy::Admin;

use crate::page::browser::Browser;
use crate::prelude::*;

/// The status, and all that it printed.
fn rehearse(folder: &Path, arguments: &str) -> (i32, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tower-policy"));
    command.args(["rehearse", "p.toml"]).args(arguments.split_whitespace()).current_dir(folder);
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn folder_with(policies: &str) -> tempfile::TempDir {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("p.toml"), policies).unwrap();
    folder
}

#[tokio::test(start_paused = true)]
async fn a_saved_status_gives_each_policy_its_traffic() {
    let file = "[resilience.policies]\nedge.timeout = '5s'\nidle.timeout = '5s'";
    let (folder, registry) = (folder_with(file), Registry::from_toml(file).unwrap());
    let admin = Admin::new(&registry).router();
    let handler = axum::routing::get(async || tokio::time::sleep(secs(0.02)).await);
    let app = axum::Router::new().route("/", handler.route_layer(registry.layer("edge")));
    let get = |path| http::Request::get(path).body(Body::empty()).unwrap();
    for _ in 0..1_000 {
        app.clone().oneshot(get("/")).await.unwrap();
    }
    let status = admin.oneshot(get("/status")).await.unwrap().collect().await.unwrap().to_bytes();
    // PowerShell saves it as UTF-16.
    let text = format!("\u{feff}{}", String::from_utf8_lossy(&status));
    let bytes: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(folder.path().join("status.json"), bytes).unwrap();

    let (status, said) = rehearse(folder.path(), "--from status.json --json --deny-harm");
    let report: Value = serde_json::from_str(&said).unwrap();
    let traffic = &report["policies"][0]["traffic"];
    assert_eq!((status, traffic["rate"].as_f64().unwrap().round()), (0, 50.0), "{said}");
    let latency = tower_policy::rehearse::parse_duration(traffic["latency"].as_str().unwrap());
    assert!(
        (secs(0.018)..=secs(0.022)).contains(&latency.unwrap()) && traffic["is_on_route"] == true,
        "{said}"
    );
    assert_eq!(report["skipped"], json!([r#"the status shows no calls of "idle""#]));

    let (status, said) = rehearse(folder.path(), "--from status.json --policy idle");
    assert!(status == 1 && said.contains("nothing to rehearse"), "{said}");
}

#[tokio::test]
async fn harm_is_printed_fails_the_command_on_demand_and_is_drawn_with_names_as_text() {
    const NAME: &str = "<img src=x onerror=alert(1)> & </h1>";
    let folder = folder_with(&format!("[resilience.policies.'{NAME}']\nchaos.fault_rate = 0.5"));
    let (status, said) = rehearse(folder.path(), "--deny-harm --html report.html");
    assert!(status == 1 && said.contains("With `chaos.enabled = false`, none do."), "{said}");

    let page = format!("file://{}", folder.path().join("report.html").display());
    let mut browser = Browser::start(&page).await;
    browser.shows("The cause is chaos").await;
    assert_eq!(browser.texts("h1").await, [NAME]);
    let counts = "['img, script, link', 'section', 'figure polyline'].map((it) => document.querySelectorAll(it).length)";
    assert_eq!(browser.eval(counts).await, json!([0, 10, 10 * 2 * 4]));
    browser.resize(360, 700).await;
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth").await, true);
}

#[test]
fn what_is_absurd_or_malformed_is_refused_with_the_limit_or_the_cause() {
    let folder = folder_with(&text(""));
    let policy = |calls: u32, ms: f64| {
        let minute = json!({ "p50_ms": ms, "p99_ms": ms });
        json!({ "policies": [{ "name": "p", "operations": [], "traffic": [{ "calls": calls }], "last_minute": minute }] })
    };
    for (name, status) in [
        ("page", "<!doctype html>".into()),
        ("other", "{}".into()),
        ("flood", policy(u32::MAX, 1.0).to_string()),
        ("slow", policy(1, 1e12).to_string()),
    ] {
        std::fs::write(folder.path().join(name), status).unwrap();
    }
    for (arguments, cause) in [
        ("--rate -1", "from 0.01 to 5,000"),
        ("--rate 1e9 --json", "from 0.01 to 5,000"),
        ("--latency 80", "needs a unit"),
        ("--latency 1d", "to 2m"),
        ("--policy q", "no policy"),
        ("--from missing", "missing: cannot be read"),
        ("--from page", "page: this is not the JSON"),
        ("--from other", "missing field `policies`"),
        ("--from flood", "from 0.01 to 5,000"),
        ("--from slow", "to 2m"),
    ] {
        let (status, said) = rehearse(folder.path(), arguments);
        assert!(status != 0 && said.contains(cause), "{arguments}: {said}");
    }
}
