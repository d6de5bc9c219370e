//! The status page, in a real browser.

mod banners;
pub mod browser;
mod diagnosis;
mod list;
mod orders;
mod reloads;

mod prelude {
    pub use tower_policy::{Admin, Config, Registry};

    pub use super::browser::{Browser, Key};
    pub use crate::support::dependency::{Dependency, FAIL, OK};
    pub use crate::support::servers::serve;
    pub use crate::support::{BREAKER, eventually, registry};

    pub const TOKEN: &str = "sésame";

    /// A breaker that stays open for as long as any test runs.
    pub const LONG_BREAK: &str =
        "circuit_breaker = { failure_threshold = 2, break_duration = '1h' }\n";

    /// Serves the page, which starts the record, and gives its URL.
    pub async fn mount(registry: &Registry) -> String {
        let admin = Admin::new(registry).token(TOKEN).router();
        format!("{}/ops", serve(axum::Router::new().nest("/ops", admin)).await)
    }

    /// The policies `service-00` to `service-59`.
    pub fn sixty() -> Registry {
        let table = |number| format!("[resilience.policies.service-{number:02}]\n{LONG_BREAK}");
        Registry::from_toml(&(0..60).map(table).collect::<String>()).unwrap()
    }

    /// Opens one circuit.
    pub async fn trip(registry: &Registry, policy: &str, host: &'static str) {
        Dependency::new().codes(&registry.policy(policy).operation(host), [FAIL, FAIL]).await;
    }

    /// A selector for something within one policy.
    pub fn within(policy: &str, selector: &str) -> String {
        format!("[data-name='{policy}'] {selector}")
    }
}

use prelude::*;

const MARKUP: &str = r#"<img src=x onerror="document.title='owned'">"#;

#[tokio::test]
async fn it_follows_the_registry_and_keeps_names_as_text() {
    let registry = registry(&format!("{BREAKER}timeout = '3s'"));
    let mut page = Browser::open(&mount(&registry).await).await;
    let _undefined = registry.policy("<b>bold</b>");
    trip(&registry, "p", MARKUP).await;
    for text in [MARKUP, "<b>bold</b>", "not defined: runs unprotected", "timeout 3s"] {
        page.shows(text).await;
    }
    assert_eq!(page.texts(".strategy").await, ["timeout 3s", "circuit_breaker 2 faults, 10s"]);
    page.order(".target .isolate").await;
    page.shows_in(".result", MARKUP).await;
    assert_eq!(page.eval("document.querySelectorAll('img, b').length").await, 0);

    registry.apply(Config::from_toml("resilience.policies.p.timeout = '7s'").unwrap()).unwrap();
    page.shows("timeout 7s").await;
}

#[tokio::test]
async fn without_a_token_it_offers_no_controls_and_loads_nothing_but_the_status() {
    let registry = registry(BREAKER);
    let url = serve(Admin::new(&registry).router()).await;
    trip(&registry, "p", "a").await;
    let mut page = Browser::open(&url).await;
    page.shows("read-only").await;
    page.shows_in(".target", "open").await;
    assert_eq!(page.eval("document.querySelectorAll('main :is(button, input)').length").await, 0);
    let loaded =
        "[...new Set(performance.getEntriesByType('resource').map((entry) => entry.name))].join()";
    eventually("only the status is loaded", async || {
        page.eval(loaded).await == format!("{url}/status,{url}/status?brief")
    })
    .await;
}

#[tokio::test]
async fn it_shows_each_endpoint_and_isolates_one() {
    let registry =
        registry("endpoints = { urls = ['http://app:secret@a'], backups = ['http://b'] }");
    Dependency::new().codes(&registry.policy("p"), [OK]).await;
    let mut page = Browser::open(&mount(&registry).await).await;
    page.click(".headline").await;
    for text in ["1, and 1 in reserve", "in use", "http://a", "100% of recent attempts", "backup"] {
        page.shows(text).await;
    }
    page.order(".endpoints .isolate").await;
    page.shows_in(".endpoints .state", "isolated").await;
    assert_eq!(registry.snapshot().policies[0].endpoints[0].name, "http://a");
    assert_eq!(page.eval("document.body.innerHTML.includes('secret')").await, false);
}

#[tokio::test]
async fn quotas_the_cache_shedding_and_every_setting_are_shown_as_text() {
    let registry = registry(
        "rate_limiter = { max_requests = 5, window = '1d', also.week = { max_requests = 9, window = '7d' } }
         cache.ttl = '1m'\nload_shedding = {}\nbulkhead = {}\nretry.budget.ratio = 0.25
         http.fault_statuses = [500, 503]",
    );
    let url = mount(&registry).await;
    Dependency::new().codes(&registry.policy("p"), [OK, OK]).await;
    let mut page = Browser::open(&url).await;
    page.click(".headline").await;
    for text in ["3 of 5 left", "week: 7 of 9 left", "0 running", "0 entries", "not overloaded"] {
        page.shows_in(".facts", text).await;
    }
    page.click(".settings summary").await;
    for text in [
        "also.week.max_requests = 9",
        "budget.ratio = 0.25",
        "use_jitter = true",
        "fault_statuses = 500, 503",
    ] {
        page.shows_in(".tables", text).await;
    }
    assert_eq!(page.eval("document.querySelectorAll('[title]').length").await, 0);
}

#[tokio::test]
async fn it_asks_for_the_token_and_shows_nothing_without_it() {
    let registry = registry(LONG_BREAK);
    let url = mount(&registry).await;
    trip(&registry, "p", "pay.internal").await;
    let mut page = Browser::start(&url).await;
    page.shows_in("#sign-in", "Token").await;
    page.sign_in("wrong").await;
    page.shows("That token is wrong.").await;
    assert_eq!(page.eval("document.body.innerHTML.includes('pay.internal')").await, false);
    assert_eq!(page.texts("header, main").await, [""; 0]);

    page.sign_in(TOKEN).await;
    page.shows_in(".target", "pay.internal").await;
    assert_eq!(page.texts("#sign-in").await, [""; 0]);
}
