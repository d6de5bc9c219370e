//! Drawn limits, plans, costs, waits, departures and settlements, judged by a plain list of what
//! was admitted.

use std::cell::RefCell;

use fastrand::Rng;

use super::prelude::*;
use crate::support::templates::setting;

/// For the base plan and for `pro`, with the window in seconds.
type Limits = [([u32; 2], f64); 3];

#[derive(Clone, Copy)]
struct Admitted {
    at: f64,
    cost: u32,
}

/// Whether the call would fit, if what is taken came free `late` times the window.
fn fits(limits: &Limits, admitted: &[Admitted], plan: usize, call: Admitted, late: f64) -> bool {
    limits.iter().enumerate().all(|(index, (most, window))| {
        let amount = |it: &Admitted| if index == 2 { it.cost } else { 1 };
        let recent = admitted.iter().filter(|it| call.at + 1e-6 < it.at + window * late);
        recent.map(amount).sum::<u32>() + amount(&call) <= most[plan]
    })
}

async fn simulate(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let mut limit = |sizes: [u32; 3]| {
        let most = random.choice(sizes).unwrap();
        ([most, most * random.u32(1..4)], random.choice([0.2, 1.0, 5.0]).unwrap())
    };
    let limits: Limits = [limit([2, 20, 150]), limit([5, 50, 500]), limit([30, 100, 1_000])];
    let [(base, window), (calls, of_calls), (tokens, of_tokens)] = limits;
    let max_wait = random.choice([0.0, 0.0, 0.3, 4.0]).unwrap();
    let keys = format!(
        "max_requests = {}\nwindow = '{window}s'\nmax_wait = '{max_wait}s'\n\
         also = {{ calls = {{ max_requests = {}, window = '{of_calls}s' }}, tokens = {{ max_cost = {}, window = '{of_tokens}s' }} }}\n\
         plans.pro = {{ max_requests = {}, also.calls.max_requests = {}, also.tokens.max_cost = {} }}",
        base[0], calls[0], tokens[0], base[1], calls[1], tokens[1]
    );
    let (policy, clock, admitted) =
        (limiter(&keys).policy("p"), Clock::start(), RefCell::new(Vec::new()));
    let (gap, mut arrives) = (random.choice([3, 30]).unwrap(), 0.0);
    let draws = (0..300).map(|_| {
        arrives += f64::from(random.u32(..gap)) / 1e3;
        let (cost, patience) = (random.u32(..40), random.choice([0.1, 60.0, 60.0]).unwrap());
        (arrives, random.usize(..2), cost, random.u32(..=cost), patience)
    });
    let call = async |(arrives, plan, estimate, actual, patience): (f64, usize, u32, u32, f64)| {
        clock.at(arrives).await;
        let (cost, began) = (Cost::estimate(estimate), clock.now());
        let policy = policy.plan(["", "pro"][plan]).cost(cost.clone());
        let result =
            tokio::time::timeout(secs(patience), policy.execute(async |_| Ok::<_, ()>(()))).await;
        let this = Admitted { at: clock.now(), cost: estimate };
        assert!(this.at - began <= max_wait + 0.002, "seed {seed}");
        let index = admitted.borrow().len();
        match result {
            Ok(Ok(())) => {
                // Calls that are admitted in one tick may hear of it in any order.
                let earlier: Vec<_> = admitted
                    .borrow()
                    .iter()
                    .copied()
                    .filter(|it: &Admitted| max_wait == 0.0 || it.at < this.at)
                    .collect();
                assert!(
                    fits(&limits, &earlier, plan, this, 1.0)
                        && fits(&limits, &admitted.borrow(), 1, this, 1.0),
                    "seed {seed}"
                );
                admitted.borrow_mut().push(this);
                sleep(secs(0.05)).await;
                cost.settle(actual);
                admitted.borrow_mut()[index].cost = actual;
            }
            Ok(Err(_)) if max_wait == 0.0 => {
                assert!(!fits(&limits, &admitted.borrow(), plan, this, 1.02), "seed {seed}");
            }
            _ => {}
        }
    };
    join_all(draws.collect::<Vec<_>>().into_iter().map(call)).await;
    sleep(secs(6.0)).await;
    assert_eq!(
        refusal(&policy.cost(tokens[0])).await,
        None,
        "seed {seed} has left something taken"
    );
}

#[tokio::test(start_paused = true)]
async fn no_window_is_exceeded_and_no_call_that_fits_is_refused() {
    for seed in 0..setting("SIMULATED_CALLS", 30_000) / 300 {
        simulate(seed).await;
    }
}
