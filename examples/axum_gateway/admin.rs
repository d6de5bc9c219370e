//! What operators see, on an address of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tower_policy::{Admin, Registry};

const SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

/// Answers `/ready`, and remembers whether anybody has asked.
#[derive(Clone)]
pub struct Readiness {
    registry: Registry,
    is_probed: Arc<AtomicBool>,
}

impl Readiness {
    pub fn new(registry: Registry) -> Self {
        Self { registry, is_probed: Arc::default() }
    }

    pub fn is_probed(&self) -> bool {
        self.is_probed.load(Ordering::Relaxed)
    }

    fn answer(&self) -> Result<(), (StatusCode, String)> {
        self.is_probed.store(true, Ordering::Relaxed);
        // It names no policy, since one upstream's outage must not take away the other routes.
        self.registry
            .readiness(&[])
            .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why.to_string()))
    }
}

pub fn start(
    listener: TcpListener,
    admin: Admin,
    readiness: Readiness,
) -> anyhow::Result<SocketAddr> {
    let metrics = PrometheusBuilder::new().set_buckets(&SECONDS)?.install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        // Samples pile up until they are sorted into buckets, even if nobody scrapes.
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            upkeep.run_upkeep();
            let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
            metrics::gauge!("gateway_tasks").set(tasks as f64);
        }
    });

    let app = admin
        .router()
        .route("/metrics", get(async move || metrics.render()))
        .route("/ready", get(async move || readiness.answer()));
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}
