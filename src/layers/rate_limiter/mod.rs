//! Admits calls within a quota, and lets them wait up to `max_wait` for a permit.
//!
//! The path of a wait:
//!
//! 1. `step` calls `admission`, which finds the key's `quota`. If a permit is free, the call takes it
//!    under the quota's lock, or by one atomic increment under a plain limit above 128. Otherwise
//!    the call gets an `Admission`, with the latest time at which it may
//!    start: after `max_wait`, or just before its deadline if that is sooner.
//! 2. `local` asks the key's `ledger` when the call would fit behind those that are queued, under
//!    each `window` or `bucket` and what the server has reported. If that is too late, the call
//!    is rejected at once, and the wait is its `retry_after`.
//! 3. Otherwise the call joins the `queue` by its priority, and sleeps. Its permit is taken only when
//!    its turn comes. If that turn slips past its latest time, it is rejected after all.
//! 4. A limiter with a store goes through `shared` instead of steps 2 and 3. The store books a
//!    permit for a future time, and the call sleeps until then.
//! 5. `settle` corrects an estimated cost, records the server's rate limit headers,
//!    takes a cancelled call out of the queue, and refunds one that has made no attempt.

mod admission;
mod bucket;
mod headers;
mod inspect;
mod ledger;
mod local;
mod options;
mod plans;
mod queue;
mod quota;

mod settle;
mod shared;
mod step;
mod window;

use std::sync::Arc;
use std::time::Duration;

pub use inspect::{QuotaStatus, WindowStatus};
pub use options::{
    PlanOptions, PlanWindowOptions, QuotaHeaders, RateLimiterOptions, WindowOptions,
};
use plans::Plans;
use quota::Quota;
pub use step::{AttemptLimiterStep, CallLimiterStep};

use crate::engine::keyed::{Eviction, Keyed};
use crate::engine::rules::Rules;
use crate::engine::{Has, LimiterTerms, Needs, Step, Strategy};
use crate::options::{Counts, Per};
use crate::store::Fleet;
use crate::telemetry::counters;
use crate::util::time::Moment;

/// A server can hold a key for this long, or for the limiter's longest window if that is more.
const LONGEST_HOLD: Duration = Duration::from_secs(60 * 60);

super::layer::aliases! {
    /// Admits at most so many calls in any span of time.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower::{Layer, service_fn};
    /// # use tower_policy::layers::*;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_policy::BoxError> {
    /// let layer = RateLimiterLayer::new(RateLimiterOptions::default().max_requests(1))?;
    /// let service = layer.cloned().layer(service_fn(async |()| Ok::<_, ()>("done")));
    /// service.send(()).await?;
    /// assert_eq!(service.send(()).await.unwrap_err().retry_after(), Some(Duration::from_secs(60)));
    /// # Ok(()) }
    /// ```
    ///
    /// - **Defaults:** 100 calls a minute, for the whole layer.
    /// - **Shared:** the quota. Above 128 calls a window, a permit may come free up to 2% of the
    ///   window late, which keeps the memory constant.
    /// - **Cancellation:** a call that has reached the service has spent its permit. One that is
    ///   rejected, or that leaves while it waits its turn, spends nothing.
    /// - **Errors:** [`RateLimitRejected`](crate::PolicyError::RateLimitRejected), with the wait,
    ///   and [`CostAboveLimit`](crate::PolicyError::CostAboveLimit).
    ///
    /// [The manual](crate::manual::quotas) has the main rules. These are the finer ones.
    ///
    /// - A rejected call is told the longest of its windows' waits.
    /// - A waiting call that leaves gives its turn to those behind it. One whose turn slips past
    ///   `max_wait`, as when calls of a higher priority pass it, is rejected by the end of that
    ///   time.
    /// - A call on an `unlimited` plan waits behind no other, and is told of no quota. It still
    ///   obeys `follow_server`.
    /// - A server's reset may be a delay in seconds, a span such as `1m30s`, seconds or
    ///   milliseconds since 1970, or a date. Malformed values are ignored. So are the limits on a
    ///   reply whose `Age` shows that a cache has kept it.
    /// - The IETF's `RateLimit` is read with `r` and `t`, `a` and `w`, or `remaining` and `reset`.
    /// - A server's named quota binds the first path segments that were seen with its name, up to
    ///   32.
    /// - A give-up has the quota's headers too, if the call reached the rate limiter.
    /// - In headers, a bucket's limit is its `burst`, and its window is the time that it takes to
    ///   fill. A bucket of 50 at 10 a second is `q=50;w=5`.
    /// - A response's own limit joins the IETF's list. If it came in another style and is the
    ///   tighter one, it is listed as `"upstream"`. Of two limits with one name, the tighter stays.
    RateLimiterLayer, RateLimiterService: RateLimiter
}

