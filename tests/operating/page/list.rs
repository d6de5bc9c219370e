//! Finding the policy that matters among many.

use super::prelude::*;

async fn names(page: &mut Browser) -> Vec<String> {
    page.texts(".headline h2").await
}

#[tokio::test]
async fn unhealthy_policies_come_first_and_are_counted_and_healthy_ones_take_a_line() {
    let registry = sixty();
    let url = mount(&registry).await;
    let unwell = ["service-41", "service-50", "service-59"];
    for policy in unwell {
        trip(&registry, policy, "https://pay.example:443").await;
    }
    let mut page = Browser::open(&url).await;
    page.resize(1280, 900).await;
    assert_eq!(names(&mut page).await[..4], [&unwell[..], &["service-00"]].concat());
    assert_eq!(page.eval("document.title").await, "3 unhealthy · Policies");
    page.shows_in("#count", "3 failing 57 healthy").await;
    assert!(page.is_in_view(&within("service-59", ".why")).await);
    assert_eq!(page.ask("[data-name=service-00]", "it.offsetHeight < 36").await, true);

    registry.isolate_circuit("service-07", None).unwrap();
    page.shows_in("#count", "3 failing 1 isolated 56 healthy").await;
    assert_eq!(names(&mut page).await[3], "service-07");
}

#[tokio::test]
async fn the_filter_forgives_spelling_and_finds_hosts() {
    let registry = sixty();
    for host in ["https://card-vault.example:443", "https://bank.example:443"] {
        Dependency::new().codes(&registry.policy("service-33").operation(host), [OK]).await;
    }
    let mut page = Browser::open(&mount(&registry).await).await;
    for typed in ["service-12", " Service 12", "SERVICE_12", "service12"] {
        page.fill("#filter", typed).await;
        assert_eq!(names(&mut page).await, ["service-12"], "{typed}");
    }
    page.fill("#filter", "card vault").await;
    assert_eq!(names(&mut page).await, ["service-33"]);
    assert_eq!(page.texts(".target .name").await, ["https://card-vault.example:443"]);

    // Without a breaker, a host has no circuit.
    let unprotected = registry.policy("mail").operation("https://smtp.example:443");
    Dependency::new().codes(&unprotected, [OK]).await;
    page.fill("#filter", "smtp").await;
    page.shows_in(&within("mail", ".facts"), "https://smtp.example:443").await;

    page.fill("#filter", "(").await;
    page.shows("No policy or host matches.").await;
}

#[tokio::test]
async fn a_policy_stays_where_it_is_while_it_is_pointed_at_or_focused() {
    let registry = sixty();
    let mut page = Browser::open(&mount(&registry).await).await;
    let line = within("service-05", ".headline");
    let place = page.point_at(&line).await;
    // The one above it grows, and the one below it would go first.
    for policy in ["service-02", "service-40"] {
        trip(&registry, policy, "a").await;
    }
    page.shows_in("#count", "2 failing").await;
    assert_eq!(page.place(&line).await, place);
    assert_eq!(names(&mut page).await[5..7], ["service-05", "service-40"]);

    page.click("#count").await;
    assert_eq!(names(&mut page).await[..2], ["service-02", "service-40"]);

    let line = within("service-00", ".headline");
    page.ask(&line, "it.focus()").await;
    let place = page.place(&line).await;
    trip(&registry, "service-30", "a").await;
    trip(&registry, "service-02", "b").await;
    page.shows_in(&within("service-02", ".why"), "2 circuits out of use").await;
    assert_eq!(page.place(&line).await, place);
    assert_eq!(page.ask(&line, "it === document.activeElement").await, true);
}

#[tokio::test]
async fn at_a_phones_width_nothing_is_cut_off_and_an_order_can_be_given() {
    let registry = sixty();
    let url = mount(&registry).await;
    let host = "https://an-exceedingly-long-name.eu-central-1.internal.payments.example:8443";
    trip(&registry, "service-41", host).await;
    let mut page = Browser::open(&url).await;
    page.resize(360, 700).await;
    assert!(page.is_in_view(".why").await);
    page.click(".settings summary").await;
    page.shows("failure_threshold = 2").await;
    page.order(".target .isolate").await;
    page.shows_in(".target .result", "Isolated").await;
    let too_wide = "[...document.querySelectorAll('body *')].filter((it) => it.checkVisibility()
        && it.getBoundingClientRect().right > innerWidth).length";
    assert_eq!(page.eval(too_wide).await, 0);
}
