//! The dependency: an HTTP server and a database, which record each write.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::{StreamExt, TryFutureExt};
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tiberius::{AuthMethod, Client, Config, EncryptionLevel};
use tokio_util::compat::TokioAsyncWriteCompatExt;
use tower_policy::sql::SqlServer;
use tower_policy::{BoxError, Policy, PolicyError};

use super::application::{Answer, AppError, Call, Callers};
use super::draw::{End, Fate, HEALTHY_TAKES, Work, Wrapping};
use super::world::{Visit, pause};
use crate::support::tds::{self, FINE, HANG_UP};

/// Two chunks with a pause before each. It fails at the end if `fails` says so of its age.
pub fn chunks(gap: u64, fails: impl Fn(u64) -> bool + Copy + Send + 'static) -> Body {
    let made = tokio::time::Instant::now();
    Body::from_stream(futures_util::stream::iter([false, true]).then(move |is_last| async move {
        pause(gap).await;
        match is_last && fails(made.elapsed().as_millis() as u64) {
            true => Err(BoxError::from("the body broke")),
            false => Ok(Bytes::from_static(b"chunk")),
        }
    }))
}

impl Call {
    /// Records a visit, and gives its place in the history.
    fn visit(&self, key: Option<HeaderValue>, callers: Callers) -> usize {
        let visits = &mut self.world.history.lock().visits;
        let (call, at) = (self.number, self.world.now());
        visits.push(Visit { call, at, ended: None, key, was_rolled_back: false, callers });
        visits.len() - 1
    }

    fn next_fate(&self) -> Fate {
        let visits = &self.world.history.lock().visits;
        self.arrival.fates[visits.iter().filter(|visit| visit.call == self.number).count() % 4]
    }
}

/// Ends a visit when it is dropped.
struct Visiting<'a>(&'a Call, usize);

impl Drop for Visiting<'_> {
    fn drop(&mut self) {
        self.0.world.history.lock().visits[self.1].ended = Some(self.0.world.now());
    }
}

pub async fn serve(call: Arc<Call>, request: Request<Body>) -> Answer {
    let key = request.headers().get("idempotency-key").cloned();
    request.into_body().collect().await.inspect_err(|_| call.world.meet("a failed upload"))?;
    let fate = call.next_fate();
    let _visiting = Visiting(&call, call.visit(key, Callers::new()));
    if call.arrival.is_healthy {
        pause(HEALTHY_TAKES).await;
        // Like any server, it hangs up on a reader who has stopped.
        return Ok(Response::new(chunks(HEALTHY_TAKES, |age| age > 10_000)));
    }
    pause(fate.takes).await;
    let response = Response::builder();
    Ok(match fate.end {
        End::Success if fate.takes > 1_000 => {
            call.world.meet("a slow success");
            response.body(Body::empty())
        }
        End::Success => response.body(chunks(1, |_| false)),
        End::Fault => response.status(503).body("down".into()),
        End::AskToWait => response.status(429).header("retry-after", 1).body(Body::empty()),
        End::Cut => return Err("the connection broke".into()),
        End::BodyStalls => {
            call.world.meet("a stalled body");
            response.body(chunks(60_000, |_| true))
        }
    }?)
}

async fn connect(
    call: Arc<Call>,
    callers: Callers,
) -> tiberius::Result<Client<impl AsyncRead + AsyncWrite + Unpin + Send>> {
    let (ours, theirs) = tokio::io::duplex(8_192);
    // The server answers a COMMIT whether or not its client is still there.
    let connection = Arc::new(());
    let is_there = Arc::downgrade(&connection);
    tokio::spawn(tds::serve(theirs, move |what| {
        answer(call.clone(), callers.clone(), what, is_there.clone())
    }));
    let stream = tokio_util::io::InspectReader::new(ours, move |_: &[u8]| _ = &connection);
    let mut config = Config::new();
    config.authentication(AuthMethod::sql_server("user", "password"));
    config.encryption(EncryptionLevel::NotSupported);
    Client::connect(config, stream.compat_write()).await
}

/// An INSERT that commits by itself. A closure with an error of its own has to say that it is SQL.
pub async fn statement(
    call: &Arc<Call>,
    policy: &Policy,
    wrapping: Wrapping,
) -> Result<Response<Body>, PolicyError<BoxError>> {
    let policy = policy.operation(if call.arrival.is_healthy { "healthy-db" } else { "db" });
    let insert = async || {
        connect(call.clone(), Callers::new()).await?.execute("INSERT t", &[]).await?;
        Ok::<_, tiberius::error::Error>(Response::new(Body::empty()))
    };
    let wrap = match wrapping {
        Wrapping::None => {
            return policy.execute(|_| insert()).await.map_err(|it| it.map_inner(Into::into));
        }
        Wrapping::AsSource => AppError::AsSource,
        Wrapping::Transparent => AppError::Transparent,
    };
    let result = policy.as_transaction().execute(|_| insert().map_err(wrap)).await;
    result.map_err(|error| error.map_inner(Into::into))
}

pub async fn transaction(
    call: &Arc<Call>,
    callers: &Callers,
    policy: &Policy,
) -> Result<Response<Body>, PolicyError<BoxError>> {
    let (call, callers) = (call.clone(), callers.clone());
    let server = SqlServer::new(move || connect(call.clone(), callers.clone()));
    let write = policy.transaction(&server, |mut tx| {
        Box::pin(async move {
            tx.execute("UPDATE t", &[]).await?;
            Ok::<_, BoxError>(Response::new(Body::empty()))
        })
    });
    write.await
}

async fn answer(call: Arc<Call>, callers: Callers, what: &str, client: std::sync::Weak<()>) -> u32 {
    const DEADLOCK: u32 = 1205;
    const UNAVAILABLE: u32 = 40613;

    const DUPLICATE_KEY: u32 = 2627;
    let fate = call.next_fate();
    let commits = if call.arrival.work == Work::Transaction { "commit" } else { "statement" };
    if what == commits && call.arrival.is_healthy {
        call.world.meet("a duplicate key");
        return DUPLICATE_KEY;
    } else if what == "statement" && what != commits {
        pause(fate.takes % 7).await;
        return if fate.end == End::Fault && fate.takes < 20 { UNAVAILABLE } else { FINE };
    } else if what != commits {
        return FINE;
    }
    let visit = call.visit(None, callers);
    pause(fate.takes).await;
    if fate.end == End::Cut || client.strong_count() == 0 {
        call.world.meet(if fate.end == End::Cut { "a cut COMMIT" } else { "a dropped COMMIT" });
        return HANG_UP;
    }
    drop(Visiting(&call, visit));
    call.world.meet("a COMMIT");
    let is_deadlock = fate.end == End::BodyStalls;
    call.world.history.lock().visits[visit].was_rolled_back = is_deadlock;
    if is_deadlock { DEADLOCK } else { FINE }
}
