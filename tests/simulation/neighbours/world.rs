//! Plays a scenario on the paused clock, and writes down how each ordinary call ends.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};

use super::application::Application;
use super::dependency::Running;
use super::draw::{Call, Habit, Scenario};

pub struct Ending {
    pub result: Result<(), String>,
    pub took: Duration,
}

/// Runs the scenario's ordinary calls beside these others, and returns their endings in order.
pub fn run(scenario: &Scenario, others: &[Call]) -> Vec<Ending> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let (application, began) = (Application::new(scenario), Instant::now());
        let spawn = |call: &Call| tokio::spawn(make(application.clone(), call.clone(), began));
        let ordinary: Vec<_> = scenario.ordinary.iter().map(spawn).collect();
        let others: Vec<_> = others.iter().map(spawn).collect();
        let mut endings = Vec::new();
        for task in ordinary {
            endings.push(task.await.unwrap());
        }
        for task in others {
            task.abort();
            assert!(!task.await.is_err_and(|error| error.is_panic()));
        }
        endings
    })
}

async fn make(application: Application, call: Call, began: Instant) -> Ending {
    let at = began + call.at;
    sleep_until(at).await;
    let patience = match call.habit {
        Habit::LeavesAfter(patience) => patience,
        _ => Duration::from_secs(3_600),
    };
    let running = Arc::new(Running { call, attempts: 0.into() });
    let mut future = pin!(application.call(running.clone()));
    let seeded = poll_fn(|cx| {
        // The policy draws its jitter from the thread's generator, which other calls use too.
        fastrand::seed((!running.call.seed).wrapping_add(running.attempts.load(Relaxed)));
        future.as_mut().poll(cx)
    });
    let result = timeout(patience, seeded).await.unwrap_or_else(|_| Err("no answer".into()));
    Ending { result, took: at.elapsed() }
}
