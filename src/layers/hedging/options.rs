use std::time::Duration;

use crate::errors::verdict::Overlap;
use crate::options::{self, Check, DurationText, InvalidOption, choices, options};

options! {
    /// The `hedging` table.
    pub struct HedgingOptions {
        /// How many attempts may run side by side, the first included. Each has its own retries.
        /// Default: 2.
        max_attempts: u32 = 2,
        /// How long an attempt runs before the next starts beside it. Default: 2 s.
        #[serde(with = "DurationText")]
        delay: Duration = Duration::from_secs(2),
        /// Hedges an attempt that takes longer than this share of its operation's recent ones,
        /// such as 0.95. `delay` then holds until there are enough samples. Default: none.
        quantile: Option<f64> = None,
        /// Which calls may run twice at once. Default: marked.
        applies_to: AppliesTo = AppliesTo::Marked,
    }
}

choices! {
    /// Which calls are hedged. A call that may be retried is not always safe beside itself: the
    /// second of two DELETEs gets a 404, and may get it first.
    pub enum AppliesTo {
        /// Safe methods such as GET, and calls that are marked as idempotent one by one.
        Safe,
        /// Also closures, and what `retry_unsafe_methods` or `idempotent_grpc_methods` allows.
        Marked,
        /// Whatever may be retried: also PUT, DELETE and requests with an `Idempotency-Key`.
        Resendable,
    }
}

impl AppliesTo {
    pub(super) fn covers(self, call: Overlap) -> bool {
        call >= match self {
            Self::Safe => Overlap::Safe,
            Self::Marked => Overlap::Marked,
            Self::Resendable => Overlap::Resendable,
        }
    }
}

impl Check for HedgingOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        options::within("max_attempts", self.max_attempts, 1..=100)?;
        options::within("quantile", self.quantile.unwrap_or(0.5), 0.5..=0.9999)?;
        options::wait("delay", self.delay)
    }
}
