//! A registry's status and controls over HTTP.

use std::fmt;
use std::sync::Arc;

use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::{HeaderMap, StatusCode, Uri, header};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq;

use crate::layers::circuit::Order;
use crate::registry::status::Snapshot;
use crate::registry::{ControlError, Registry};

/// The scripts make up one module, and each uses only those before it.
const PAGE: &str = concat!(
    include_str!("page/page.html"),
    "<style>\n",
    include_str!("page/page.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("page/dom.js"),
    include_str!("page/words.js"),
    include_str!("page/charts.js"),
    include_str!("page/strategies.js"),
    include_str!("page/token.js"),
    include_str!("page/effects.js"),
    include_str!("page/orders.js"),
    include_str!("page/targets.js"),
    include_str!("page/failures.js"),
    include_str!("page/card.js"),
    include_str!("page/banners.js"),
    include_str!("page/main.js"),
    "</script>\n",
);

/// The page loads nothing, talks only to its own server, and is shown in nobody's frame.
const CONFINED: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                        img-src data:; connect-src 'self'; frame-ancestors 'none'";

/// An axum router with a live status page, the [snapshot](Registry::snapshot) as JSON, and
/// controls for circuits.
///
/// ```
/// # use tower_policy::{Admin, Registry};
/// # let (registry, token) = (Registry::new(), "a long secret");
/// let app: axum::Router = axum::Router::new().nest("/policies", Admin::new(&registry).token(token).router());
/// ```
///
/// | Route | |
/// |---|---|
/// | `GET /` | the page, which holds no data and asks for the token |
/// | `GET /status` | the snapshot, whether this router `is_read_only`, and when it was `started_at_ms`. With `?brief`, `traffic` and `history` are empty |
/// | `POST /circuits` | `{"action": "isolate" \| "close" \| "reset", "policy": "…", "circuit": "…"}`. Without `circuit`, the whole policy. `"endpoint": "…"` in its place is for one endpoint |
///
/// Once it has a token, `/status` and `/circuits` need `Authorization: Bearer TOKEN`. Without one,
/// whoever reaches it can read its names and hosts.
///
/// An order is answered with 204, or with 202 if a shared breaker's store has not taken it within
/// 2 s. The node then goes on trying.
///
/// The page loads nothing from elsewhere, and keeps the token only until it is closed or reloaded. It
/// is tested in Chromium only.
#[derive(Clone)]
pub struct Admin {
    registry: Registry,
    token: Option<Arc<str>>,
}

impl Admin {
    /// Creates the router's settings. It is read-only until it is given a token.
    pub fn new(registry: &Registry) -> Self {
        Self { registry: registry.clone(), token: None }
    }

    /// Lets only those who have this token read the status, and lets them change circuits. An empty
    /// one is no token, and the log warns of that.
    #[must_use]
    pub fn token(self, token: &str) -> Self {
        let token = token.trim();
        if token.is_empty() {
            tracing::warn!(
                "the admin token is empty, so anyone can read the status and nobody can give orders"
            );
        }
        Self { token: (!token.is_empty()).then(|| token.into()), ..self }
    }

    /// The routes, to serve as they are or to nest under any path.
    pub fn router<S>(self) -> Router<S> {
        // The first snapshot starts the record, so whoever opens the page finds the past there.
        let started_at_ms = self.registry.snapshot().taken_at_ms;
        Router::new()
            .route("/", get(([(header::CONTENT_SECURITY_POLICY, CONFINED)], Html(PAGE))))
            .route(
                "/status",
                get(move |admin, headers, uri| status(admin, headers, uri, started_at_ms)),
            )
            .route("/circuits", post(command).layer(DefaultBodyLimit::max(16 << 10)))
            .with_state(self)
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let token = self.token.as_ref().ok_or(Problem(
            StatusCode::FORBIDDEN,
            "no token is set, so this is read-only".into(),
        ))?;
        let given = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        match given {
            Some((scheme, given))
                if scheme.eq_ignore_ascii_case(b"bearer ")
                    && given.ct_eq(token.as_bytes()).into() =>
            {
                Ok(())
            }
            _ => Err(Problem(StatusCode::UNAUTHORIZED, "the token is missing or wrong".into())),
        }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").field("is_read_only", &self.token.is_none()).finish_non_exhaustive()
    }
}

async fn status(
    State(admin): State<Admin>,
    headers: HeaderMap,
    uri: Uri,
    started_at_ms: u64,
) -> Result<Response, Problem> {
    #[derive(Serialize)]
    struct Status {
        #[serde(flatten)]
        snapshot: Snapshot,
        is_read_only: bool,
        started_at_ms: u64,
    }
    if admin.token.is_some() {
        admin.authorize(&headers)?;
    }
    let mut snapshot = admin.registry.snapshot();
    if uri.query() == Some("brief") {
        for policy in &mut snapshot.policies {
            (policy.traffic, policy.history) = (Vec::new(), Vec::new());
        }
    }
    let status = Status { snapshot, is_read_only: admin.token.is_none(), started_at_ms };
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(status)).into_response())
}

/// A mistyped `circuit` key must not be taken for an order to the whole policy.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Command {
    action: Order,
    policy: String,
    circuit: Option<String>,
    endpoint: Option<String>,
}

async fn command(
    State(admin): State<Admin>,
    headers: HeaderMap,
    command: Result<Json<Command>, JsonRejection>,
) -> Result<Response, Problem> {
    admin.authorize(&headers)?;
    let Json(Command { action, policy, circuit, endpoint }) =
        command.map_err(|rejection| Problem(rejection.status(), rejection.body_text()))?;
    let registry = &admin.registry;
    let done = match (circuit.as_deref(), endpoint.as_deref()) {
        (Some(_), Some(_)) => {
            let cure = "name a circuit or an endpoint, and not both";
            return Err(Problem(StatusCode::UNPROCESSABLE_ENTITY, cure.into()));
        }
        (circuit, None) => registry.order(&policy, circuit, action),
        (None, Some(endpoint)) => registry.order_endpoint(&policy, endpoint, action),
    };
    done.map_err(|error| match error {
        ControlError::PolicyIsolated
        | ControlError::HostIsEndpoint
        | ControlError::CallsNoHosts => Problem(StatusCode::CONFLICT, error.to_string()),
        _ => Problem(StatusCode::NOT_FOUND, error.to_string()),
    })?;
    tracing::info!(?action, policy, circuit, endpoint, "an operator's order is carried out");
    if endpoint.is_none() && !reaches_the_store(registry, &policy).await {
        let detail = "The order holds on this node only. The store has not taken it yet, and this \
                      node goes on trying.";
        return Ok((StatusCode::ACCEPTED, Json(json!({ "detail": detail }))).into_response());
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Waits up to two seconds for the policy's orders to reach the store. Returns whether they have.
async fn reaches_the_store(registry: &Registry, policy: &str) -> bool {
    for _ in 0..200 {
        if !registry.has_unsent_orders(policy) {
            return true;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    false
}

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let problem = json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        (status, challenge, content_type, problem.to_string()).into_response()
    }
}
