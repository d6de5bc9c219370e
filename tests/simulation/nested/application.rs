//! The code between the policies. It wraps, answers and swallows errors, as applications do.

use std::convert::Infallible;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use axum::body::Body;
use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use tower::{Layer, ServiceExt, service_fn};
use tower_policy::layers::TimeoutType;
use tower_policy::{BoxError, PolicyError};

use super::dependency;
use super::draw::{ATTEMPT_TIMEOUTS, Afterwards, Arrival, OnError, Way, Work, Wrapping};
use super::world::{Fallback, World, pause};

/// What a handler answers when the policy that it called has given up.
pub const GAVE_UP: StatusCode = StatusCode::INSUFFICIENT_STORAGE;

pub struct Call {
    pub number: usize,
    pub arrival: Arrival,
    pub world: World,
    /// How many keys its requests have had. Code that runs again makes a new one.
    pub keys: AtomicU32,
}

/// An error that shows nothing of the one that it was made of.
#[derive(Debug, thiserror::Error)]
#[error("something went wrong")]
pub struct Wrapped {
    pub gave_up: bool,
}

/// An error enum as applications have one.
#[derive(Debug, thiserror::Error)]
pub enum AppError<E> {
    #[error("a call failed")]
    AsSource(#[source] E),
    #[error(transparent)]
    Transparent(E),
}

/// Marks a fallback's response with its time.
#[derive(Clone)]
pub struct FellBack(pub u64);

pub type Answer = Result<Response<Body>, BoxError>;

pub async fn call(call: Arc<Call>) {
    if let Ok(response) = under_policy(call.clone(), Vec::new(), call.outer_request()).await {
        let _ = call.read(response.into_body()).await;
    }
}

impl Call {
    fn host(&self) -> &'static str {
        if self.arrival.is_healthy { "http://healthy/" } else { "http://unwell/" }
    }

    fn outer_request(&self) -> Request<Body> {
        match self.arrival.is_behind_get {
            true => Request::get(self.host()).body(Body::empty()).unwrap(),
            false => self.request(),
        }
    }

    fn request(&self) -> Request<Body> {
        let host = self.host();
        let request = match self.arrival.work {
            Work::Get | Work::Transaction | Work::Statement(_) => Request::get(host),
            Work::Put => Request::put(host),
            Work::KeyedPost => {
                Request::post(host).header("idempotency-key", self.keys.fetch_add(1, Relaxed))
            }
            Work::Post => Request::post(host),
        };
        let body = self.arrival.upload.map(|(gap, fails)| dependency::chunks(gap, move |_| fails));
        request.body(body.unwrap_or_default()).unwrap()
    }

    async fn read(&self, mut body: Body) -> Result<(), axum::Error> {
        loop {
            pause(self.arrival.read_pause).await;
            let Some(frame) = body.frame().await else { return Ok(()) };
            frame?;
        }
    }
}

/// One for each policy call around some code, outermost first. It is alive until that call ends.
pub type Callers = Vec<Weak<()>>;

/// Calls the policy of the next level, around the level after that or the dependency.
fn under_policy(
    call: Arc<Call>,
    mut callers: Callers,
    mut request: Request<Body>,
) -> BoxFuture<'static, Result<Response<Body>, PolicyError<BoxError>>> {
    Box::pin(async move {
        let (level, is_running) = (callers.len(), Arc::new(()));
        let (world, name) = (&call.world, &call.world.names[level]);
        callers.push(Arc::downgrade(&is_running));
        let around = callers.clone();
        let (inside, attempts) = (call.clone(), Arc::<Attempts>::default());
        let attempt =
            move |request| handle(inside.clone(), callers.clone(), request, attempts.clone());
        let mut layer = world.registry.layer(name);
        let way = (level + 1 < world.names.len()).then(|| call.arrival.levels[level].way);
        if way.is_some() && call.arrival.is_healthy {
            // The application's own failures must not be taken for the healthy host's.
            layer = layer.operation("application");
        }
        let _timed = PessimisticTimeout::watch(&call, name);
        let result = match (way, call.arrival.work) {
            (None, Work::Transaction) => {
                dependency::transaction(&call, &around, layer.policy()).await
            }
            (None, Work::Statement(wrapping)) => {
                dependency::statement(&call, layer.policy(), wrapping).await
            }
            (None, _) => {
                if call.arrival.is_behind_get {
                    request = call.request();
                }
                request.extensions_mut().insert(call.clone());
                world.client.send(request).await.map(|it| it.map(Body::new))
            }
            (Some(Way::Client), _) => {
                layer.layer(service_fn(attempt)).oneshot(request).await.map(|it| it.map(Body::new))
            }
            (Some(Way::Route), _) => {
                let route = layer.respond().layer(service_fn(attempt));
                let Ok::<_, Infallible>(response) = route.oneshot(request).await;
                Ok(response.map(Body::new))
            }
            (Some(Way::Closure), _) => {
                let call = call.clone();
                layer.policy().execute_owned(move |_| attempt(call.outer_request())).await
            }
        };
        if let Some(FellBack(at)) = result.as_ref().ok().and_then(|it| it.extensions().get()) {
            world.meet("a fallback");
            let is_orphan = around.iter().any(|caller| caller.strong_count() == 0);
            let fallback =
                Fallback { call: call.number, of: Arc::downgrade(&is_running), at: *at, is_orphan };
            world.history.lock().fallbacks.push(fallback);
        }
        result
    })
}

