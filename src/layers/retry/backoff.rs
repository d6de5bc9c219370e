use std::time::Duration;

use super::{BackoffType, RetryOptions};
use crate::options::SqlOptions;
use crate::util::time::nanos;

/// The longest wait after a conflict, unless `conflict_delay` itself is longer.
const MAX_CONFLICT_DELAY: Duration = Duration::from_secs(1);

impl RetryOptions {
    /// The count and the waits for conflicts, if `sql` sets either. They always have jitter, or
    /// the transactions that collided would do so again.
    pub(crate) fn for_conflicts(&self, sql: &SqlOptions) -> Option<Self> {
        if sql.conflict_retries.is_none() && sql.conflict_delay.is_none() {
            return None;
        }
        let mut options = self.clone().use_jitter(true);
        options.max_retries = sql.conflict_retries.unwrap_or(self.max_retries);
        if let Some(delay) = sql.conflict_delay {
            options.backoff_type = BackoffType::Exponential;
            (options.base_delay, options.max_delay) = (delay, delay.max(MAX_CONFLICT_DELAY));
        }
        Some(options)
    }

    /// The wait before retry `n`, counted from 0. `draw` is uniform from 0 to 1.
    pub(crate) fn backoff(&self, n: u32, draw: f64) -> Duration {
        let factor = match self.backoff_type {
            BackoffType::Constant => 1,
            BackoffType::Linear => u64::from(n) + 1,
            BackoffType::Exponential => 2u64.saturating_pow(n),
        };
        let wait = Duration::from_nanos(nanos(self.base_delay).saturating_mul(factor));
        let wait = wait.min(self.max_delay);
        if !self.use_jitter {
            return wait;
        }
        // The cap applies to the range. Applied to the draw, it would make capped waits coincide.
        let (least, most) = (wait / 2, (wait + wait / 2).min(self.max_delay));
        (least + (most - least).mul_f64(draw)).min(most)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::testing::millis as ms;

    #[test]
    fn a_linear_wait_grows_by_its_base() {
        let options = RetryOptions::default().backoff_type(BackoffType::Linear).use_jitter(false);
        assert_eq!([0, 1, 2].map(|n| options.backoff(n, 0.0)), [ms(200), ms(400), ms(600)]);
    }

    #[test]
    fn no_retry_number_overflows() {
        for backoff_type in [BackoffType::Linear, BackoffType::Exponential] {
            let options = RetryOptions::default().base_delay(ms(2_000)).backoff_type(backoff_type);
            for n in [64, 1025, u32::MAX] {
                assert_eq!(options.clone().use_jitter(false).backoff(n, 0.5), ms(30_000));
            }
        }
    }

    #[test]
    fn jitter_spreads_from_a_half_to_one_and_a_half() {
        let options = RetryOptions::default();
        assert_eq!(
            [0.0, 0.5, 1.0].map(|draw| options.backoff(1, draw)),
            [ms(200), ms(400), ms(600)]
        );
    }

    #[test]
    fn jitter_stays_under_the_cap_without_piling_up_at_it() {
        let options = RetryOptions::default().base_delay(ms(100)).max_delay(ms(500));
        let mut random = fastrand::Rng::with_seed(1);
        let mut per_millisecond = [0; 501];
        for _ in 0..10_000 {
            let wait = options.backoff(10, random.f64());
            assert!((ms(250)..=ms(500)).contains(&wait));
            per_millisecond[wait.as_millis() as usize] += 1;
        }
        assert!(per_millisecond.iter().all(|draws| *draws < 500));
    }
}
