//! A simulation's own wall clock, for the thread that it runs on.

use std::cell::Cell;
use std::time::Duration;

use super::Moment;

thread_local! {
    /// When 1970 began.
    static ORIGIN: Cell<Option<Moment>> = const { Cell::new(None) };
}

/// Gives the thread its real wall clock back when it is dropped.
pub struct Guard(());

/// Sets the thread's wall clock to this time since 1970. It then goes with tokio's clock.
pub fn start(wall: Duration) -> Guard {
    ORIGIN.set(Some(Moment::now() - wall));
    Guard(())
}

/// Returns when 1970 began, if a simulation is running.
pub fn origin() -> Option<Moment> {
    ORIGIN.get()
}

impl Drop for Guard {
    fn drop(&mut self) {
        ORIGIN.set(None);
    }
}
