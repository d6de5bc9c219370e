use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::HttpErrorKind::Unknown;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpRequestBody, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tower::{Layer, service_fn};
use tower_policy::{BoxError, Idempotent, PolicyLayer, Registry};

use crate::mock::{Mock, Reply};
use crate::promises::{CONTENT, Sdk, enter, keeps_the_promises};

fn store(builder: AmazonS3Builder, registry: &Registry) -> Result<AmazonS3, BoxError> {
    registry
        .define("s3", |policy| policy.copy_body(|body: &HttpRequestBody| Some(body.clone())))?;
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let connector = Protect(PolicyLayer::named("s3"), ReqwestConnector::default());
    Ok(builder.with_retry(no_retries).with_http_connector(connector).build()?)
}

#[derive(Debug)]
struct Protect<Inner>(PolicyLayer, Inner);

impl HttpConnector for Protect<ReqwestConnector> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Protect(self.0.clone(), self.1.connect(options)?)))
    }
}

#[async_trait::async_trait]
impl HttpService for Protect<HttpClient> {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // S3 deletes, and begins and ends an upload in parts, with a POST that is safe to repeat.
        if request.method() == "POST" && !request.headers().contains_key("if-none-match") {
            request.extensions_mut().insert(Idempotent);
        }
        let http = self.1.clone();
        let service = self.0.layer(service_fn(move |request| {
            let http = http.clone();
            async move { Ok::<_, BoxError>(http.execute(request).await?) }
        }));
        let response = service.send(request).await.map_err(|it| HttpError::new(Unknown, it))?;
        let wrap = |error| HttpError::new_boxed(Unknown, error);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(wrap))))
    }
}

impl Sdk for AmazonS3 {
    const POLICY: &str = "s3";
    const SUCCESS: &str = "data";

    fn connect(url: &str, registry: &Registry) -> Self {
        let builder = AmazonS3Builder::new().with_endpoint(url).with_allow_http(true);
        let builder = builder.with_access_key_id("dummy").with_secret_access_key("dummy");
        store(builder.with_bucket_name("bucket"), registry).unwrap()
    }

    async fn read(&self) -> Result<(), BoxError> {
        self.get(&"key".into()).await?.bytes().await?;
        Ok(())
    }

    async fn write(&self) -> Result<(), BoxError> {
        self.put_opts(&"key".into(), CONTENT.into(), PutMode::Create.into()).await?;
        Ok(())
    }
}

keeps_the_promises!(AmazonS3);

#[tokio::test]
async fn a_plain_put_is_retried_at_any_size() {
    let (registry, _scope) = enter("s3", "retry.base_delay = '10ms'");
    let mock = Mock::start(&[Reply::Status(503), Reply::Status(200)], "");
    let content = vec![7; 1_500_000];
    AmazonS3::connect(&mock.url, &registry)
        .put(&"key".into(), content.clone().into())
        .await
        .unwrap();
    assert_eq!(mock.seen().iter().filter(|seen| seen.body == content).count(), 2);
}

#[tokio::test]
async fn a_delete_is_retried() {
    let (registry, _scope) = enter("s3", "retry.base_delay = '10ms'");
    let deleted = "<DeleteResult><Deleted><Key>key</Key></Deleted></DeleteResult>";
    let mock = Mock::start(&[Reply::Status(503), Reply::Status(200)], deleted);
    AmazonS3::connect(&mock.url, &registry).delete(&"key".into()).await.unwrap();
    assert_eq!(mock.seen().len(), 2);
}
