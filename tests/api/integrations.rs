//! These need only compile. What they do is tested with their libraries.

#![allow(dead_code, reason = "they need only compile")]

use std::convert::Infallible;

use axum::routing::get;
use http::{Request, Response};
use sqlx::{MySqlPool, PgConnection, PgPool};
use tokio::net::TcpStream;
use tokio_util::compat::Compat;
use tower::{Layer, ServiceExt, service_fn};
use tower_policy::sql::{AsError, Database, SqlServer, Transaction, Work};
use tower_policy::{
    BoxError, Idempotent, Policy, PolicyError, PolicyLayer, ResponseBody, UsePolicy, policy,
};

fn route(layer: PolicyLayer) -> axum::Router {
    axum::Router::new().route("/", get("").route_layer(layer.clone())).layer(layer)
}

async fn service(layer: PolicyLayer) -> Result<Response<ResponseBody<String>>, Infallible> {
    let request = Request::get("/")
        .extension(Idempotent)
        .extension(UsePolicy::named("q"))
        .extension(UsePolicy::none());
    let answer = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    layer.layer(answer).oneshot(request.body(String::new()).unwrap()).await
}

async fn client(
    layer: PolicyLayer,
    request: reqwest::Request,
) -> Result<reqwest::Response, PolicyError<reqwest::Error>> {
    layer.layer(reqwest::Client::new()).oneshot(request).await
}

async fn middleware(layer: PolicyLayer, url: &str) -> Result<String, PolicyError<BoxError>> {
    let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(layer).build();
    Ok(client.get(url).send().await?.text().await?)
}

async fn grpc(layer: PolicyLayer, channel: tonic::transport::Channel) -> Result<(), tonic::Status> {
    let mut client = tonic_health::pb::health_client::HealthClient::new(layer.layer(channel));
    client.check(tonic_health::pb::HealthCheckRequest::default()).await.map(drop)
}

fn statement<'c>(mut tx: Transaction<'c, '_, PgConnection>) -> Work<'c, u64, sqlx::Error> {
    Box::pin(async move { Ok(sqlx::query("SELECT 1").execute(&mut *tx).await?.rows_affected()) })
}

async fn helper(
    policy: &Policy,
    database: impl Database<Connection = PgConnection, Error = sqlx::Error>,
) -> Result<u64, PolicyError<sqlx::Error>> {
    policy.transaction(database, statement).await
}

async fn transactions<E: From<sqlx::Error> + AsError<M> + Send, M>(
    policy: &Policy,
    postgres: &PgPool,
    mysql: &MySqlPool,
) {
    let _ = policy
        .transaction(postgres, |mut tx| {
            Box::pin(async move { Ok::<_, BoxError>(helper(policy, &mut tx).await?) })
        })
        .await;
    let _: Result<(), PolicyError<E>> =
        policy.transaction(mysql, |_| Box::pin(async { Ok(()) })).await;
}

async fn sql_server(policy: &Policy) -> Result<(), PolicyError<tiberius::error::Error>> {
    let server: SqlServer<Compat<TcpStream>> = SqlServer::new(std::future::pending);
    policy.transaction(&server, |_| Box::pin(async { Ok(()) })).await
}

struct Own;

impl AsError for Own {}

impl From<PolicyError<Self>> for Own {
    fn from(_: PolicyError<Self>) -> Self {
        Self
    }
}

#[policy("p", keep_error, idempotent)]
fn blocking(text: &str) -> Result<usize, Own> {
    Ok(text.len())
}

#[policy("p")]
async fn asynchronous(text: String) -> Result<usize, Own> {
    blocking(&text)
}

async fn caller() -> Result<usize, PolicyError<Own>> {
    asynchronous(String::new()).await
}
