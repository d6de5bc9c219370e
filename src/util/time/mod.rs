//! The clock, and waiting on it.

mod alarm;
mod calendar;
mod latencies;
mod moment;
#[cfg(feature = "rehearse")]
pub mod simulated;
mod sliding;
#[cfg(test)]
pub mod testing;
mod thread_clock;

pub use alarm::Alarm;
pub use calendar::Calendar;
pub use latencies::Latencies;
pub use moment::{Moment, nanos};
pub use sliding::Sliding;
pub use thread_clock::ThreadClock;
