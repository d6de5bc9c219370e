//! 50 callers of an LLM provider, for three minutes over loopback. See `docs/performance.md`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark")]

#[path = "../tests/support/mod.rs"]
mod support;

use support::llm::{Provider, Trouble};

#[tokio::main]
async fn main() {
    let run = async |trouble| {
        let figures = Provider::new(trouble, 60.0).over_sockets(180.0).await;
        println!("{trouble:?}: {figures:.3?}");
    };
    let troubles = [Trouble::None, Trouble::Throttled, Trouble::Hangs, Trouble::GoesAway];
    futures_util::future::join_all(troubles.map(run)).await;
}
