//! What the cache tells `check` and the snapshot.

use std::time::Duration;

use super::{Cache, CacheOptions};
use crate::engine::rules::Rules;
use crate::layers::inspect::{Assumptions, Finding, FindingKind, Inspect, PolicyStatus};
use crate::layers::table::PolicyOptions;
use crate::options::Per;
use crate::util::time::Calendar;

impl Inspect for Cache {
    fn findings(options: &PolicyOptions) -> impl IntoIterator<Item = Option<Finding>> {
        [FindingKind::CacheIgnoresCredentials.with(ignored_credentials(options))]
    }

    /// A call may wait for another's fetch and its body, only to find that it must make its own.
    fn worst_case(
        _: &CacheOptions,
        options: &PolicyOptions,
        inner: Duration,
        _: Assumptions,
    ) -> Duration {
        let body = CacheOptions::BODY_PATIENCE.min(options.total_timeout());
        inner.saturating_mul(2).saturating_add(body)
    }

    fn observe(&self, _: &Rules, _: Calendar, status: &mut PolicyStatus) {
        status.cache = Some(self.counters.status(&self.entries));
    }
}

fn ignored_credentials(options: &PolicyOptions) -> Option<String> {
    let cache =
        options.cache.as_ref().filter(|it| !it.per.as_ref().is_some_and(Per::names_caller))?;
    let is_credential = |name: &&String| {
        ["authorization", "cookie", "x-api-key"].contains(&name.trim().to_lowercase().as_str())
    };
    let name = cache.ignore_headers.iter().find(is_credential)?;
    Some(format!("the cache ignores {name:?}, so one caller may get what was made for another"))
}
