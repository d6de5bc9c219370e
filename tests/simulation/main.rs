//! Drawn policies under drawn traffic and faults.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "postgres")]
mod neighbours;
#[cfg(feature = "tiberius")]
mod nested;
mod no_harm;
mod rehearsal;
mod single;

#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../../benches/outages"]
mod outages {
    pub mod gradient;
    pub mod kinds;
    pub mod measure;

    pub mod scenario;
    pub mod trial;
}
