//! The user's code for finding endpoints, and for asking whether they are well.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use crate::engine::rules::{Builder, Code, Inherit};
use crate::options::Endpoint;

type Pending<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub type LookUp = Arc<dyn Fn(String, u16) -> Pending<io::Result<Vec<SocketAddr>>> + Send + Sync>;
pub type HealthCheck = Arc<dyn Fn(Endpoint) -> Pending<bool> + Send + Sync>;

/// Finds the addresses behind a name, for `endpoints.resolve_every`. Give yours to
/// [`Builder::resolver`].
///
/// ```
/// # use std::{io, net::SocketAddr};
/// struct Fixed(Vec<SocketAddr>);
///
/// impl tower_policy::Resolve for Fixed {
///     async fn resolve(&self, _host: &str, _port: u16) -> io::Result<Vec<SocketAddr>> {
///         Ok(self.0.clone())
///     }
/// }
/// ```
pub trait Resolve: Send + Sync + 'static {
    /// After an error, an empty answer or 5 s without one, the last addresses stay in use.
    fn resolve(
        &self,
        host: &str,
        port: u16,
    ) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send;
}

/// Returns the policy's own resolver, or else the system's.
pub fn look_up(code: &Code) -> LookUp {
    let system = async |host, port| Ok(tokio::net::lookup_host((host, port)).await?.collect());
    code.get::<LookUp>().unwrap_or_else(|| Arc::new(move |host, port| Box::pin(system(host, port))))
}

impl<O> Builder<O> {
    /// Looks up the names of endpoints with this, in place of the system's resolver.
    pub fn resolver(mut self, resolver: impl Resolve) -> Self {
        let resolver = Arc::new(resolver);
        let look_up: LookUp = Arc::new(move |host, port| {
            let resolver = resolver.clone();
            Box::pin(async move { resolver.resolve(&host, port).await })
        });
        self.code.set(look_up, Inherit::No);
        self.called("resolver", "an `EndpointsLayer` with `resolve_every`")
    }

    /// Asks `is_well` of an ejected endpoint whose break is over, so that no real call has to be
    /// the probe. It runs in the background, and no answer within 5 s counts as false.
    pub fn health_check<F: Future<Output = bool> + Send + 'static>(
        mut self,
        is_well: impl Fn(Endpoint) -> F + Send + Sync + 'static,
    ) -> Self {
        let check: HealthCheck = Arc::new(move |endpoint| Box::pin(is_well(endpoint)));
        self.code.set(check, Inherit::No);
        self.called("health_check", "an `EndpointsLayer` with `ejection` enabled")
    }
}
