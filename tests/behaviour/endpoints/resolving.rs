//! `resolve_every`.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tower_policy::Resolve;

use super::prelude::*;

const RESOLVING: &str =
    "endpoints = { urls = ['http://rates:81'], resolve_every = '1s', balance = 'weighted' }\n";

/// It takes 100 ms, and answers with these hosts of 10.0.0.0, or else as the one word says.
#[derive(Clone, Default)]
struct Directory(Arc<Mutex<&'static str>>, Log);

impl Resolve for Directory {
    async fn resolve(&self, host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
        self.1.push(host);
        sleep(secs(0.1)).await;
        let answer = *self.0.lock();
        match answer {
            "fails" => Err(io::Error::other("no such name")),
            "hangs" => std::future::pending().await,
            "panics" => panic!("the resolver panics, as the test asked"),
            _ => Ok(answer.bytes().map(|digit| ([10, 0, 0, digit - b'0'], port).into()).collect()),
        }
    }
}

fn start(tables: &str, answer: &'static str) -> (Replicas, Directory) {
    let (replicas, directory) = (Replicas::under(tables), Directory::default());
    *directory.0.lock() = answer;
    let resolver = directory.clone();
    replicas.registry.define("p", |policy| policy.resolver(resolver)).unwrap();
    (replicas, directory)
}

#[tokio::test(start_paused = true)]
async fn an_answer_grows_shrinks_empties_and_fails() {
    let (replicas, directory) = start(RESOLVING, "1");
    assert_eq!(replicas.get().await, (200, 0.11), "the first call waits for the look-up");
    let cases = [
        ("3121", [20; 3]),
        ("23", [0, 30, 30]),
        ("", [0, 30, 30]),
        ("fails", [0, 30, 30]),
        ("hangs", [0, 30, 30]),
        ("panics", [0, 30, 30]),
        ("1", [60, 0, 0]),
    ];
    for (answer, expected) in cases {
        *directory.0.lock() = answer;
        assert_eq!(replicas.failures(700).await, 0);
        replicas.traffic(60).await;
        let sent = replicas.sent(["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
        assert!(
            sent.iter().zip(expected).all(|(sent, expected)| sent.abs_diff(expected) <= 2),
            "{answer}: {sent:?}"
        );
    }
    assert_eq!(replicas.statuses()[0].name, "http://rates:81 at 10.0.0.1:81");
}

#[tokio::test(start_paused = true)]
async fn until_a_look_up_succeeds_the_name_itself_is_the_endpoint() {
    for (answer, waits) in [("fails", 0.11), ("panics", 0.11), ("hangs", 5.01)] {
        let (replicas, _) = start(RESOLVING, answer);
        assert_eq!([replicas.get().await, replicas.get().await], [(200, waits), (200, 0.01)]);
        assert_eq!(replicas.sent(["rates"]), [2]);
    }
}

#[tokio::test(start_paused = true)]
async fn state_and_isolation_stay_across_look_ups_and_reloads() {
    let tables = RESOLVING.replace(" }", ", ejection.break_duration = '1m' }");
    let (replicas, directory) = start(&tables, "12");
    replicas.set("10.0.0.2", Fails(1.0)).traffic(100).await;
    *directory.0.lock() = "321";
    replicas.reload(&format!("{tables}timeout = '1s'"));
    assert_eq!((replicas.failures(300).await, replicas.states()), (0, vec![Closed, Open, Closed]));

    replicas.registry.isolate_endpoint("p", "http://rates:81/").unwrap();
    *directory.0.lock() = "14";
    assert_eq!((replicas.failures(300).await, replicas.states()), (300, vec![Isolated; 2]));
    replicas.registry.close_endpoint("p", "http://rates:81 at 10.0.0.4:81").unwrap();
    assert_eq!((replicas.failures(10).await, replicas.sent(["10.0.0.4"])), (0, [10]));
}

#[tokio::test(start_paused = true)]
async fn look_ups_go_on_without_calls_and_end_with_their_policy() {
    let (replicas, directory) = start(RESOLVING, "1");
    replicas.get().await;
    sleep(secs(11.0)).await;
    assert_eq!(directory.1.lines(), ["rates"; 11]);
    drop(replicas);
    sleep(secs(2.0)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_older_than_a_reload_has_the_new_names_looked_up() {
    let waits_for_a_retry = format!("{}endpoints.urls = ['http://old']", retries(1, "100ms"));
    for (tables, took) in [(RESOLVING, 0.16), (&waits_for_a_retry, 0.21)] {
        let (replicas, _) = start(tables, "1");
        let reload = async {
            sleep(secs(0.05)).await;
            replicas.reload(&RESOLVING.replace("rates", "other"));
        };
        assert_eq!(tokio::join!(replicas.set("old", Fails(1.0)).get(), reload).0, (200, took));
    }
}

#[tokio::test]
async fn the_systems_resolver_leads_to_the_address_with_the_name_as_host() {
    let upstream = Upstream::start(|_| "hello").await;
    let url = upstream.url.replace("127.0.0.1", "localhost");
    let registry = registry(&format!(
        "retry = {{}}\nendpoints = {{ urls = ['{url}'], resolve_every = '5s' }}"
    ));
    let response = registry.layer("p").layer(client()).send(get("http://p/a")).await.unwrap();
    assert_eq!(response.url().as_str(), format!("{}/a", upstream.url));
    assert_eq!(upstream.seen()[0].0.headers["host"], url["http://".len()..]);
}

#[test]
fn outside_a_runtime_a_name_is_one_endpoint() {
    let policy = registry(RESOLVING).policy("p");
    let endpoint =
        policy.execute_blocking(|attempt| attempt.endpoint().cloned().ok_or(())).unwrap();
    assert_eq!((endpoint.host(), endpoint.address()), ("rates", None));
}
