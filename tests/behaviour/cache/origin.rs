//! A dependency whose answers are numbered, and a client of it under the policy `p`.

use std::sync::Arc;

use http::request::{Builder, Parts};
use parking_lot::Mutex;
use tower::util::BoxCloneSyncService;
use tower_policy::layers::Per;
use tower_policy::{PolicyOptions, PolicyService, ResponseBody};

use super::prelude::*;

type Inner = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;
pub type Answer = Result<Response<ResponseBody<Body>>, PolicyError<BoxError>>;

/// How the dependency answers. Status 0 is an error, and 1 a panic.
#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: &'static str,
    takes: f64,
    body: Option<Arc<Mutex<Option<Body>>>>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: "", takes: 0.0, body: None }
    }

    /// A 200 with these lines of headers.
    pub fn with(headers: &'static str) -> Self {
        Self::status(200).and(headers)
    }

    pub fn and(self, headers: &'static str) -> Self {
        Self { headers, ..self }
    }

    pub fn after(self, takes: f64) -> Self {
        Self { takes, ..self }
    }

    /// The first such reply has this body in place of its number.
    pub fn body(self, body: impl Into<Body>) -> Self {
        Self { body: Some(Arc::new(Mutex::new(Some(body.into())))), ..self }
    }
}

#[derive(Clone)]
pub struct Origin {
    pub registry: Registry,
    client: PolicyService<Inner>,
    state: Arc<Mutex<(Reply, Vec<Parts>)>>,
}

impl Origin {
    pub fn new(tables: &str, reply: Reply) -> Self {
        let (registry, state) = (registry(tables), Arc::new(Mutex::new((reply, Vec::new()))));
        // The client is not a bare one, so it has to say who shares.
        let share = |options: &mut PolicyOptions| {
            if let Some(cache) = &mut options.cache {
                cache.per.get_or_insert(Per::Policy);
            }
        };
        registry.define("p", move |policy| policy.options(share)).unwrap();
        let shared = state.clone();
        let inner = service_fn(move |request: Request<Body>| {
            let (reply, seen) = &mut *shared.lock();
            seen.push(request.into_parts().0);
            let (reply, number) = (reply.clone(), seen.len());
            let body = reply.body.as_ref().and_then(|body| body.lock().take());
            async move {
                wait(reply.takes).await;
                match reply.status {
                    0 => return Err("it is down".into()),
                    1 => panic!("the dependency panics, as the test asked"),
                    _ => {}
                }
                let mut response = Response::builder().status(reply.status);
                for (name, value) in lines(reply.headers) {
                    response = response.header(name, value);
                }
                Ok(response.body(body.unwrap_or_else(|| number.to_string().into()))?)
            }
        });
        Self { client: registry.layer("p").layer(Inner::new(inner)), registry, state }
    }

    pub fn now(&self, reply: Reply) {
        self.state.lock().0 = reply;
    }

    pub fn calls(&self) -> usize {
        self.state.lock().1.len()
    }

    /// A header of the last request that it got.
    pub fn last_had(&self, name: &str) -> Option<String> {
        Some(self.state.lock().1.last()?.headers.get(name)?.to_str().unwrap().into())
    }

    pub fn send(&self, request: Builder) -> impl Future<Output = Answer> + Send + use<> {
        self.client.send(request.body(Body::empty()).unwrap())
    }

    /// The body of a 200, or else the status or the code of the give-up.
    pub fn ask(&self, request: Builder) -> impl Future<Output = String> + Send + use<> {
        let sent = self.send(request);
        async {
            match sent.await {
                Ok(response) if response.status() == 200 => text(response.into_body()).await,
                Ok(response) => response.status().as_str().into(),
                Err(error) => error.code().into(),
            }
        }
    }

    pub fn get(&self) -> impl Future<Output = String> + Send + use<> {
        self.ask(get(""))
    }

    /// What so many callers get who all ask now, each on a task of its own.
    pub async fn crowd(&self, count: usize) -> Vec<String> {
        let tasks = (0..count).map(|_| tokio::spawn(self.get()));
        join_all(tasks).await.into_iter().map(Result::unwrap).collect()
    }
}

fn lines(headers: &str) -> impl Iterator<Item = (&str, &str)> {
    headers.lines().map(|line| line.split_once(": ").unwrap())
}

pub fn request(method: &str, url: &str, headers: &str) -> Builder {
    let request = Request::builder().method(method).uri(url);
    lines(headers).fold(request, |request, (name, value)| request.header(name, value))
}

pub fn get(headers: &str) -> Builder {
    request("GET", "http://rates/eur", headers)
}
