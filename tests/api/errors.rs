use std::io;
use std::time::Duration;

use axum::response::IntoResponse;
use http::StatusCode;
use tower_policy::*;

use crate::support::{policy, secs};
use crate::{is_error, is_shareable};

fn describe_fault(fault: &Fault<u8>) -> String {
    match fault {
        Fault::Error(error) => error.to_string(),
        Fault::Status { status, retry_after, .. } => {
            format!("{} {:?}", status.as_u16(), retry_after.map(Duration::from))
        }
        Fault::Grpc { code, .. } => u8::to_string(code),
        Fault::Timeout { limit, scope: TimeoutScope::Total | TimeoutScope::Attempt, .. } => {
            limit.as_secs().to_string()
        }
        Fault::Value | Fault::Injected => fault.to_string(),
        _ => String::new(),
    }
}

fn describe(
    error: PolicyError<u8>,
) -> (Option<Origin>, Option<u32>, Option<Duration>, Option<String>) {
    use PolicyError::*;
    match error {
        RetryExhausted { origin, calls: count, last, .. }
        | HedgingExhausted { origin, attempts: count, last, .. } => {
            (Some(origin), Some(count), None, Some(describe_fault(&last)))
        }
        CircuitBroken { origin, retry_after, .. } => (Some(origin), None, retry_after, None),
        Timeout { origin, limit, scope, .. } => {
            (Some(origin), None, Some(limit), Some(format!("{scope:?}")))
        }
        BulkheadRejected { origin, limit, .. } => (Some(origin), Some(limit), None, None),
        RateLimitRejected { origin, limit, window, retry_after, .. } => {
            (Some(origin), Some(limit), Some(window - retry_after), None)
        }
        CommitUnknown { origin, cause: fault, .. } | Fault { origin, fault, .. } => {
            (Some(origin), None, None, Some(describe_fault(&fault)))
        }
        MissingPeerAddress { origin, .. } => (Some(origin), None, None, None),
        Inner(error) => (None, None, None, Some(error.to_string())),
        _ => (None, None, None, None),
    }
}

#[tokio::test(start_paused = true)]
async fn a_give_up_is_data_a_response_and_a_status() {
    let error = policy("retry = {}")
        .operation("op")
        .execute(async |_| Err::<(), _>(9u8))
        .await
        .unwrap_err();
    assert_eq!(describe(error.clone()), (error.origin().cloned(), Some(4), None, Some("9".into())));
    assert_eq!(
        error.origin().map(|origin| (origin.policy(), origin.operation())),
        Some(("p", Some("op")))
    );
    assert_eq!(
        (error.code(), error.retry_after(), error.inner()),
        ("RETRY_EXHAUSTED", None, Some(&9))
    );
    let statuses =
        [error.status(), error.to_response().status(), error.clone().into_response().status()];
    assert_eq!(statuses, [503; 3]);
    assert_eq!(tonic::Status::from(error.clone()).code(), tonic::Code::Unavailable);
    let nested: PolicyError<PolicyError<u8>> = PolicyError::Inner(error);
    assert_eq!(nested.flatten().map_inner(u32::from).into_inner(), Some(9));
    let _: PolicyError<io::Error> = io::Error::other("").into();
    is_error::<PolicyError<BoxError>>();
}

#[allow(dead_code, reason = "it need only compile")]
fn give_ups_are_made_and_found(error: PolicyError<u8>) {
    let _: [PolicyError<u8>; 4] = [
        PolicyError::retry_exhausted("p", 1, 0),
        PolicyError::circuit_broken("p", None),
        PolicyError::timeout("p", secs(1.0)),
        PolicyError::rate_limited("p", secs(1.0)),
    ];
    if let Some(found) = GiveUp::find(&error) {
        let _: (StatusCode, &str, Option<Duration>) =
            (found.status(), found.detail(), found.retry_after());
        let _ = found.into_response();
    }
    match error {
        PolicyError::Overloaded { origin, retry_after, .. } => drop((origin, retry_after)),
        PolicyError::MissingEndpointClient { origin, .. } => drop(origin),
        PolicyError::UnlistedHost { origin, .. } => drop(origin),
        PolicyError::Fault { fault: Fault::Shared, origin, .. } => drop(origin),
        _ => {}
    }
    is_error::<GiveUp>();
    is_error::<NotReady>();
    is_shareable::<(Nesting, RenderLayer, Cost, Plan, Priority, Endpoint)>();
}
