use axum::Router;
use axum::response::Redirect;
use reqwest012::{Client, Method, Request};
use tower::Layer;
use tower_policy::{BoxError, PolicyError, PolicyLayer, PolicyService, Registry};

use crate::mock::Mock;
use crate::mock::Reply::Status;
use crate::promises::{CONTENT, Sdk, enter, keeps_the_promises};

struct Partner {
    client: PolicyService<Client>,
    url: String,
}

impl Partner {
    fn request(&self, method: Method) -> Request {
        Request::new(method, self.url.parse().unwrap())
    }
}

impl Sdk for Partner {
    const POLICY: &str = "partner";
    const SUCCESS: &str = "fine";

    fn connect(url: &str, _: &Registry) -> Self {
        Self { client: PolicyLayer::named("partner").layer(Client::new()), url: url.into() }
    }

    async fn read(&self) -> Result<(), BoxError> {
        self.client.send(self.request(Method::GET)).await?.error_for_status()?;
        Ok(())
    }

    async fn write(&self) -> Result<(), BoxError> {
        let mut request = self.request(Method::POST);
        *request.body_mut() = Some(CONTENT.into());
        self.client.send(request).await?.error_for_status()?;
        Ok(())
    }
}

keeps_the_promises!(Partner);

#[tokio::test]
async fn under_execute_its_responses_and_errors_are_judged() {
    #[derive(Debug, thiserror::Error)]
    enum AppError {
        #[error("the partner failed")]
        Partner(#[from] reqwest012::Error),
    }

    let (registry, _scope) = enter("p", "retry.base_delay = '1ms'\ncircuit_breaker = {}");
    let (policy, client) = (registry.policy("p"), Client::new());
    let missing = Mock::start(&[Status(404)], "");
    for _ in 0..10 {
        let get = async |_| Ok(client.get(&missing.url).send().await?.error_for_status()?);
        assert!(matches!(policy.execute(get).await, Err(PolicyError::Inner(AppError::Partner(_)))));
    }
    assert_eq!(missing.seen().len(), 10);

    let down = Mock::start(&[Status(503)], "");
    let error = policy.execute(|_| client.get(&down.url).send()).await.unwrap_err();
    assert_eq!((error.code(), down.seen().len()), ("RETRY_EXHAUSTED", 4));
}

#[tokio::test]
async fn a_cache_keeps_its_responses_with_their_url() {
    let (registry, _scope) = enter("partner", "cache.ttl = '1m'");
    let mock = Mock::start(&[Status(200)], "fine");
    let partner = Partner::connect(&format!("{}/rates", mock.url), &registry);
    for _ in 0..3 {
        let response = partner.client.send(partner.request(Method::GET)).await.unwrap();
        assert_eq!(response.url().path(), "/rates");
        assert_eq!(response.text().await.unwrap(), "fine");
    }
    assert_eq!(mock.seen().len(), 1);
}

#[tokio::test]
async fn a_post_that_was_redirected_to_a_closed_port_is_not_sent_again() {
    let (registry, _scope) = enter("partner", "retry.base_delay = '1ms'");
    let (closed, (posts, posted)) = (Mock::stopped(&[], ""), std::sync::mpsc::channel());
    let target = closed.url.clone();
    let app = Router::new().fallback(move |body: String| {
        posts.send(body).unwrap();
        std::future::ready(Redirect::to(&target))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let partner =
        Partner::connect(&format!("http://{}", listener.local_addr().unwrap()), &registry);
    tokio::spawn(axum::serve(listener, app).into_future());
    partner.write().await.unwrap_err();
    assert_eq!(posted.try_iter().collect::<Vec<_>>(), [CONTENT]);
}
