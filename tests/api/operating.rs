use serde_json::json;
use tower_policy::status::{
    BulkheadStatus, CircuitStatus, Finding, FindingKind, PolicyReport, PolicyStatus, Report,
    Second, Snapshot, StoreStatus,
};
use tower_policy::{Admin, BoxError, CircuitState, Config, ConfigError, ControlError, Registry};

use crate::support::{registry, secs};
use crate::{is_error, is_shareable};

/// Checks that a value has these fields, and that its JSON has each under the same name.
macro_rules! has {
    ($value:expr, $type:ident { $($field:ident),* }) => {{
        let (value, all) = (&$value, json!($value));
        let $type { $($field,)* .. } = value;
        $(assert!(all.get(stringify!($field)).is_some_and(|member| *member == json!($field) || member.is_string()));)*
    }};
}

#[tokio::test(start_paused = true)]
async fn status_is_fields_and_json() -> Result<(), BoxError> {
    let registry = registry("circuit_breaker = {}\nbulkhead = {}\nchaos = {}");
    registry.use_store(crate::store::Memory::default())?;
    let _: axum::Router = Admin::new(&registry).token("t").router();
    registry
        .close_circuit("p", None)
        .and(registry.reset_circuit("p", None))
        .and(registry.isolate_circuit("p", None))?;
    tokio::time::sleep(secs(1.0)).await;

    let (snapshot, report) = (registry.snapshot(), registry.check());
    let policy = &snapshot.policies[0];
    has!(snapshot, Snapshot { policies, store, reloads, reload_error });
    has!(snapshot.store.as_ref().unwrap(), StoreStatus { options, is_connected });
    has!(
        policy,
        PolicyStatus {
            name,
            is_defined,
            strategies,
            options,
            circuits,
            circuits_not_listed,
            bulkhead,
            traffic
        }
    );
    has!(policy.circuits[0], CircuitStatus { name, state, retry_after_ms });
    has!(policy.bulkhead.as_ref().unwrap(), BulkheadStatus { running, queued });
    has!(policy.traffic[0], Second { calls, failures, give_ups, p50_ms, p99_ms });
    has!(report, Report { policies, store });
    has!(
        report.policies[0],
        PolicyReport {
            name,
            strategies,
            options,
            worst_case,
            worst_case_with_retry_after,
            most_calls,
            warnings
        }
    );
    has!(report.policies[0].warnings[0], Finding { kind, message });
    Ok(())
}

#[test]
fn words_keep_their_spelling() {
    use CircuitState::*;
    use FindingKind::*;
    assert_eq!(
        json!([Closed, Open, HalfOpen, Isolated]),
        json!(["closed", "open", HalfOpen.to_string(), "isolated"])
    );
    assert_eq!(
        json!([
            RetriesDoNotFit,
            HedgeNeverFires,
            AttemptTimeoutTooLong,
            SlowCallNeverSeen,
            ChaosOn,
        ]),
        json!([
            "retries_do_not_fit",
            "hedge_never_fires",
            "attempt_timeout_too_long",
            "slow_call_never_seen",
            "chaos_on",
        ])
    );
    let _ =
        [ControlError::UnknownPolicy, ControlError::UnknownCircuit, ControlError::PolicyIsolated];
    let _: [fn(&Registry) -> Result<(), ConfigError>; 3] =
        [Registry::reload, Registry::watch, |it| it.apply(Config::default())];
    let _: (String, Report) = (Config::json_schema(), Config::default().check());
    is_error::<ControlError>();
    is_shareable::<(Admin, Config, Snapshot, Report)>();
}
