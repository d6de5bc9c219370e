mod background;
mod credential;
mod discovery;
mod estimate;
mod finish;
mod gate;
mod hosts;
mod inspect;
mod line;
mod options;
mod pending;
mod pool;
mod report;
mod shares;
mod start;
mod step;
mod tried;
mod waits;
mod weighted_url;

use std::sync::{Arc, Weak};
use std::task::Waker;

pub use background::BACKGROUND_TIMEOUT;
use background::LookUps;
use discovery::HealthCheck;
pub use discovery::Resolve;
pub use gate::QuotaGate;
pub use hosts::AllowedHosts;
pub use inspect::EndpointStatus;
pub use options::{Balance, EjectionOptions, EndpointsOptions};
use parking_lot::Mutex;
use pool::{Pool, Resolved};
use report::Report;
use tried::Visits;
pub use weighted_url::WeightedUrl;

use super::circuit::Order;
use crate::engine::rules::Rules;
use crate::engine::{Has, Needs, Step, Strategy};
use crate::telemetry::CircuitState;
use crate::util::time::{Calendar, Moment};

super::layer::aliases! {
    /// Sends each attempt to one of several endpoints, and ejects those that keep failing.
    ///
    /// ```
    /// # use tower::Layer;
    /// # use tower_policy::layers::*;
    /// let urls = vec!["http://10.0.0.1:8080".parse()?, "http://10.0.0.2:8080".parse()?];
    /// let layer = EndpointsLayer::new(EndpointsOptions::default().urls(urls).hosts(vec!["rates".into()]))?;
    /// // A request to http://rates/EURUSD goes to one of the two, with its path.
    /// let client = layer.layer(reqwest::Client::new());
    /// # Ok::<_, tower_policy::BoxError>(())
    /// ```
    ///
    /// - **Defaults:** it balances by latency, and ejects for 2 s after 5 faults in a row.
    /// - **Shared:** each endpoint's state and latency. Only in a named policy does a retry know which
    ///   endpoints its call has tried.
    /// - **Cancellation:** neutral, and a probe's place is freed. An attempt that a timeout of this
    ///   crate drops is a fault.
    /// - **Errors:** [`CircuitBroken`](crate::PolicyError::CircuitBroken) if all are isolated,
    ///   [`UnlistedHost`](crate::PolicyError::UnlistedHost) for a request to another server, and
    ///   [`MissingEndpointClient`](crate::PolicyError::MissingEndpointClient).
    ///
    /// [The manual](crate::manual::endpoints) has the main rules. These are the finer ones.
    ///
    /// # Requests
    ///
    /// - A `Host` header that you set is kept, unless it only repeats the host of the request's
    ///   URL.
    /// - No `..` leads out of an endpoint's path. Two endpoints may differ in their path alone.
    /// - In a variable that sets an endpoint's header, `_` becomes `-`, unless the file spells that
    ///   header with `_`. A value that is empty or not printable ASCII is refused.
    /// - The 502 that stands for a redirect is not retried, and does not count against the
    ///   endpoint. A 307 or 308 to a request with a body reaches the caller as it is.
    /// - A proxy that names its upstreams elsewhere can add them with
    ///   [`Registry::accept_host`](crate::Registry::accept_host).
    ///
    /// # Choice and ejection
    ///
    /// - Under `latency`, an endpoint's cost is divided by any weight. The latency of one that is
    ///   not picked decays, so it is tried again in time.
    /// - The backups are also used once all of `urls` hang, and one has for a second. If every
    ///   endpoint hangs, none is passed over.
    /// - After a call has failed everywhere, retries try a backup first, until one of `urls`
    ///   answers.
    /// - Without a health check, a backup that is not in use returns after its break with no probe.
    /// - If over a tenth of all attempts fail at endpoints that otherwise work, an ejection takes a
    ///   longer streak. Retries on another endpoint then need the retry budget.
    /// - A rest belongs to a credential: `Authorization` or a header whose name ends in `key` or
    ///   `token`, and otherwise `Cookie`. If every endpoint has a key of its own, cookies and the
    ///   headers of those keys do not count.
    ///
    /// # Addresses
    ///
    /// - Up to 4,096 addresses of a name are used, and they split its weight. A name that has never
    ///   had an address is used as it is.
    /// - If an address gives no reply, and no other of its family (IPv4 or IPv6) has just answered,
    ///   calls go to the other family for a minute.
    /// - Without a client for each address, reqwest is given the name and not the address in three
    ///   cases: the request's version is HTTP/2; `NO_PROXY` has the name, and the address would go
    ///   to the proxy; or a safe request is redirected, and so is sent again.
    /// - A reload is refused if it would leave a client in use with `MissingEndpointClient`.
    EndpointsLayer, EndpointsService: Endpoints
}

