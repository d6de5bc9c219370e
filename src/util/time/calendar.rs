use std::time::Duration;

use super::Moment;

/// Converts moments to milliseconds since 1970, all by one reading of the system's clock.
#[derive(Clone, Copy)]
pub struct Calendar {
    pub now: Moment,
    wall: Duration,
}

impl Calendar {
    pub fn read() -> Self {
        let now = Moment::now();
        Self { now, wall: now.on_the_wall() }
    }

    pub fn millis(self, at: Moment) -> u64 {
        self.wall.saturating_sub(self.now.since(at)).as_millis() as u64
    }
}
