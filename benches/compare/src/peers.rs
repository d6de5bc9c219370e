//! The same five strategies from other crates.

use std::sync::Arc;
use std::time::Duration;

use recloser::{AsyncRecloser, Recloser};
use tower::{ServiceBuilder, ServiceExt};

use crate::by_hand::{PER_SECOND, SLOTS, TIMEOUT, limits};
use crate::measure::Case;
use crate::work;

pub fn by_hand() -> Case {
    let stack = Arc::new((limits(), AsyncRecloser::from(Recloser::default())));
    Case::new("by hand", stack, async |stack| {
        let stack = stack.clone();
        let ((limiter, slots), breaker) = &*stack;
        let retried = async {
            let mut retries = 0;
            loop {
                match work(1).await {
                    Err(_) if retries < 3 => retries += 1,
                    result => break result,
                }
            }
        };
        let admitted = async {
            let _slot = slots.try_acquire().ok()?;
            breaker.call(retried).await.ok()
        };
        limiter.check().is_ok()
            && matches!(tokio::time::timeout(TIMEOUT, admitted).await, Ok(Some(_)))
    })
}

pub fn seatbelt() -> Case {
    use layered::{Execute, Service, Stack};
    use seatbelt::{
        RecoveryInfo, ResilienceContext, breaker::Breaker, retry::Retry, timeout::Timeout,
    };

    type Answer = Result<u64, ()>;
    let judge = |answer: &Answer| {
        if answer.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    };
    // Its clock is driven by a task, whose runtime has to outlive the measurement.
    let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
    let _entered = runtime.enter();
    let context = ResilienceContext::<u64, Answer>::new(tick::Clock::new_tokio());
    let stack = (
        Timeout::layer("timeout", &context).timeout_error(|_| ()).timeout(TIMEOUT),
        Breaker::layer("breaker", &context)
            .recovery_with(move |answer, _| judge(answer))
            .rejected_input_error(|_, _| ()),
        Retry::layer("retry", &context).clone_input().recovery_with(move |answer, _| judge(answer)),
        Execute::new(|request| async move { work(request).await.map_err(drop) }),
    );
    let stack = Arc::new((limits(), stack.into_service()));
    Case::new("seatbelt", stack, async |stack| {
        let stack = stack.clone();
        let ((limiter, slots), service) = &*stack;
        let slot = slots.try_acquire();
        limiter.check().is_ok() && slot.is_ok() && service.execute(1).await.is_ok()
    })
}

pub fn tower_resilience() -> Case {
    use tower_resilience::bulkhead::BulkheadLayer;
    use tower_resilience::circuitbreaker::CircuitBreakerLayer;
    use tower_resilience::ratelimiter::RateLimiterLayer;
    use tower_resilience::retry::RetryLayer;
    use tower_resilience::timelimiter::TimeLimiterLayer;

    let limiter = RateLimiterLayer::builder().limit_for_period(PER_SECOND as usize);
    let service = ServiceBuilder::new()
        .layer(limiter.refresh_period(Duration::from_secs(1)).build().unwrap())
        .layer(TimeLimiterLayer::builder().timeout_duration(TIMEOUT).build())
        .layer(BulkheadLayer::builder().max_concurrent_calls(SLOTS).build().unwrap())
        .layer(CircuitBreakerLayer::builder().build().unwrap())
        .layer(RetryLayer::builder().max_attempts(4).build())
        .service_fn(work);
    Case::new("tower-resilience", service, async |service| service.clone().oneshot(1).await.is_ok())
}
