use std::ops::Add;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Where [`EPOCH`] lies on the scale. A paused clock may stand before it.
const MIDDLE: u64 = 1 << 60;

/// A point in time as one integer: cheap to compare, and small enough for an atomic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u64);

impl Moment {
    /// Later than any deadline. It leaves two bits free for whoever packs a moment with a tag.
    pub const NEVER: Self = Self(u64::MAX >> 2);

    /// Reads tokio's clock, which is the system's outside a runtime.
    #[inline]
    pub fn now() -> Self {
        Self::of(Instant::now())
    }

    #[inline]
    fn of(instant: Instant) -> Self {
        instant
            .checked_duration_since(*EPOCH)
            .map_or_else(|| Self::before_epoch(instant), |after| Self(MIDDLE) + after)
    }

    #[cold]
    fn before_epoch(instant: Instant) -> Self {
        Self(MIDDLE.saturating_sub(nanos(*EPOCH - instant)))
    }

    pub fn instant(self) -> Instant {
        match self.0.checked_sub(MIDDLE) {
            Some(after) => *EPOCH + Duration::from_nanos(after),
            None => EPOCH.checked_sub(Duration::from_nanos(MIDDLE - self.0)).unwrap_or(*EPOCH),
        }
    }

    /// The time since 1970, on which processes agree.
    pub fn on_the_wall(self) -> Duration {
        #[cfg(feature = "rehearse")]
        if let Some(origin) = super::simulated::origin() {
            return self.since(origin);
        }
        #[expect(clippy::disallowed_methods, reason = "it relates the system's two clocks")]
        let real = Self::of(std::time::Instant::now().into());
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        (wall + self.since(real)).saturating_sub(real.since(self))
    }

    /// The time from `earlier` to this moment, or zero if it is not earlier.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub const fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub const fn bits(self) -> u64 {
        self.0
    }
}

impl std::ops::Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(super::nanos(span)))
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration))).min(Self::NEVER)
    }
}

/// A duration in nanoseconds, saturating after some 584 years.
#[inline]
pub fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_survives_the_round_trip_on_either_side_of_the_epoch() {
        let step = Duration::from_nanos(1_234_567);
        for instant in [*EPOCH - step, *EPOCH, *EPOCH + step] {
            assert_eq!(Moment::of(instant).instant(), instant);
        }
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Moment::now() + Duration::MAX, Moment::NEVER);
        assert_eq!(Moment::default().since(Moment::NEVER), Duration::ZERO);
    }
}
