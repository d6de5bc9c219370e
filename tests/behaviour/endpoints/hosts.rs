//! Which requests go to the endpoints.

use axum::body::Body;
use http::{Request, Response};

use super::prelude::*;
use crate::support::eventually;
use crate::support::gateway::{Gateway, proxy_config};

fn config(tables: &str) -> Config {
    Config::from_toml(&format!("[resilience.policies.p]\n{tables}")).unwrap()
}

/// The host that a request for `url` is sent to, or else the code of the give-up.
async fn destination(registry: &Registry, policy: &str, url: &str) -> String {
    let echo = service_fn(async |request: Request<Body>| {
        Response::builder().header("to", request.uri().host().unwrap()).body(Body::empty())
    });
    let request = Request::get(url).body(Body::empty()).unwrap();
    match registry.layer(policy).typed().layer(echo).send(request).await {
        Ok(response) => response.headers()["to"].to_str().unwrap().into(),
        Err(error) => error.code().into(),
    }
}

#[tokio::test]
async fn credentials_for_a_login_server_do_not_go_to_a_replica() {
    let (replica, login) = (Upstream::start(|_| ()).await, Upstream::start(|_| ()).await);
    let registry = registry(&format!("extends = 'standard'\nendpoints.urls = ['{}']", replica.url));
    registry.define("p", |policy| policy.fallback_response(async |_, _| "fallback")).unwrap();
    let (log, service) = (Log::of_tracing(), registry.layer("p").layer(client()));
    for url in
        [login.url.clone(), login.url.replace("127.0.0.1", "localhost")].iter().cycle().take(40)
    {
        let request = client().post(url).basic_auth("ann", Some("secret")).build().unwrap();
        let refused = service.send(request).await.unwrap_err();
        assert_eq!(refused.code(), "UNLISTED_HOST");
        assert!(refused.to_string().contains("endpoints.hosts"), "{refused}");
    }
    let middleware =
        reqwest_middleware::ClientBuilder::new(client()).with(registry.layer("p")).build();
    middleware.get(&login.url).bearer_auth("secret").send().await.unwrap_err();
    assert_eq!((replica.calls(), login.calls(), log.with("endpoints.hosts").len()), (0, 0, 1));

    service.send(get(&replica.url)).await.unwrap();
    assert_eq!(replica.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_may_name_no_host_the_policy_an_endpoint_or_a_listed_host() {
    let registry = Registry::from_toml(
        "[resilience.policies.exchange_rates.endpoints]
        urls = ['http://a:81']\nbackups = ['http://dr', 'http://[::1]:81']
        hosts = ['Rates.example', 'localhost:8080']",
    )
    .unwrap();
    let accepted = [
        "/eur",
        "https://Exchange-Rates:99/",
        "http://a/",
        "http://A:81/",
        "http://dr:80/",
        "http://[::1]/",
        "http://[::1]:81/",
        "http://ann:secret@rates.example:8443/",
        "http://localhost:8080/",
    ];
    for url in accepted {
        assert_eq!(destination(&registry, "exchange_rates", url).await, "a", "{url}");
    }
    let refused = [
        "http://login/",
        "login:443",
        "http://a:82/",
        "http://[::1]:82/",
        "http://localhost:9000/",
        "http://rates.example@login/",
        "http://login.rates.example/",
    ];
    for url in refused {
        assert_eq!(destination(&registry, "exchange_rates", url).await, "UNLISTED_HOST", "{url}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_that_was_accepted_stays_so_across_reloads() {
    let registry = registry("endpoints = { urls = ['http://a'], hosts = ['rates', 'unused'] }");
    let to = async |url| destination(&registry, "p", url).await;
    assert_eq!([to("http://a/").await, to("http://rates/").await], ["a", "a"]);
    assert_eq!(to("http://login/").await, "UNLISTED_HOST");

    for tables in ["endpoints.urls = ['http://b']", "", "endpoints.urls = ['http://b']"] {
        registry.apply(config(tables)).unwrap();
        let expected = if tables.is_empty() { ["a", "rates"] } else { ["b", "b"] };
        assert_eq!([to("http://a/").await, to("http://rates/").await], expected);
    }
    assert_eq!(to("http://unused/").await, "UNLISTED_HOST");
}

#[tokio::test(start_paused = true)]
async fn a_reload_that_would_refuse_a_host_in_use_is_refused() {
    let registry = registry("");
    let to = async |url| destination(&registry, "p", url).await;
    assert_eq!(to("http://ann:secret@rates/").await, "rates");

    let error = registry.apply(config("endpoints.urls = ['http://a']")).unwrap_err().to_string();
    assert!(error.contains("\"rates\"") && error.contains("`endpoints.hosts`"), "{error}");
    assert_eq!(to("http://rates/").await, "rates");

    registry.apply(config("endpoints = { urls = ['http://a'], hosts = ['rates'] }")).unwrap();
    registry.apply(config("endpoints.urls = ['http://a']")).unwrap_err();
    assert_eq!(to("http://rates/").await, "a");
}

#[tokio::test]
async fn a_reload_may_give_the_gateways_upstream_endpoints() {
    let (old, new) = (Upstream::start(|_| "old").await, Upstream::start(|_| "new").await);
    let file = |tables: &str| proxy_config(&old.url, "upstream_policy = 'p'", tables);
    let gateway = Gateway::start(Some(&file("timeout = '9s'"))).await;
    let ask = async || client().get(format!("{}/a", gateway.url)).send().await?.text().await;
    assert_eq!(ask().await.unwrap(), "old");

    std::fs::write(&gateway.config, file(&format!("endpoints.urls = ['{}']", new.url))).unwrap();
    eventually("calls go to the endpoint", async || ask().await.unwrap() == "new").await;
}
