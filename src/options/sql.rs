use std::time::Duration;

use super::{Check, DurationText, InvalidOption, options, require, wait};

options! {
    /// The `sql` table: error codes to add to the built-in ones, and how conflicts are retried. A
    /// code is a SQLSTATE for PostgreSQL, and the error's number for MySQL and SQL Server.
    pub struct SqlOptions {
        /// Faults after which a statement may go again. Default: none.
        transient_codes: Vec<String> = Vec::new(),
        /// Conflicts, after which only a whole transaction may go again. Default: none.
        transaction_codes: Vec<String> = Vec::new(),
        /// How often a transaction goes again after a conflict, apart from its other retries. It
        /// needs a `retry` table. Default: `retry.max_retries`.
        conflict_retries: Option<u32> = None,
        /// The first wait after a conflict. It doubles, with jitter, up to 1 s. Default: the waits
        /// of `retry`.
        #[serde(with = "DurationText")]
        conflict_delay: Option<Duration> = None,
    }
}

impl SqlOptions {
    /// Whether any key is set, as in the `sql` preset. The policy is then one for a database.
    pub(crate) fn is_set(&self) -> bool {
        self.conflict_retries.is_some()
            || self.conflict_delay.is_some()
            || !self.transient_codes.is_empty()
            || !self.transaction_codes.is_empty()
    }
}

impl Check for SqlOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        wait("conflict_delay", self.conflict_delay.unwrap_or_default())?;
        for (key, codes) in [
            ("transient_codes", &self.transient_codes),
            ("transaction_codes", &self.transaction_codes),
        ] {
            for code in codes {
                let is_code = (1..=10).contains(&code.len())
                    && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
                let cure = format_args!("{code:?} is no code such as 55P03 or 1290");
                require(is_code, key, code, cure)?;
            }
        }
        self.transient_codes.iter().try_for_each(|code| {
            let is_twice =
                self.transaction_codes.iter().any(|other| other.eq_ignore_ascii_case(code));
            let cure = format_args!("{code} is also in `transaction_codes`; keep one");
            require(!is_twice, "transient_codes", code, cure)
        })
    }
}
