//! A real tonic server and client for a service whose messages are strings that say what to do.

use std::convert::Infallible;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::net::TcpListener;
use tonic::client::Grpc;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::{Layer, service_fn};
use tower_policy::{PolicyLayer, PolicyService};

use crate::support::observe::Log;
use crate::support::registry;

type Replies = BoxStream<'static, Result<String, Status>>;

fn status(code: &str) -> Status {
    Status::new(Code::from_i32(code.parse().unwrap()), "as asked")
}

/// Acts on the first message: `head 14`, `tail 14`, `hang` or `nested`. Echoes any others.
async fn act(request: Request<Streaming<String>>, log: Log) -> Result<Response<Replies>, Status> {
    log.push(
        request.metadata().get("grpc-timeout").map_or("none", |value| value.to_str().unwrap()),
    );
    let mut messages = request.into_inner();
    let first = messages.message().await?.unwrap();
    let rest: Replies = match first.split_once(' ').unwrap_or((&first, "")) {
        ("head", code) => return Err(status(code)),
        ("tail", code) => {
            let status = status(code);
            futures_util::stream::once(async { Err(status) }).boxed()
        }
        ("hang", _) => std::future::pending().await,
        ("nested", _) => {
            let policy = registry("retry.base_delay = 0").policy("p");
            policy.execute(|_| async { Err::<Replies, _>("a secret") }).await?
        }
        _ => messages.boxed(),
    };
    // The pause makes tonic send the message before it looks at what follows.
    let pause = futures_util::stream::once(tokio::task::yield_now()).filter_map(async |()| None);
    Ok(Response::new(futures_util::stream::iter([Ok(first)]).chain(pause).chain(rest).boxed()))
}

/// Serves `test.Strings`, and logs the `grpc-timeout` of each call that reaches the handler.
pub fn serve_on(listener: TcpListener, layer: Option<PolicyLayer>) -> Log {
    let log = Log::default();
    let inside = log.clone();
    let service = service_fn(move |request: axum::extract::Request| {
        let log = inside.clone();
        async move {
            let handler = service_fn(move |request| act(request, log.clone()));
            let mut server = tonic::server::Grpc::new(ProstCodec::<String, String>::default());
            Ok::<_, Infallible>(server.streaming(handler, request).await)
        }
    });
    let routes = Routes::from(axum::Router::new().route_service("/test.Strings/{*rest}", service));
    let routes = routes.add_service(tonic_health::server::health_reporter().1);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    match layer {
        Some(layer) => tokio::spawn(
            Server::builder().layer(layer).add_routes(routes).serve_with_incoming(incoming),
        ),
        None => tokio::spawn(Server::builder().add_routes(routes).serve_with_incoming(incoming)),
    };
    log
}

pub fn channel(url: String, tables: &str) -> PolicyService<Channel> {
    registry(tables).layer("p").layer(Endpoint::from_shared(url).unwrap().connect_lazy())
}

pub struct Rig {
    pub channel: PolicyService<Channel>,
    pub timeouts: Log,
}

impl Rig {
    pub async fn new(client: &str, server: Option<&str>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let channel = channel(format!("http://{}", listener.local_addr().unwrap()), client);
        Self {
            channel,
            timeouts: serve_on(listener, server.map(|tables| registry(tables).layer("p"))),
        }
    }

    pub fn calls(&self) -> usize {
        self.timeouts.lines().len()
    }

    pub async fn stream(
        &self,
        method: &str,
        request: Request<impl futures_util::Stream<Item = String> + Send + 'static>,
    ) -> Result<Streaming<String>, Status> {
        let mut client = Grpc::new(self.channel.clone());
        client.ready().await?;
        let path = format!("/test.Strings/{method}").try_into().unwrap();
        Ok(client.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }

    /// Sends one message, and reads the answer to its end.
    pub async fn call(
        &self,
        method: &str,
        message: impl tonic::IntoRequest<String>,
    ) -> Result<(), Status> {
        let request = message.into_request().map(|message| futures_util::stream::iter([message]));
        let mut replies = self.stream(method, request).await?;
        while replies.message().await?.is_some() {}
        Ok(())
    }

    /// The code of such a call, and for a give-up its name.
    pub async fn outcome(&self, method: &str, message: &str) -> (Code, String) {
        let status =
            self.call(method, message.to_owned()).await.err().unwrap_or_else(|| Status::ok(""));
        (status.code(), status.message().split(':').next().unwrap().to_owned())
    }
}
