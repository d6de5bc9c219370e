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
mod replies;
mod server;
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

use super::layer::{StrategyLayer, StrategyService};
use crate::engine::keyed::{Eviction, Keyed};
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::options::{Counts, Per};
use crate::protocol::service::mode::{Auto, Http};
use crate::store::Fleet;
use crate::telemetry::counters;
use crate::util::time::Moment;

/// A server can hold a key for this long, or for the limiter's longest window if that is more.
const LONGEST_HOLD: Duration = Duration::from_secs(60 * 60);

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
/// - **Cancellation:** an admitted call has spent its permit. One that is rejected, or that
///   leaves while it waits its turn, spends nothing.
/// - **Errors:** [`RateLimitRejected`](crate::PolicyError::RateLimitRejected), with the wait.
pub type RateLimiterLayer<Calls = Http, OnGiveUp = Auto> =
    StrategyLayer<RateLimiter, Calls, OnGiveUp>;

/// The service that [`RateLimiterLayer`] makes of `S`.
pub type RateLimiterService<S, Calls = Http, OnGiveUp = Auto> =
    StrategyService<S, RateLimiter, Calls, OnGiveUp>;

super::builder::setter!(rate_limiter: RateLimiterOptions, "the rate limiter");

pub struct RateLimiter {
    options: RateLimiterOptions,
    plans: Plans,
    quotas: Arc<Keyed<Quota>>,
    fleet: Option<Fleet>,
    /// Those of the step around the call, and of the one around each attempt.
    roles: [StepRole; 2],
    /// Whether to admit a call is only to add 1 to a count in this process.
    has_fast_path: bool,
    /// Whether a call's plan or cost can matter.
    is_charged: bool,
    longest_hold: Duration,
}

#[derive(Clone, Copy)]
struct StepRole {
    takes_permit: bool,
    follows_server: bool,
}

#[derive(Default)]
pub struct CallState {
    /// Whether some lane waits its turn for a permit.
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
        // A layer of its own has only the first step.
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
            has_fast_path: !options.needs_a_ledger() && options.burst.is_none() && fleet.is_none(),
            is_charged: !options.also.is_empty()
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
        Needs::counting([&counters::RATE_LIMIT].into_iter().chain(dry_runs).chain(store_errors))
    }
}

struct QuotaEviction<'a>(&'a RateLimiter, Moment);

impl Eviction<Quota> for QuotaEviction<'_> {
    fn max_keys(&self) -> u32 {
        self.0.options.max_keys
    }

    fn is_idle(&self, quota: &Quota) -> bool {
        quota.with(|ledger| ledger.is_idle(&self.0.plans.base, self.1))
    }

    /// What a shared entry has spent is mostly that of other keys.
    fn move_in(&self, _: &Quota) -> Option<Quota> {
        Some(Quota::default())
    }
}
