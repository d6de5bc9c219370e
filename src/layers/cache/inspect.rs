//! What the cache tells `check` and the snapshot.

use std::time::Duration;

use super::{Cache, CacheOptions};
use crate::engine::rules::Rules;
use crate::layers::inspect::{Finding, FindingKind, Inspect, PolicyStatus, Scenario};
use crate::layers::table::PolicyOptions;
use crate::options::Per;
use crate::util::time::Calendar;

impl Inspect for Cache {
    fn findings(cache: &CacheOptions, _: &PolicyOptions, found: &mut Vec<Finding>) {
        let is_credential = |name: &&String| {
            ["authorization", "cookie", "x-api-key"].contains(&name.trim().to_lowercase().as_str())
        };
        if !cache.per.as_ref().is_some_and(Per::names_caller)
            && let Some(name) = cache.ignore_headers.iter().find(is_credential)
        {
            found.push(FindingKind::CacheIgnoresCredentials.with(format!(
                "the cache ignores {name:?}, so one caller may get what was made for another"
            )));
        }
    }

    /// A call may wait for another's fetch and its body, only to find that it must make its own.
    fn worst_case(_: &CacheOptions, inner: Duration, case: Scenario<'_>) -> Duration {
        let body = CacheOptions::BODY_PATIENCE.min(case.policy.total_timeout());
        inner.saturating_mul(2).saturating_add(body)
    }

    fn observe(&self, _: &Rules, _: Calendar, status: &mut PolicyStatus) {
        status.cache = Some(self.counters.status(&self.entries));
    }
}
