//! A circuit's decisions, for the breaker and for the ejection of endpoints.

mod evidence;
mod machine;
mod options;

#[cfg(test)]
pub use machine::tests;
pub use machine::{Machine, Order, Phase, Ticket};
pub use options::CircuitBreakerOptions;
