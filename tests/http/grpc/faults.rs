//! Which statuses and broken streams count, and what the two ends tell each other of retries.

use tokio::net::TcpListener;
use tonic::Code;

use super::rig::{self, Rig};
use crate::support::observe::{Log, Metrics};
use crate::support::servers::go_away;
use crate::support::{BREAKER, code, policy, retries};

#[tokio::test]
async fn internal_and_data_loss_count_and_pass_while_exhausted_and_unknown_are_neutral() {
    for (number, counts) in [(13, true), (15, true), (8, false), (2, false)] {
        for place in ["head", "tail"] {
            let (metrics, rig) = (Metrics::record(), Rig::new(BREAKER, None).await);
            let asked = (Code::from_i32(number), "as asked".into());
            for _ in 0..2 {
                assert_eq!(rig.outcome("Get", &format!("{place} {number}")).await, asked);
            }
            if counts && place == "head" {
                assert_eq!(metrics.sum("executions_total", "failure"), 2.0);
            }
            let is_open = rig.outcome("Get", "fine").await.1 == "CIRCUIT_BROKEN";
            assert_eq!(is_open, counts, "{place} {number}");
        }
    }
}

#[tokio::test]
async fn a_servers_refusal_carries_its_wait_as_pushback() {
    let rig = Rig::new("", Some("rate_limiter = { max_requests = 1, window = '1h' }")).await;
    rig.call("Get", String::from("fine")).await.unwrap();
    let refusal = rig.call("Get", String::from("fine")).await.unwrap_err();
    let pushback = refusal.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap();
    assert!((3_500_000..=3_600_000).contains(&pushback.parse().unwrap()));

    // It is past `max_delay`, so a closure that meets it is not retried.
    let call = policy(&retries(1, "0s")).execute(async |_| Err::<(), _>(refusal.clone()));
    assert_eq!(code(call.await), "INNER");
}

/// Resets the first stream of each connection, and logs the attempt header of every stream.
async fn resetting(reason: h2::Reason, attempts: Log) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((request, mut respond))) = connection.accept().await {
            attempts.push(format!("{:?}", request.headers().get("grpc-previous-rpc-attempts")));
            if attempts.lines().len() == 1 {
                respond.send_reset(reason);
            } else {
                let status = tonic::Status::not_found("served").into_http::<()>();
                respond.send_response(status, true).unwrap();
            }
        }
    });
    url
}

#[tokio::test]
async fn an_unlisted_method_goes_again_after_a_refused_stream_and_says_so() {
    let attempts = Log::default();
    let url = resetting(h2::Reason::REFUSED_STREAM, attempts.clone()).await;
    let rig = Rig { channel: rig::channel(url, &retries(1, "0s")), timeouts: Log::default() };
    assert_eq!(rig.outcome("Put", "fine").await.1, "served");
    assert_eq!(attempts.lines(), ["None", "Some(\"1\")"]);
}

#[tokio::test]
async fn a_reset_that_tonic_reports_as_unknown_is_a_fault() {
    let url = resetting(h2::Reason::STREAM_CLOSED, Log::default()).await;
    // An unlisted method is a write, which the policy around it would not repeat.
    let channel = rig::channel(url, "http.idempotent_grpc_methods = ['test.Strings/Get']");
    let (rig, codes) = (Rig { channel, timeouts: Log::default() }, Log::default());
    let call = policy(&retries(1, "0s")).execute(async |_| {
        let result = rig.call("Get", String::from("fine")).await;
        result.inspect_err(|status| codes.push(format!("{:?}", status.code())))
    });
    assert_eq!(call.await.unwrap_err().into_inner().unwrap().code(), Code::NotFound);
    assert_eq!(codes.lines().len(), 2);

    let reset = tonic::Status::from_error(Box::new(h2::Error::from(h2::Reason::STREAM_CLOSED)));
    let call = policy(&retries(1, "0s")).execute(async |_| Err::<(), _>(reset.clone()));
    assert_eq!(code(call.await), "RETRY_EXHAUSTED", "{reset:?}");
}

#[tokio::test]
async fn unlisted_methods_survive_a_server_that_keeps_going_away_gracefully() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let served = Log::default();
    let log = served.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let (mut connection, log) = (h2::server::handshake(socket).await.unwrap(), log.clone());
            tokio::spawn(async move {
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    log.push("call");
                    let status = tonic::Status::not_found("served").into_http::<()>();
                    respond.send_response(status, true).unwrap();
                    connection.graceful_shutdown();
                }
            });
        }
    });
    let rig = Rig { channel: rig::channel(url, &retries(100, "1ms")), timeouts: Log::default() };
    let caller = async || {
        for _ in 0..10 {
            assert_eq!(rig.outcome("Put", "fine").await.1, "served");
        }
    };
    futures_util::future::join_all((0..8).map(|_| caller())).await;
    assert_eq!(served.lines().len(), 80);
}

#[tokio::test]
async fn an_unlisted_method_that_a_graceful_goaway_left_out_goes_again() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        go_away(listener.accept().await.unwrap().0, 0, h2::Reason::NO_ERROR).await;
        rig::serve_on(listener, None)
    });
    let rig = Rig { channel: rig::channel(url, &retries(2, "20ms")), timeouts: Log::default() };
    assert_eq!(rig.outcome("Put", "fine").await.0, Code::Ok);
}
