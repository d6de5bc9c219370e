//! An API on loopback that answers by a script.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub enum Reply {
    Status(u16),
    /// A 503 with `Retry-After: 1`.
    AskToWait,
    /// The request is read whole, and the connection then closes.
    HangUp,
    Never,
}

#[derive(Clone)]
pub struct Seen {
    pub at: Instant,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Mock {
    pub url: String,
    /// Until it listens, it refuses connections.
    socket: Mutex<Option<TcpSocket>>,
    app: Router,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Mock {
    /// The last reply of the script repeats. A 200 has `success` as its body.
    pub fn stopped(script: &[Reply], success: &'static str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (script, seen) = (script.to_vec(), Arc::new(Mutex::new(Vec::new())));
        let record = seen.clone();
        let app = Router::new().fallback(move |headers: HeaderMap, body: Bytes| {
            let mut seen = record.lock();
            let reply = script[seen.len().min(script.len() - 1)];
            seen.push(Seen { at: Instant::now(), headers, body });
            answer(reply, success)
        });
        let url = format!("http://{}", socket.local_addr().unwrap());
        Self { url, socket: Mutex::new(Some(socket)), app, seen }
    }

    pub fn start(script: &[Reply], success: &'static str) -> Self {
        let mock = Self::stopped(script, success);
        mock.listen();
        mock
    }

    pub fn listen(&self) {
        let listener = self.socket.lock().take().unwrap().listen(64).unwrap();
        tokio::spawn(axum::serve(listener, self.app.clone()).into_future());
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }
}

async fn answer(reply: Reply, success: &'static str) -> Response {
    let headers = [("etag", "\"1\""), ("last-modified", "Thu, 01 Jan 2026 00:00:00 GMT")];
    match reply {
        Reply::Status(200) => (headers, success).into_response(),
        Reply::Status(status) => (StatusCode::from_u16(status).unwrap(), "no").into_response(),
        Reply::AskToWait => {
            (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "1")]).into_response()
        }
        // This ends the connection's task, and prints nothing.
        Reply::HangUp => std::panic::resume_unwind(Box::new(())),
        Reply::Never => std::future::pending().await,
    }
}
