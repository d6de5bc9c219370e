use axum::handler::Handler;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tower_policy::PolicyLayer;

use crate::prelude::*;

#[tokio::test]
async fn one_name_is_one_limit_however_the_layer_is_applied() {
    async fn ok() {}
    fn two() -> Router {
        Router::new().route("/a", routing::get(ok)).route("/b", routing::get(ok))
    }
    type Form = fn(PolicyLayer) -> Router;
    let forms: [(&str, Form); 4] = [
        ("", |layer| two().layer(layer)),
        ("", |layer| two().route_layer(layer)),
        ("", |layer| {
            Router::new()
                .route("/a", any(ok.layer(layer.clone())))
                .route("/b", any(ok.layer(layer)))
        }),
        ("/v1", |layer| Router::new().nest("/v1", two().route_layer(layer))),
    ];
    for (prefix, form) in forms {
        let url = serve(form(registry("rate_limiter.max_requests = 5").layer("p"))).await;
        let fresh =
            reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
        let mut statuses = Vec::new();
        for path in ["a", "b"].repeat(10) {
            statuses.push(
                fresh.get(format!("{url}{prefix}/{path}")).send().await.unwrap().status().as_u16(),
            );
        }
        assert_eq!(statuses, [vec![200; 5], vec![429; 15]].concat());
    }
}

#[tokio::test]
async fn only_a_handlers_5xx_is_retried() {
    for (status, calls) in [(500, 2), (503, 2), (501, 1), (505, 1), (404, 1), (408, 1), (429, 1)] {
        let handler = Upstream::default();
        let app = handler
            .router(move |_| async move { StatusCode::from_u16(status).unwrap().into_response() });
        let url = serve(app.layer(registry(&retries(1, "0s")).layer("p"))).await;
        let answered = client().get(url).send().await.unwrap().status().as_u16();
        assert_eq!((answered, handler.calls()), (if calls == 2 { 503 } else { status }, calls));
    }
}

#[tokio::test]
async fn a_callers_idempotency_key_does_not_make_a_post_safe() {
    for (tables, calls) in [("", 1), ("http.retry_unsafe_methods = true", 2)] {
        let handler = Upstream::default();
        let app = handler.router(|_| async { StatusCode::INTERNAL_SERVER_ERROR.into_response() });
        let url =
            serve(app.layer(registry(&format!("{}{tables}", retries(1, "0s"))).layer("p"))).await;
        client().post(url).header("idempotency-key", "1").body("pay").send().await.unwrap();
        assert_eq!(
            handler.seen().into_iter().map(|(_, body)| body).collect::<Vec<_>>(),
            vec!["pay"; calls]
        );
    }
}

#[tokio::test]
async fn a_route_neither_retries_nor_counts_its_clients_give_up() {
    let upstream = Upstream::with_statuses(&[500]).await;
    let (outbound, url) = (protected_client(&retries(3, "0s")), upstream.url.clone());
    let handler = async move || {
        Ok::<_, PolicyError<reqwest::Error>>(outbound.oneshot(get(&url)).await?.status())
    };
    let layer = registry(&format!("{BREAKER}{}", retries(3, "0s"))).layer("p");
    let url = serve(Router::new().route("/", routing::get(handler).route_layer(layer))).await;
    for round in 1..=3 {
        let response = client().get(&url).send().await.unwrap();
        assert_eq!((response.status().as_u16(), upstream.calls()), (503, 4 * round));
        assert!(response.text().await.unwrap().contains("RETRY_EXHAUSTED"));
    }
}

#[tokio::test]
async fn each_method_and_template_has_its_own_circuit() {
    let fails = any(async || StatusCode::INTERNAL_SERVER_ERROR);
    let app = Router::new().route("/a/{id}", fails.clone()).route("/b", fails);
    let url = serve(app.layer(registry(BREAKER).layer("p"))).await;
    let expected = [
        ("GET", "/a/1", 500),
        ("GET", "/a/2", 500),
        ("GET", "/a/3", 503),
        ("PUT", "/a/3", 500),
        ("GET", "/b", 500),
    ];
    for (method, path, status) in expected {
        let request = client().request(method.parse().unwrap(), format!("{url}{path}"));
        assert_eq!(request.send().await.unwrap().status(), status, "{method} {path}");
    }
}

#[tokio::test]
async fn one_name_on_a_route_and_a_client_warns_once() {
    let (log, registry, upstream) =
        (Log::of_tracing(), registry(""), Upstream::with_statuses(&[200]).await);
    let app = Router::new().route("/", any("ok")).layer(registry.layer("p"));
    for _ in 0..2 {
        status_of(&app, Method::GET, Body::empty()).await;
        registry.layer("p").layer(client()).oneshot(get(&upstream.url)).await.unwrap();
    }
    assert_eq!(log.with("both a route and a client").len(), 1);
}

/// Serves one connection with hyper alone.
async fn serve_bare<S>(service: S) -> String
where
    S: tower::Service<Request<Incoming>, Response = Response<tower_policy::ResponseBody<String>>>,
    S: tower::Service<Request<Incoming>, Error = std::convert::Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
{
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let io = TokioIo::new(listener.accept().await.unwrap().0);
        hyper::server::conn::http1::Builder::new()
            .serve_connection(io, TowerToHyperService::new(service))
            .await
    });
    url
}

async fn always_fails<B>(_: Request<B>) -> Result<Response<String>, std::io::Error> {
    Err(std::io::Error::other("a secret"))
}

#[tokio::test]
async fn a_bare_hyper_server_answers_and_keeps_its_connection() {
    let (log, tables) =
        (Log::of_tracing(), format!("rate_limiter.max_requests = 1\n{}", retries(1, "0s")));
    let url =
        serve_bare(registry(&tables).layer("p").respond().layer(service_fn(always_fails))).await;
    let client = client();
    for status in [502, 429] {
        let response = client.get(&url).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert!(!response.text().await.unwrap().contains("secret"));
    }
    assert_eq!(log.with("`hyper::body::incoming::Incoming` cannot be rebuilt").len(), 1);
}

#[tokio::test]
async fn one_map_request_line_lets_a_bare_hyper_server_retry() {
    let service = ServiceBuilder::new()
        .map_request(|request: Request<Incoming>| {
            request.map(|body| body.map_err(BoxError::from).boxed())
        })
        .layer(registry(&retries(1, "0s")).layer("p").respond())
        .service_fn(always_fails);
    let response = client().put(serve_bare(service).await).body("again").send().await.unwrap();
    assert!(response.text().await.unwrap().contains("RETRY_EXHAUSTED"));
}
