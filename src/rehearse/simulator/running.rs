//! The dependency on tokio's clock, and the record of the calls that are made to it.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode, Uri};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tower_service::Service;

use super::dependency::Server;
use super::{Call, Dependency, End, Trial};

#[derive(Clone)]
pub struct Running {
    start: Instant,
    state: Arc<Mutex<State>>,
}

struct State {
    server: Server,
    calls: Vec<Call>,
}

impl Running {
    pub fn start(dependency: Dependency, seed: u64) -> Self {
        let state = State { server: Server::new(dependency, seed), calls: Vec::new() };
        Self { start: Instant::now(), state: Arc::new(Mutex::new(state)) }
    }

    /// The host of the replica with this number.
    pub fn replica(number: usize) -> String {
        format!("replica-{number}")
    }

    pub fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    pub async fn at(&self, second: f64) {
        sleep_until(self.start + Duration::from_secs_f64(second)).await;
    }

    /// Answers an attempt. One to `/events` counts as a stream.
    pub fn answer(self, uri: &Uri) -> impl Future<Output = Response<String>> + use<> {
        let replica = uri.host().and_then(|host| host.strip_prefix("replica-")?.parse().ok());
        let is_stream = uri.path() == "/events";
        async move {
            let attempt = self.state.lock().server.take(self.now(), replica, is_stream);
            sleep(Duration::from_secs_f64(attempt.takes)).await;
            let (server, mut response) = (&mut self.state.lock().server, Response::default());
            server.delivered(attempt);
            *response.status_mut() = attempt.status;
            if attempt.status == StatusCode::TOO_MANY_REQUESTS
                && let Some(wait) = server.retry_after(self.now())
            {
                response.headers_mut().insert(RETRY_AFTER, wait.into());
            }
            response
        }
    }

    /// Records a call that begins now. The record has the calls in the order of their beginning.
    pub fn record<F: Future<Output = End>>(
        &self,
        client: usize,
        path: &'static str,
        call: F,
    ) -> impl Future<Output = Call> + use<F> {
        let begun = Call { client, path, began: self.now(), took: 0.0, end: End::Failed };
        let (this, calls) = (self.clone(), &mut self.state.lock().calls);
        let number = calls.len();
        calls.push(begun);

        async move {
            let end = call.await;
            let ended = Call { took: this.now() - begun.began, end, ..begun };
            this.state.lock().calls[number] = ended;
            ended
        }
    }

    /// Takes the record, once every call has ended.
    pub fn finish(&self) -> Trial {
        let State { server, calls } = &mut *self.state.lock();
        Trial { calls: std::mem::take(calls), attempts: std::mem::take(&mut server.attempts) }
    }
}

impl Service<Request<String>> for Running {
    type Response = Response<String>;
    type Error = Infallible;
    type Future =
        std::pin::Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<String>) -> Self::Future {
        let answer = self.clone().answer(request.uri());
        Box::pin(async { Ok(answer.await) })
    }
}