super::builder::setter!(endpoints: EndpointsOptions, "endpoints");

pub struct Endpoints {
    shared: Arc<Shared>,
    look_ups: Option<Arc<LookUps>>,
    health_check: Option<HealthCheck>,
    hosts: AllowedHosts,
    credentials: credential::OwnCredentials,
}

/// A reload changes it in place, so that a running call does not retry at an endpoint that is gone.
struct Shared {
    pool: Mutex<Pool>,
    /// The calls that wait for the first look-up. It is locked inside the pool's lock, or alone.
    waiting: Mutex<Vec<Waker>>,
    /// The look-ups of the newest plan.
    look_ups: Mutex<Weak<LookUps>>,
    lines: line::Lines,
    report: Report,
}

impl Shared {
    /// Works on the pool, and then reports what that has changed.
    fn change<R>(&self, work: impl FnOnce(&mut Pool) -> R) -> R {
        let mut pool = self.pool.lock();
        let answer = work(&mut pool);
        if !pool.changes.is_empty() {
            let changes = std::mem::take(&mut pool.changes);
            drop(pool);
            self.report.changes(changes);
        }
        answer
    }

    fn resolved(&self, answers: Resolved) {
        self.change(|pool| pool.resolved(answers, Moment::now()));
        self.wake_all();
    }

    fn wake_all(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        waiting.into_iter().for_each(Waker::wake);
    }
}

impl Strategy for Endpoints {
    const NAME: &'static str = "endpoints";
    type Options = EndpointsOptions;
    type CallState = Visits;
    type Step<Set: Has<Self>, Inner: Step<Set>> = step::EndpointsStep<Inner>;

    fn uses(options: &Self::Options, method: &str) -> bool {
        match method {
            "break_if" => true,
            "resolver" => options.resolve_every.is_some(),
            "health_check" => options.ejection.enabled,
            _ => false,
        }
    }

    fn build(options: &EndpointsOptions, previous: Option<&Self>, rules: &Rules) -> Self {
        let shared = previous.map(|previous| previous.shared.clone()).unwrap_or_else(|| {
            let report = Report::new(rules.identity.name());
            Arc::new(Shared {
                pool: Mutex::default(),
                lines: line::Lines::default(),
                waiting: Mutex::default(),
                look_ups: Mutex::default(),
                report,
            })
        });
        shared.change(|pool| pool.configure(options, Moment::now()));
        let look_up = discovery::look_up(&rules.code);
        let look_ups =
            options.resolve_every.map(|every| LookUps::new(every, look_up, shared.clone()));
        *shared.look_ups.lock() = look_ups.as_ref().map_or_else(Weak::new, Arc::downgrade);
        shared.wake_all();
        // The reload may have brought an endpoint that has quota.
        shared.lines.wake_all();
        Self {
            shared,
            look_ups,
            health_check: rules.code.get(),
            hosts: AllowedHosts::new(options, rules),
            credentials: credential::OwnCredentials::of(options),
        }
    }

    fn needs(&self) -> Needs {
        Needs { attempt_times: true, blame: true, has_endpoints: true, ..Needs::default() }
    }
}

impl Endpoints {
    /// Returns false if there is no endpoint yet.
    pub fn are_all_isolated(&self) -> bool {
        let all = self.shared.pool.lock().statuses(Calendar::read(), |_| None);
        !all.is_empty() && all.iter().all(|it| it.state == CircuitState::Isolated)
    }

    /// Returns whether there is an endpoint of this name.
    pub fn order(&self, name: &str, order: Order) -> bool {
        self.shared.change(|pool| pool.apply(name, order, Moment::now()))
    }

    pub fn order_all(&self, order: Order) {
        self.shared.change(|pool| pool.apply_to_all(order, Moment::now()));
    }

    /// Returns whether this is a URL with the host and port of an endpoint.
    pub fn has_host_of(&self, url: &str) -> bool {
        url.parse().is_ok_and(|url| self.shared.pool.lock().has_host_of(&url))
    }
}
