//! What `closures.sh` builds: one closure under a policy, or with `--cfg eleven` ten more. Each has
//! value and error types of its own, so that no two share any generic code.

#![allow(unexpected_cfgs, reason = "the script sets it")]

use std::hint::black_box;

use tower_policy::{Policy, Registry};

#[derive(Debug)]
struct Refused<const N: usize>;

impl<const N: usize> std::fmt::Display for Refused<N> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "call {N} was refused")
    }
}

impl<const N: usize> std::error::Error for Refused<N> {}

async fn call<const N: usize>(policy: &Policy) {
    let result = policy.execute(async |attempt| {
        tokio::task::yield_now().await;
        match black_box(attempt.number()) {
            0 => Err(Refused::<N>),
            number => Ok(([number; N], number.to_string())),
        }
    });
    black_box(result.await.is_ok());
}

#[tokio::main]
async fn main() {
    let policy = Registry::from_env().unwrap().policy("p");
    macro_rules! calls {
        ($($number:literal)*) => { $(call::<$number>(&policy).await;)* };
    }
    calls!(1);
    #[cfg(eleven)]
    calls!(2 3 4 5 6 7 8 9 10 11);
}
