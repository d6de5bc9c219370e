//! What the callers of a route see.

use axum::{Extension, Router};

use super::prelude::*;
use crate::support::gateway::Gateway;
use crate::support::servers::{Upstream, client, text};

const API: &str = "max_requests = 2\nalso.daily = { max_requests = 3, window = '1d' }\nplans.pro.max_requests = 10\n";

async fn ask(app: &Router, plan: &str, names: &[&str]) -> String {
    let request = Request::get("/").extension(Plan::named(plan)).body(Body::empty()).unwrap();
    let response = app.clone().oneshot(request).await.unwrap();
    let header =
        |name: &&str| response.headers().get(*name).map_or("none", |it| it.to_str().unwrap());
    format!(
        "{} {}",
        response.status().as_u16(),
        names.iter().map(header).collect::<Vec<_>>().join(" | ")
    )
}

fn app(keys: &str) -> Router {
    Router::new().fallback(async || {}).layer(limiter(keys).layer("p"))
}

#[tokio::test(start_paused = true)]
async fn ietf_headers_list_every_window_on_answers_and_refusals() {
    let (app, names) = (app(&format!("{API}headers = 'ietf'")), ["ratelimit", "retry-after"]);
    assert_eq!(
        ask(&app, "pro", &["ratelimit-policy"]).await,
        r#"200 "default";q=10;w=60, "daily";q=3;w=86400"#
    );
    sleep(secs(10.5)).await;
    assert_eq!(
        ask(&app, "", &names).await,
        r#"200 "default";r=0;t=50, "daily";r=1;t=86390 | none"#
    );
    assert_eq!(ask(&app, "", &names).await, r#"429 "default";r=0;t=50, "daily";r=1;t=86390 | 50"#);
}

#[tokio::test(start_paused = true)]
async fn the_older_headers_tell_of_the_window_with_the_least_left() {
    let names = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
    let (windows, bucket) = (
        app(&format!("{API}headers = 'x_ratelimit'")),
        app("max_requests = 6\nburst = 3\nheaders = 'X-RateLimit'"),
    );
    assert_eq!(ask(&windows, "", &names).await, "200 2 | 1 | 60");
    assert_eq!(ask(&windows, "pro", &names).await, "200 3 | 1 | 86400");
    assert_eq!(ask(&bucket, "", &names).await, "200 6 | 2 | 10");
    assert_eq!(ask(&app(API), "", &names).await, "200 none | none | none");
}

#[tokio::test(start_paused = true)]
async fn a_timeout_has_the_headers_too() {
    let layer =
        crate::support::registry("timeout = '1s'\nrate_limiter.headers = 'x_ratelimit'").layer("p");
    let app = Router::new().fallback(std::future::pending::<()>).layer(layer);
    assert_eq!(ask(&app, "", &["x-ratelimit-remaining"]).await, "504 99");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_counts_what_it_would_refuse_and_neither_waits_nor_refuses() {
    let by_ip = "per = 'client_ip'\n[resilience.policies.p.http]\ntrusted_proxies = []";
    for (keys, would_refuse) in [("", 8.0), ("max_wait = '1m'", 6.0), (by_ip, 10.0)] {
        let (metrics, clock) = (Metrics::record(), Clock::start());
        let app = app(&format!("max_requests = 2\ndry_run = true\n{keys}"));
        for _ in 0..10 {
            assert_eq!(ask(&app, "", &[]).await, "200 ");
        }
        let counted = ["dry_run", "rejections"]
            .map(|name| metrics.sum(&format!("rate_limit_{name}_total"), ""));
        assert_eq!((counted, clock.now()), ([would_refuse, 0.0], 0.0), "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_settles_as_its_stream_ends() {
    let handler = async |Extension(cost): Extension<Cost>| {
        Body::from_stream(futures_util::stream::once(async move {
            cost.settle(30);
            Ok::<_, String>("reply")
        }))
    };
    let app =
        Router::new().fallback(handler).layer(limiter("also.tokens.max_cost = 100").layer("p"));
    let send = || {
        app.clone()
            .oneshot(Request::get("/").extension(Cost::estimate(60)).body(Body::empty()).unwrap())
    };
    let streaming = send().await.unwrap();
    assert_eq!(send().await.unwrap().status(), 429);
    text(streaming.into_body()).await;
    assert_eq!(send().await.unwrap().status(), 200);
}

#[tokio::test]
async fn the_gateways_routes_take_a_plan_a_cost_and_a_priority() {
    let upstream = Upstream::start(|_| ()).await;
    let route = |path, keys| {
        format!(
            "[[routes]]\npath = '/{path}'\nupstream = '{}'\npolicy = 'p'\nupstream_policy = 'q'\n{keys}\n",
            upstream.url
        )
    };
    let limits =
        file("also.units = { max_cost = 10, window = '1h' }\nplans.pro.also.units.max_cost = 20");
    let routes =
        route("free", "cost = 6") + &route("pro", "cost = 7\nplan = 'pro'\npriority = 'low'");
    let gateway = Gateway::start(Some(&format!(
        "{routes}{limits}\n[resilience.policies.q]\nhttp.propagate = true"
    )))
    .await;
    for (path, status) in [("free", 200), ("free", 429), ("pro", 200), ("pro", 200), ("pro", 429)] {
        assert_eq!(
            client().get(format!("{}/{path}", gateway.url)).send().await.unwrap().status(),
            status
        );
    }
    assert_eq!(upstream.seen()[1].0.headers["x-request-priority"], "low");
}
