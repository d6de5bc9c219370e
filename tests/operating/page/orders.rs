//! Isolating and closing, by pointer and by keyboard.

use tower_policy::CircuitState;

use super::prelude::*;
use crate::support::servers::closed_port;

const SECOND_ROW: &str = ".target:nth-child(2)";

/// The unfolded page of a policy that has called the hosts `a`, `b` and `c`.
async fn three_hosts() -> (Registry, Browser) {
    let registry = registry(LONG_BREAK);
    for host in ["a", "b", "c"] {
        Dependency::new().codes(&registry.policy("p").operation(host), [OK]).await;
    }
    let mut page = Browser::open(&mount(&registry).await).await;
    page.click(".headline").await;
    page.shows_in(".target", "closed").await;
    (registry, page)
}

fn isolated(registry: &Registry) -> Vec<String> {
    let circuits = registry.snapshot().policies.remove(0).circuits.into_iter();
    circuits.filter(|it| it.state == CircuitState::Isolated).filter_map(|it| it.name).collect()
}

async fn is_asking(page: &mut Browser) -> bool {
    page.ask("dialog", "it.open").await == true
}

#[tokio::test]
async fn a_double_click_asks_once_and_the_row_stays_with_its_result() {
    let (registry, mut page) = three_hosts().await;
    let button = format!("{SECOND_ROW} .isolate");
    let place = page.point_at(&button).await;
    page.click_at(place, 1).await;
    page.click_at(place, 2).await;
    page.shows_in("dialog", "Isolate b in p?").await;

    // Nor does it confirm, if that button happens to appear under the pointer.
    let confirm = page.place("#confirm").await;
    page.click_at(confirm, 2).await;
    assert!(is_asking(&mut page).await && isolated(&registry).is_empty());

    page.click_at(confirm, 1).await;
    page.shows_in(&format!("{SECOND_ROW} .result"), "Isolated b in p at").await;
    page.shows_in(&format!("{SECOND_ROW} .state"), "isolated").await;
    assert_eq!(page.texts(".target .name").await, ["a", "b", "c"]);
    assert_eq!(page.place(&button).await, place);
    assert_eq!(isolated(&registry), ["b"]);
}

#[tokio::test]
async fn an_order_that_is_cancelled_changes_nothing() {
    let (registry, mut page) = three_hosts().await;
    page.click(".target .isolate").await;
    page.click("#cancel").await;
    page.order(&format!("{SECOND_ROW} .isolate")).await;
    page.shows_in(&format!("{SECOND_ROW} .result"), "Isolated b").await;
    assert_eq!(isolated(&registry), ["b"]);
}

#[tokio::test]
async fn after_isolate_all_no_host_reads_closed() {
    let (_registry, mut page) = three_hosts().await;
    page.order(".orders .isolate").await;
    page.shows_in(".headline", "isolated by an operator").await;
    assert_eq!(page.texts(".target .state").await, ["isolated"; 4]);

    page.order(".target .close").await;
    page.shows_in(".target .result", "the whole policy is isolated").await;
    page.order(".orders .close").await;
    page.shows_in(".headline", "healthy").await;
    page.shows_in(".orders .result", "Closed all of p").await;
    assert_eq!(page.texts(".target .state").await, ["closed"; 3]);
}

#[tokio::test]
async fn a_typed_host_is_isolated_in_a_policy_without_a_breaker() {
    let registry = registry("timeout = '1s'");
    let mut page = Browser::open(&mount(&registry).await).await;
    page.click(".headline").await;
    page.fill(".orders input", "pay.example").await;
    page.order(".orders form button").await;
    page.shows_in(".orders .result", "Not done: the policy has no such circuit").await;

    page.fill(".orders input", " https://Pay.example ").await;
    page.order(".orders form button").await;
    page.shows_in(".target", "https://pay.example:443").await;
    let host = registry.policy("p").operation("https://pay.example:443");
    assert_eq!(Dependency::new().codes(&host, [OK]).await, ["CIRCUIT_BROKEN"]);
    page.shows_in(".why", "isolation refused 1 call").await;

    page.order(".target .close").await;
    page.shows_in(".target .result", "Closed").await;
    page.shows_in(".target .state", "unlisted").await;
}

#[tokio::test]
async fn an_order_that_the_store_has_not_taken_says_so() {
    let (_socket, url) = closed_port();
    let registry = registry(&format!(
        "circuit_breaker.shared = true\n[resilience.store]\nurl = '{}'",
        url.replace("http", "redis")
    ));
    let mut page = Browser::open(&mount(&registry).await).await;
    page.click(".headline").await;
    page.order(".orders .isolate").await;
    page.shows_in(".orders .result", "The order holds on this node only").await;
    page.shows_in("#banners", "The store is out of reach").await;
    page.shows_in("#banners", "The store has yet to take 1 change").await;
}

#[tokio::test]
async fn the_keyboard_alone_unfolds_a_policy_and_gives_an_order() {
    let registry = registry(LONG_BREAK);
    Dependency::new().codes(&registry.policy("p").operation("a"), [OK]).await;
    let mut page = Browser::open(&mount(&registry).await).await;
    // The count, the filter, and the policy.
    for key in [Key::Tab, Key::Tab, Key::Tab, Key::Enter] {
        page.press(key).await;
    }
    page.shows_in(".target", "closed").await;
    page.press(Key::Tab).await;
    page.press(Key::Enter).await;
    page.shows_in("dialog", "Isolate a in p?").await;
    page.press(Key::Escape).await;
    eventually("it is cancelled", async || page.texts(".asking").await.is_empty()).await;
    assert_eq!(isolated(&registry), [""; 0]);

    for key in [Key::Enter, Key::Tab, Key::Enter] {
        page.press(key).await;
    }
    page.shows_in(".target .state", "isolated").await;
    assert_eq!(page.eval("document.activeElement.ariaLabel").await, "isolate a in p");

    // A key that is held down confirms nothing.
    for key in [Key::Tab, Key::Enter, Key::Enter] {
        page.press(key).await;
    }
    assert!(!is_asking(&mut page).await);
    assert_eq!(page.ask("dialog", "it.returnValue").await, "");
}
