//! Tells apart the answers that take no real work, such as a cache's hits. They never wait in the
//! dependency's queue, so measuring them would hide it.

use std::time::Duration;

/// An answer is a hit if the typical work takes this many times as long.
pub const QUICKER: f64 = 12.0;

/// Follows the latency of the typical work. Each answer weighs as much as the time that it took, so
/// any number of hits hardly moves it.
#[derive(Default)]
pub struct Hits {
    /// A moving geometric mean, in seconds. It is 0 before the first answer.
    work: f64,
}

impl Hits {
    /// Records an answer, and returns whether it is a hit. Under a limit the typical work may only get
    /// quicker, or the answers that are measured would change along with the limit.
    pub fn record(&mut self, took: Duration, is_limited: bool) -> bool {
        let took = took.as_secs_f64();
        if self.work == 0.0 {
            self.work = took;
        } else if took > 0.0 && !(is_limited && took > self.work) {
            // The mean reaches back for about as much time as 32 typical answers take.
            self.work *= (took / self.work).powf(took / (took + 32.0 * self.work));
        }
        took * QUICKER < self.work
    }
}
