use serde_json::{Value, json};
use tower_policy::Admin;

use crate::prelude::*;
use crate::support::servers::{client, serve};

async fn post(url: &str, authorization: &str, command: Value) -> u16 {
    let request =
        client().post(format!("{url}/admin/circuits")).header("authorization", authorization);
    request
        .header("content-type", "application/json")
        .body(command.to_string())
        .send()
        .await
        .unwrap()
        .status()
        .as_u16()
}

async fn status(url: &str) -> Value {
    let request = client().get(format!("{url}/admin/status")).bearer_auth("open sesame");
    serde_json::from_str(&request.send().await.unwrap().text().await.unwrap()).unwrap()
}

async fn mounted(admin: Admin) -> String {
    serve(axum::Router::new().nest("/admin", admin.router())).await
}

#[tokio::test]
async fn without_a_token_it_is_read_only() {
    let registry = registry(BREAKER);
    for admin in [Admin::new(&registry), Admin::new(&registry).token(" ")] {
        let url = mounted(admin).await;
        assert_eq!(post(&url, "Bearer ", json!({ "action": "isolate", "policy": "p" })).await, 403);
        let status = status(&url).await;
        assert_eq!(
            (&status["is_read_only"], &status["policies"][0]["circuits"]),
            (&json!(true), &json!([]))
        );
    }
}

#[tokio::test]
async fn only_the_token_and_a_clear_order_change_a_circuit() {
    let registry = registry(BREAKER);
    let url = mounted(Admin::new(&registry).token("open sesame")).await;
    let isolate = json!({ "action": "isolate", "policy": "p" });
    for wrong in
        ["", "Bearer", "Bearer open", "Bearer open sesame!", "open sesame", "Basic  open sesame"]
    {
        assert_eq!(post(&url, wrong, isolate.clone()).await, 401, "{wrong}");
    }
    let unclear = [
        (json!({ "action": "isolate", "policy": "p", "operation": "x" }), 422),
        (json!({ "action": "explode", "policy": "p" }), 422),
        (json!({ "action": "isolate", "policy": "q" }), 404),
        (json!({ "action": "isolate", "policy": "p".repeat(20_000) }), 413),
    ];
    for (command, refusal) in unclear {
        assert_eq!(post(&url, "Bearer open sesame", command).await, refusal);
    }
    assert_eq!(status(&url).await["policies"][0]["circuits"], json!([]));
    assert_eq!(post(&url, "bearer open sesame", isolate).await, 204);
    let mut circuits = status(&url).await["policies"][0]["circuits"].take();
    assert!(circuits[0]["since_ms"].take().is_u64());
    let isolated =
        json!([{ "name": null, "state": "isolated", "retry_after_ms": null, "since_ms": null }]);
    assert_eq!(circuits, isolated);
}

#[tokio::test]
async fn the_status_says_why_and_a_brief_one_leaves_out_the_charts() {
    let registry = registry(BREAKER);
    let url = mounted(Admin::new(&registry)).await;
    Dependency::new().codes(&registry.policy("p"), [FAIL, FAIL, OK]).await;
    let brief = client().get(format!("{url}/admin/status?brief")).send().await.unwrap();
    let brief: Value = serde_json::from_str(&brief.text().await.unwrap()).unwrap();
    let full = status(&url).await;

    assert!(full["started_at_ms"].is_u64() && full["started_at_ms"] == brief["started_at_ms"]);
    assert!(full["policies"][0]["history"][0]["failed_attempts"].is_u64());
    let policy = &brief["policies"][0];
    assert_eq!((&policy["history"], &policy["traffic"]), (&json!([]), &json!([])));
    assert!(policy["health"] == "failing" && policy["unhealthy_since_ms"].is_u64());
    assert_eq!(policy["last_faults"][0]["kind"], "error");
    assert_eq!(policy["last_minute"]["refused"]["circuit_breaker"], 1);
}

#[tokio::test]
async fn once_it_has_a_token_reading_needs_that_too() {
    let registry = registry(BREAKER);
    let url = mounted(Admin::new(&registry).token("open sesame")).await;
    Dependency::new().codes(&registry.policy("p").operation("pay.internal"), [OK]).await;
    for (path, expected) in [("/status", 401), ("/status?brief", 401), ("", 200)] {
        let request = || client().get(format!("{url}/admin{path}"));
        for request in [request(), request().bearer_auth("open")] {
            let answer = request.send().await.unwrap();
            assert_eq!(answer.status(), expected);
            assert!(!answer.text().await.unwrap().contains("pay.internal"));
        }
    }
    assert_eq!(status(&url).await["policies"][0]["operations"], json!(["pay.internal"]));
}
