use std::time::Duration;

use crate::options::{self, Check, DurationText, InvalidOption, options};

options! {
    /// The `load_shedding` table.
    pub struct LoadSheddingOptions {
        /// How far the runtime may fall behind. Calls are shed only once it has stayed behind.
        /// Default: 20 ms.
        #[serde(with = "DurationText")]
        max_lag: Duration = Duration::from_millis(20),
    }
}

/// tokio's timers are up to 2 ms late on an idle runtime.
const MIN_LAG: Duration = Duration::from_millis(5);

impl Check for LoadSheddingOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        let cure =
            "must be at least 5ms, since the timers of an idle runtime are a little late too";
        options::require(self.max_lag >= MIN_LAG, "max_lag", self.max_lag, cure)?;
        options::span("max_lag", self.max_lag)
    }
}