super::builder::setter!(rate_limiter: RateLimiterOptions, "the rate limiter");

pub struct RateLimiter {
    options: RateLimiterOptions,
    plans: Plans,
    quotas: Arc<Keyed<Quota>>,
    fleet: Option<Fleet>,
    /// The roles of the step around the call and of the step around each attempt, in that order.
    roles: [StepRole; 2],
    /// Whether to try `Quota::try_take` first. That succeeds only for limits above 128.
    has_fast_path: bool,
    /// Whether a call's plan or cost can matter.
    reads_charge: bool,
    longest_hold: Duration,
}

#[derive(Clone, Copy)]
struct StepRole {
    takes_permit: bool,
    follows_server: bool,
}

#[derive(Default)]
pub struct CallState {
    /// Whether one of the call's attempts is waiting for a permit.
    awaits_permit: bool,
}

impl Strategy for RateLimiter {
    const NAME: &'static str = "rate_limiter";
    type Options = RateLimiterOptions;
    type CallState = CallState;
    type Step<Set: Has<Self>, Inner: Step<Set>> = CallLimiterStep<Inner>;

    fn per(options: &Self::Options) -> Option<&Per> {
        Some(&options.per)
    }

    fn build(options: &RateLimiterOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let (plans, fleet) = (Plans::new(options), rules.fleet.clone().filter(|_| options.shared));
        // A standalone layer has only the step around the call.
        let is_alone = rules.identity.is_standalone();
        let per_attempt = options.counts == Counts::Attempts && !is_alone;
        Self {
            options: options.clone(),
            quotas: previous.map(|previous| previous.quotas.clone()).unwrap_or_default(),
            roles: [
                StepRole {
                    takes_permit: !per_attempt,
                    follows_server: options.follow_server && is_alone,
                },
                StepRole { takes_permit: per_attempt, follows_server: options.follow_server },
            ],
            has_fast_path: !options.needs_more_than_a_count()
                && options.burst.is_none()
                && fleet.is_none(),
            reads_charge: !options.also.is_empty()
                || !options.plans.is_empty()
                || options.follow_server,
            longest_hold: plans
                .base
                .iter()
                .map(|limit| limit.window)
                .fold(LONGEST_HOLD, Duration::max),
            plans,
            fleet,
        }
    }

    fn is_shared(options: &RateLimiterOptions) -> bool {
        options.shared
    }

    fn moves_inside(options: &RateLimiterOptions) -> Option<&'static str> {
        (options.counts == Counts::Attempts).then_some("retry")
    }

    fn needs(&self) -> Needs {
        let dry_runs = self.options.dry_run.then_some(&admission::DRY_RUNS);
        let store_errors = self.fleet.is_some().then_some(&counters::STORE_ERRORS);
        let counters = [&counters::RATE_LIMIT].into_iter().chain(dry_runs).chain(store_errors);
        let limiter = Some(LimiterTerms {
            per: self.options.per.clone(),
            follows_server: self.options.follow_server && !self.options.dry_run,
            counts_calls: self.options.counts == Counts::Calls,
            max_wait: self.options.max_wait,
            longest_hold: self.longest_hold,
            limit: (self.options.max_requests, self.options.window),
        });
        Needs { limiter, ..Needs::counting(counters) }
    }
}

/// Tells the map of keys which quotas it may evict at this moment.
struct QuotaEviction<'a>(&'a RateLimiter, Moment);

impl Eviction<Quota> for QuotaEviction<'_> {
    fn max_keys(&self) -> u32 {
        self.0.options.max_keys
    }

    fn is_idle(&self, quota: &Quota) -> bool {
        quota.with(|ledger| ledger.is_idle(&self.0.plans.base, self.1))
    }
}
