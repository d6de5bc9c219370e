//! The jobs of an ordinary service, and the mistakes of setting one up.

mod errors;
mod judging;
mod lifecycle;
mod routes;
mod scopes;
mod set_up;

mod prelude {
    pub use axum::Router;
    pub use axum::body::Body;
    pub use axum::routing::get;
    pub use http::{Request, Response, StatusCode};
    pub use tower::{Layer, ServiceExt, service_fn};
    pub use tower_policy::{BoxError, Config, PolicyError, PolicyLayer, Registry, Verdict};

    pub use crate::support::dependency::Act::{Hang, Succeed};
    pub use crate::support::dependency::{Dependency, FAIL, OK};
    pub use crate::support::observe::Log;
    pub use crate::support::servers::{self, Upstream, client, text};
    pub use crate::support::{BREAKER, begin, code, registry, retries, secs};

    /// Sends a request such as `GET /path`.
    pub async fn ask(app: &Router, line: &str) -> Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path).body(Body::empty());
        app.clone().oneshot(request.unwrap()).await.unwrap()
    }
}
