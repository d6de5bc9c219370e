//! A certificate for the name, and two addresses on loopback.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};
use tower_policy::Resolve;

use super::prelude::*;

#[derive(Clone)]
struct Fixed(Vec<SocketAddr>);

impl Resolve for Fixed {
    async fn resolve(&self, _: &str, _: u16) -> io::Result<Vec<SocketAddr>> {
        Ok(self.0.clone())
    }
}

/// Answers each request with its own address, the SNI, the version, `Host` and `:authority`.
async fn serve_tls(listener: TcpListener, acceptor: TlsAcceptor) {
    let ip = listener.local_addr().unwrap().ip();
    loop {
        let stream = acceptor.accept(listener.accept().await.unwrap().0).await.unwrap();
        let sni = stream.get_ref().1.server_name().unwrap().to_owned();
        let answer = hyper::service::service_fn(move |request: http::Request<_>| {
            let host = request.headers().get("host").map(|host| host.to_str().unwrap());
            let text = format!(
                "{ip} {sni} {:?} {host:?} {:?}",
                request.version(),
                request.uri().authority()
            );
            std::future::ready(Ok::<_, io::Error>(http::Response::new(text)))
        });
        tokio::spawn(async {
            auto::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), answer)
                .await
        });
    }
}

#[tokio::test]
async fn each_address_is_reached_under_its_name() {
    let issued = rcgen::generate_simple_self_signed(["rates.test".into()]).unwrap();
    for protocol in ["http/1.1", "h2"] {
        let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        let config =
            ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config =
            config.with_single_cert(vec![issued.cert.der().clone()], key.into()).unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));

        let first = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = first.local_addr().unwrap().port();
        let listeners = [first, TcpListener::bind(("127.0.0.2", port)).await.unwrap()];
        let addresses = Fixed(listeners.iter().map(|it| it.local_addr().unwrap()).collect());
        listeners
            .into_iter()
            .for_each(|listener| _ = tokio::spawn(serve_tls(listener, acceptor.clone())));

        let name = format!("rates.test:{port}");
        let registry = registry(&format!(
            "endpoints = {{ urls = ['https://{name}'], resolve_every = '5s', balance = 'weighted' }}"
        ));
        registry.define("p", |policy| policy.resolver(addresses)).unwrap();
        let root = reqwest::Certificate::from_der(issued.cert.der()).unwrap();
        let plain = registry.layer("p").layer(client());
        let own = plain.clone().per_endpoint(move |endpoint| {
            let builder = reqwest::Client::builder().no_proxy().tls_certs_only([root.clone()]);
            builder.resolve(endpoint.host(), endpoint.address().unwrap()).build()
        });

        let mut answers = std::collections::BTreeSet::new();
        for _ in 0..6 {
            answers.insert(own.send(get("http://p/")).await.unwrap().text().await.unwrap());
        }
        let rest = match protocol {
            "h2" => format!("HTTP/2.0 None Some({name})"),
            _ => format!("HTTP/1.1 Some({name:?}) None"),
        };
        assert_eq!(answers, [1, 2].map(|host| format!("127.0.0.{host} rates.test {rest}")).into());

        let refused = plain.send(get("http://p/")).await.unwrap_err();
        assert!(refused.status() == 500 && refused.to_string().contains("per_endpoint"));
    }
}

#[tokio::test]
async fn a_reload_cannot_take_away_what_a_client_in_use_can_reach() {
    let upstream = Upstream::start(|_| ()).await;
    let file = "[resilience.policies.p.endpoints]
        urls = ['https://rates.test']\nhosts = ['127.0.0.1']\nresolve_every = '5s'";
    for has_own_clients in [false, true] {
        let registry = registry("");
        let mut service = registry.layer("p").layer(client());
        if has_own_clients {
            service = service.per_endpoint(|_| Ok::<_, BoxError>(client()));
        }
        service.send(get(&upstream.url)).await.unwrap();
        match registry.apply(Config::from_toml(file).unwrap()) {
            Ok(()) => assert!(has_own_clients),
            Err(error) => assert!(!has_own_clients && error.to_string().contains("per_endpoint")),
        }
    }
}