/// Writes down when a call ends that has outlasted its policy's pessimistic timeout.
struct PessimisticTimeout<'a> {
    call: &'a Call,
    fires_at: u64,
}

impl<'a> PessimisticTimeout<'a> {
    fn watch(call: &'a Call, policy: &str) -> Option<Self> {
        let timeout = call.world.registry.config().policy(policy)?.timeout.clone()?;
        let fires_at = call.world.now() + timeout.timeout.as_millis() as u64;
        (timeout.timeout_type == TimeoutType::Pessimistic).then(|| Self { call, fires_at })
    }
}

impl Drop for PessimisticTimeout<'_> {
    fn drop(&mut self) {
        let (world, now) = (&self.call.world, self.call.world.now());
        if now >= self.fires_at {
            world.history.lock().left_to_finish.push((self.call.number, now));
        }
    }
}

/// What the attempts of one call know of each other.
#[derive(Default)]
struct Attempts {
    successes: AtomicU32,
    gave_up_at: Mutex<Option<u64>>,
}

/// One attempt of a policy that has another inside it.
async fn handle(
    call: Arc<Call>,
    callers: Callers,
    request: Request<Body>,
    attempts: Arc<Attempts>,
) -> Answer {
    let (world, code) = (&call.world, call.arrival.levels[callers.len() - 1]);
    let gave_up_at = &attempts.gave_up_at;
    if gave_up_at.lock().is_some_and(|at| at < world.now()) {
        world.history.lock().retried_give_ups.push(call.number);
    }
    let began = world.now();
    pause(code.busy_for).await;
    let error = match under_policy(call.clone(), callers, request).await {
        Ok(mut response) => {
            if code.reads_body {
                let body = std::mem::take(response.body_mut());
                call.read(body).await.map_err(|_| Wrapped { gave_up: false })?;
            }
            if response.status().is_success() && attempts.successes.fetch_add(1, Relaxed) < 2 {
                match code.afterwards {
                    Afterwards::Succeed => {}
                    Afterwards::Fail => return Err(Wrapped { gave_up: false }.into()),
                    Afterwards::Stall => pause(2_500).await,
                }
            }
            return Ok(response);
        }
        Err(error) => error,
    };
    let gave_up = !matches!(error, PolicyError::Inner(_) | PolicyError::Fault { .. });
    let is_fault = match code.on_error {
        OnError::Respond => code.way != Way::Closure,
        OnError::Swallow => false,
        OnError::PassOn(_) | OnError::Hide => true,
    };
    // A call that comes too late for the attempt's own timeout is that timeout, and may be retried.
    let is_at_limit = ATTEMPT_TIMEOUTS.contains(&(world.now() - began));
    if gave_up && is_fault && !is_at_limit {
        world.meet("a nested give-up");
        gave_up_at.lock().get_or_insert(world.now());
    }
    let status = match code.on_error {
        OnError::PassOn(Wrapping::None) => return Err(error.into()),
        OnError::PassOn(Wrapping::AsSource) => return Err(AppError::AsSource(error).into()),
        OnError::PassOn(Wrapping::Transparent) => return Err(AppError::Transparent(error).into()),
        OnError::Hide => return Err(Wrapped { gave_up }.into()),
        OnError::Respond if gave_up && is_fault => GAVE_UP,
        OnError::Respond => StatusCode::BAD_GATEWAY,
        OnError::Swallow => StatusCode::OK,
    };
    Ok(Response::builder().status(status).body(Body::empty())?)
}
