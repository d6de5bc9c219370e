//! gRPC, between a real tonic client and server.

mod faults;
mod rig;

use crate::support::observe::Metrics;
use crate::support::{BREAKER, eventually, retries, secs};
use rig::Rig;
use tonic::Code::{DeadlineExceeded, NotFound, ResourceExhausted, Unavailable};
use tonic::{Code, Request};

fn retrying() -> String {
    format!("{BREAKER}{}http.idempotent_grpc_methods = ['test.Strings/Get']\n", retries(1, "0s"))
}

fn said(code: Code, message: &str) -> (Code, String) {
    (code, message.to_owned())
}

/// The same policy on the client, and then on the server.
async fn on_each_side(tables: &str) -> [Rig; 2] {
    [Rig::new(tables, None).await, Rig::new("", Some(tables)).await]
}

#[tokio::test]
async fn a_status_in_the_headers_is_retried_if_the_method_is_allowed() {
    for rig in on_each_side(&retrying()).await {
        assert_eq!(
            (rig.outcome("Get", "head 14").await, rig.calls()),
            (said(Unavailable, "RETRY_EXHAUSTED"), 2)
        );
        assert_eq!(
            (rig.outcome("Pay", "head 8").await, rig.calls()),
            (said(ResourceExhausted, "as asked"), 3)
        );
    }
}

#[tokio::test]
async fn a_status_in_the_trailers_is_a_fault_with_no_retry_and_each_method_has_its_circuit() {
    for rig in on_each_side(&retrying()).await {
        for expected in ["as asked", "as asked", "CIRCUIT_BROKEN"] {
            assert_eq!(rig.outcome("Get", "tail 14").await, said(Unavailable, expected));
        }
        assert_eq!((rig.calls(), rig.outcome("Other", "hello").await.0), (2, Code::Ok));
    }
}

#[tokio::test]
async fn other_codes_are_neither_retried_nor_counted() {
    for rig in on_each_side(&retrying()).await {
        for message in ["head 5", "tail 5"].repeat(2) {
            assert_eq!(rig.outcome("Get", message).await.0, NotFound);
        }
        assert_eq!(rig.calls(), 4);
    }
}

#[tokio::test]
async fn any_method_is_retried_after_a_connect_failure() {
    let (metrics, (socket, url)) = (Metrics::record(), crate::support::servers::closed_port());
    let rig =
        Rig { channel: rig::channel(url, &retries(1_000, "10ms")), timeouts: Default::default() };
    let start_late = async {
        eventually("a connection was refused", async || {
            metrics.sum("retry_attempts_total", "") > 0.0
        })
        .await;
        rig::serve_on(socket.listen(8).unwrap(), None)
    };
    let ((code, _), served) = tokio::join!(rig.outcome("Pay", "hello"), start_late);
    assert_eq!((code, served.lines().len()), (Code::Ok, 1));
}

#[tokio::test]
async fn give_ups_have_their_codes_and_a_generated_client_takes_the_layer() {
    for rig in on_each_side("rate_limiter = { max_requests = 1, per = 'operation' }").await {
        let mut health = tonic_health::pb::health_client::HealthClient::new(rig.channel);
        health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap();
        let refused =
            health.check(tonic_health::pb::HealthCheckRequest::default()).await.unwrap_err();
        assert_eq!(refused.code(), ResourceExhausted);
    }
    for rig in on_each_side(&format!("{BREAKER}timeout = '50ms'")).await {
        for expected in [
            said(DeadlineExceeded, "TIMEOUT"),
            said(DeadlineExceeded, "TIMEOUT"),
            said(Unavailable, "CIRCUIT_BROKEN"),
        ] {
            assert_eq!(rig.outcome("Get", "hang").await, expected);
        }
    }
}

#[tokio::test]
async fn a_client_sends_the_lesser_of_its_own_and_the_requests_deadline() {
    let rig = Rig::new("timeout = '90s'", None).await;
    for asked in [None, Some(50.0), Some(1_000.0)] {
        let mut request = Request::new("hello".to_owned());
        asked.inspect(|seconds| request.set_timeout(secs(*seconds)));
        rig.call("Get", request).await.unwrap();
    }
    for (sent, most) in rig.timeouts.lines().iter().zip([90, 50, 90]) {
        let micros: u32 = sent.strip_suffix('u').unwrap().parse().unwrap();
        assert!((most - 20..=most).contains(&(micros / 1_000_000)), "{sent}");
    }
}

#[tokio::test]
async fn a_deadline_that_the_caller_chose_is_kept_and_opens_no_circuit() {
    let rig = Rig::new(BREAKER, Some(BREAKER)).await;
    for _ in 0..10 {
        let mut request = Request::new("hang".to_owned());
        request.set_timeout(secs(0.02));
        assert_eq!(rig.call("Get", request).await.unwrap_err().code(), DeadlineExceeded);
    }
    for junk in ["soon", "-1S", "99999999999999999999H", "99999999H"] {
        let mut request = Request::new("hello".to_owned());
        request.metadata_mut().insert("grpc-timeout", junk.parse().unwrap());
        rig.call("Get", request).await.unwrap();
    }
}

#[tokio::test]
async fn a_handlers_own_give_up_is_neither_retried_nor_counted_and_shows_no_secret() {
    let rig = Rig::new("", Some(&retrying())).await;
    for calls in 1..=3 {
        let status = rig.call("Get", "nested".to_owned()).await.unwrap_err();
        assert_eq!(
            (status.code(), status.message(), rig.calls()),
            (Unavailable, "RETRY_EXHAUSTED: Every attempt failed.", calls)
        );
    }
}

#[tokio::test]
async fn a_bidirectional_stream_is_never_delayed() {
    let tables = format!("{}hedging.delay = 0\nbulkhead.per = 'policy'", retrying());
    let rig = Rig::new(
        &tables,
        Some(&tables.replace("'policy'", "'client_ip'\nhttp.trusted_proxies = []")),
    )
    .await;
    let (sender, mut messages) = tokio::sync::mpsc::unbounded_channel();
    sender.send("0".to_owned()).unwrap();
    let messages = futures_util::stream::poll_fn(move |cx| messages.poll_recv(cx));
    let mut replies = rig.stream("Get", Request::new(messages)).await.unwrap();
    // Each message is sent only once the one before it has come back.
    for number in 0..5 {
        assert_eq!(replies.message().await.unwrap().unwrap(), number.to_string());
        sender.send((number + 1).to_string()).unwrap();
    }
    assert_eq!(rig.calls(), 1);
}

#[tokio::test]
async fn execute_judges_a_status_by_its_code() {
    let policy = crate::support::policy(&retries(1, "0s"));
    for (code, expected) in [(Unavailable, "RETRY_EXHAUSTED"), (NotFound, "INNER")] {
        let error = policy
            .execute(|_| async { Err::<(), _>(tonic::Status::new(code, "")) })
            .await
            .unwrap_err();
        assert_eq!((error.code(), tonic::Status::from(error).code()), (expected, code));
    }
}
