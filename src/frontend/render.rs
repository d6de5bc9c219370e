//! Gives every give-up the application's own error body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::errors::{GiveUp, Problem};

/// Replaces the body of every give-up inside it: a layer's own, and one that left a handler by `?`.
///
/// ```
/// # use axum::{Router, routing::get};
/// # use tower_policy::{PolicyLayer, RenderLayer};
/// let app: Router = Router::new()
///     .route("/", get("hello").route_layer(PolicyLayer::named("public-api")))
///     .layer(RenderLayer::new(|give_up| format!("{}: {}", give_up.code(), give_up.detail())));
/// ```
///
/// The status stays, and so do `Retry-After` and the other headers, to which yours are added. It
/// also renders [`Inner`](crate::PolicyError::Inner), and leaves gRPC alone.
#[derive(Clone)]
pub struct RenderLayer(Arc<dyn Fn(GiveUp) -> Response + Send + Sync>);

impl RenderLayer {
    /// A layer that answers with what `render` returns.
    pub fn new<R: IntoResponse>(render: impl Fn(GiveUp) -> R + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |give_up| render(give_up).into_response()))
    }

    fn render(&self, mut response: Response) -> Response {
        let Some(Problem(give_up)) = response.extensions_mut().remove() else { return response };
        let ((mut head, _), (mut own, body)) =
            (response.into_parts(), self.0(give_up).into_parts());
        for of_old_body in [CONTENT_TYPE, CONTENT_LENGTH, CONTENT_ENCODING] {
            head.headers.remove(of_old_body);
        }
        head.headers.extend(own.headers);
        own.extensions.remove::<Problem>();
        head.extensions.extend(own.extensions);
        Response::from_parts(head, body)
    }
}

crate::util::debug::opaque_debug!(RenderLayer);

impl<S> Layer<S> for RenderLayer {
    type Service = Rendering<S>;

    fn layer(&self, inner: S) -> Rendering<S> {
        Rendering { inner, layer: self.clone() }
    }
}

pin_project! {
    /// A service under a [`RenderLayer`], or its future.
    #[derive(Clone, Debug)]
    pub struct Rendering<Inner> {
        #[pin]
        inner: Inner,
        layer: RenderLayer,
    }
}

impl<S: Service<Request, Response: IntoResponse>, Request> Service<Request> for Rendering<S> {
    type Response = Response;
    type Error = S::Error;
    type Future = Rendering<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        self.layer.layer(self.inner.call(request))
    }
}

impl<F: Future<Output = Result<R, E>>, R: IntoResponse, E> Future for Rendering<F> {
    type Output = Result<Response, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?.into_response();
        Poll::Ready(Ok(this.layer.render(response)))
    }
}
