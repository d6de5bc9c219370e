//! A reverse proxy whose routes and upstreams run under named policies.
//!
//! `cargo run --example axum_gateway` starts a demo. See `docs/gateway.md` for the rest.

mod admin;
mod demo;
mod proxy;
mod routes;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::extract::Request;
use axum::serve::ListenerExt;
use axum::{Router, ServiceExt as _};
use clap::Parser;
use tokio::net::TcpListener;
use tower::{ServiceExt, service_fn};
use tower_policy::{Admin, Registry};
use tracing_subscriber::EnvFilter;

/// How long a load balancer that probes `/ready` gets to notice a shutdown.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

/// A reverse proxy under tower-policy. Without --config it runs a demo.
#[derive(Parser)]
struct Arguments {
    /// A TOML, JSON or YAML file with [[routes]] and [resilience].
    #[arg(long)]
    config: Option<PathBuf>,
    /// Where to serve the routes. Port 0 picks a free one.
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Where to serve the status page, /metrics and /ready.
    #[arg(long)]
    admin_listen: Option<SocketAddr>,
    /// What the status page asks for. Without one it is open to all, and read-only.
    #[arg(long, env = "GATEWAY_ADMIN_TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// For how long to go on serving after SIGTERM, while /ready fails. Default: 5 if anything has
    /// asked for /ready, and otherwise 0.
    #[arg(long, value_name = "SECONDS")]
    shutdown_delay: Option<u64>,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();

    let registry = match &arguments.config {
        Some(path) => Registry::from_file(path)?,
        None => demo::start().await?,
    };
    let router = routes::follow(registry.clone())?;
    // This also warns of any policy that a route names and the file does not define.
    registry.install()?;
    let is_demo = arguments.config.is_none();
    if !is_demo {
        registry.watch()?;
    }

    let stop = stop_signal()?;
    let readiness = admin::Readiness::new(registry.clone());
    let listener = bind(arguments.listen).await?;
    let admin =
        arguments.admin_token.as_deref().into_iter().fold(Admin::new(&registry), Admin::token);
    let admin = match arguments.admin_listen.or(is_demo.then_some(demo::ANY_PORT)) {
        Some(address) => Some(admin::start(bind(address).await?, admin, readiness.clone())?),
        None => None,
    };
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    admin.inspect(|admin| println!("admin on http://{admin}"));
    if is_demo {
        demo::suggest_requests(address);
        tokio::spawn(demo::make_traffic(address));
    }

    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let app = service_fn(move |request: Request| Router::clone(&router.load()).oneshot(request));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    let shut_down = async move {
        stop.await;
        let default = if readiness.is_probed() { SHUTDOWN_DELAY } else { Duration::ZERO };
        registry.shut_down(arguments.shutdown_delay.map_or(default, Duration::from_secs)).await;
    };
    Ok(axum::serve(listener, app).with_graceful_shutdown(shut_down).await?)
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Ends on SIGTERM or Ctrl-C.
#[cfg(unix)]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
