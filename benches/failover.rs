//! Three replicas behind the example gateway and behind HAProxy, over loopback. It prints the
//! tables of `docs/performance.md`, and needs `haproxy` and a release build of the gateway.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use futures_util::future::join_all;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use support::daemon::reserve_port;
use support::gateway::{Gateway, proxy_config};
use support::servers::client;
use support::{Clock, eventually, secs};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

const RUNS: usize = 5;

#[derive(Clone, Copy, Default)]
enum Mood {
    #[default]
    Well,
    Fails,
    Hangs,
    Slow,
}

#[derive(Default)]
struct Record {
    moods: [Mood; 3],
    sent: [usize; 3],
    /// How often each POST has arrived, by its path.
    posts: HashMap<String, u32>,
}

type Shared = Arc<Mutex<Record>>;

/// To abort the task is to kill the replica, with all its connections.
fn serve(listener: TcpListener, number: usize, record: Shared) -> JoinHandle<()> {
    let app = axum::Router::new().fallback(async move |request: Request| {
        let mood = {
            let mut record = record.lock();
            record.sent[number] += 1;
            if request.method() == Method::POST {
                *record.posts.entry(request.uri().path().into()).or_default() += 1;
            }
            record.moods[number]
        };
        match mood {
            Mood::Fails => return StatusCode::INTERNAL_SERVER_ERROR,
            Mood::Hangs => std::future::pending().await,
            Mood::Slow => sleep(secs(0.4)).await,
            Mood::Well => sleep(secs(0.01)).await,
        }
        StatusCode::OK
    });
    tokio::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            let (stream, service) =
                (listener.accept().await.unwrap().0, TowerToHyperService::new(app.clone()));
            connections.spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    })
}

struct Rig {
    url: String,
    record: Shared,
    replicas: Vec<(SocketAddr, JoinHandle<()>)>,
    _proxy: (Option<Gateway>, Option<Child>),
}

impl Rig {
    async fn start(is_ours: bool) -> Self {
        let (record, mut replicas) = (Shared::default(), Vec::new());
        for number in 0..3 {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            replicas
                .push((listener.local_addr().unwrap(), serve(listener, number, record.clone())));
        }
        let addresses: Vec<_> = replicas.iter().map(|(address, _)| *address).collect();
        let (url, _proxy) = if is_ours {
            let gateway = gateway(&addresses).await;
            (gateway.url.clone(), (Some(gateway), None))
        } else {
            let (url, process) = haproxy(&addresses).await;
            (url, (None, Some(process)))
        };
        let this = Self { url, record, replicas, _proxy };
        this.load(Method::GET, 100, 2).await;
        this.record.lock().sent = [0; 3];
        this
    }

    /// How many calls failed, and how many took more than 200 ms.
    async fn load(&self, method: Method, rate: u32, seconds: u32) -> [usize; 2] {
        let (client, clock) = (client(), Clock::start());
        let calls = join_all((0..rate * seconds).map(async |call| {
            clock.at(f64::from(call) / f64::from(rate)).await;
            let (began, request) =
                (Clock::start(), client.request(method.clone(), format!("{}/{call}", self.url)));
            let answer = request.timeout(secs(10.0)).send().await;
            [!answer.is_ok_and(|answer| answer.status() == 200), began.now() > 0.2]
        }));
        let calls = calls.await;
        [0, 1].map(|which| calls.iter().filter(|call| call[which]).count())
    }

    /// Kills each replica in turn, for a second.
    async fn restart_all(&self) {
        let mut restarted = Vec::new();
        for (number, (address, task)) in self.replicas.iter().enumerate() {
            sleep(secs(1.0)).await;
            task.abort();
            sleep(secs(1.0)).await;
            restarted.push(serve(
                TcpListener::bind(address).await.unwrap(),
                number,
                self.record.clone(),
            ));
        }
    }
}

async fn gateway(replicas: &[SocketAddr]) -> Gateway {
    let urls: Vec<_> = replicas.iter().map(|address| format!("http://{address}")).collect();
    let tables = format!("extends = 'standard'\nattempt_timeout = '1s'\nendpoints.urls = {urls:?}");
    Gateway::start(Some(&proxy_config("http://replicas", "upstream_policy = 'p'", &tables))).await
}

async fn haproxy(replicas: &[SocketAddr]) -> (String, Child) {
    let ((_reserved, port), file) = (reserve_port(), tempfile::NamedTempFile::new().unwrap());
    let server = |(number, address)| {
        format!("server r{number} {address} check observe layer7 rise 1 downinter 500ms\n")
    };
    let servers: String = replicas.iter().enumerate().map(server).collect();
    let config = format!(
        "global\nmaxconn 1000\nlisten replicas\nbind 127.0.0.1:{port}\nmode http\nbalance leastconn\n\
         timeout connect 1s\ntimeout server 1s\ntimeout client 30s\n\
         retries 3\nretry-on all-retryable-errors\noption redispatch 1\n\
         http-request disable-l7-retry if METH_POST\n{servers}"
    );
    std::fs::write(&file, config).unwrap();
    let mut command = Command::new("haproxy");
    let process = command.args(["-q", "-db", "-f"]).arg(file.path()).kill_on_drop(true).spawn();
    let process = process.unwrap_or_else(|error| panic!("haproxy does not start: {error}"));
    eventually("haproxy listens", async || TcpStream::connect(("127.0.0.1", port)).await.is_ok())
        .await;
    (format!("http://127.0.0.1:{port}"), process)
}

/// The median of each figure, and its worst.
async fn cell(run: impl AsyncFn() -> [usize; 3]) -> String {
    let mut runs = Vec::new();
    for _ in 0..RUNS {
        runs.push(run().await);
    }
    let figures = [0, 1, 2].map(|which| {
        runs.sort_by_key(|run| run[which]);
        format!("{} ({})", runs[RUNS / 2][which], runs[RUNS - 1][which])
    });
    figures.join(", ")
}

#[tokio::main]
async fn main() {
    println!("| One replica: failed, slow, sent to it | HAProxy | The gateway |\n|---|---|---|");
    for (name, mood) in
        [("answers 500 at once", Mood::Fails), ("hangs", Mood::Hangs), ("takes 400 ms", Mood::Slow)]
    {
        let run = async |is_ours| {
            let rig = Rig::start(is_ours).await;
            rig.record.lock().moods[1] = mood;
            let [failed, slow] = rig.load(Method::GET, 100, 6).await;
            [failed, slow, rig.record.lock().sent[1]]
        };
        println!("| {name} | {} | {} |", cell(|| run(false)).await, cell(|| run(true)).await);
    }

    let run = async |is_ours| {
        let rig = Rig::start(is_ours).await;
        let (gets, posts, ()) = tokio::join!(
            rig.load(Method::GET, 300, 7),
            rig.load(Method::POST, 100, 7),
            rig.restart_all()
        );
        [gets[0], posts[0], rig.record.lock().posts.values().filter(|times| **times > 1).count()]
    };
    println!(
        "\n| GETs failed, POSTs failed, POSTs sent twice | HAProxy | The gateway |\n|---|---|---|"
    );
    println!(
        "| a rolling restart | {} | {} |",
        cell(|| run(false)).await,
        cell(|| run(true)).await
    );
}
