//! What an attempt learns of the policy calls that were made inside it.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::errors::{GiveUp, Kind};

/// The flags stay set, and reach every enclosing policy. `last` reaches only the nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// A transaction began, so nothing may run beside this attempt.
    pub has_transaction: bool,
    /// A call that is not known to be a read has run. If the attempt then fails to connect, it has
    /// still done something.
    pub has_run_unsafe_call: bool,
    pub last: Option<Ended>,
}

impl Report {
    pub const EMPTY: Self = Self { has_transaction: false, has_run_unsafe_call: false, last: None };

    pub fn merge(&mut self, later: Self) {
        self.has_transaction |= later.has_transaction;
        self.has_run_unsafe_call |= later.has_run_unsafe_call;
        self.last = later.last.or(self.last);
    }
}

/// How a call ended. One that was dropped has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// The call returned a fallback's value, or an answer that is no fault.
    Answered,
    /// The call passed on a fault as it was.
    Failed {
        /// Whether the fault is not the dependency's, as with a caller's broken upload.
        is_neutral: bool,
        /// Whether the server has asked for no further attempt.
        is_final: bool,
        /// The wait that the server has asked for.
        wait: Wait,
    },
    /// The call never began, because the deadline that it inherited had passed.
    TooLate,
    GaveUp {
        kind: Kind,
        standalone: bool,
        wait: Wait,
    },
}

/// An optional duration in whole milliseconds. It is small because every call has room for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(Option<NonZeroU32>);

impl Wait {
    pub fn get(self) -> Option<Duration> {
        self.0.map(|millis| Duration::from_millis(millis.get().into()))
    }
}

impl From<Option<Duration>> for Wait {
    fn from(wait: Option<Duration>) -> Self {
        let millis = wait.unwrap_or_default().as_nanos().div_ceil(1_000_000);
        Self(NonZeroU32::new(millis.try_into().unwrap_or(u32::MAX)))
    }
}

impl Ended {
    pub fn give_up(self) -> Option<GiveUp> {
        let (kind, standalone, retry_after) = match self {
            Self::GaveUp { kind, standalone, wait } => (kind, standalone, wait.get()),
            Self::TooLate => (Kind::Timeout, false, None),
            Self::Answered | Self::Failed { .. } => return None,
        };
        Some(GiveUp { kind, standalone, retry_after })
    }
}

impl From<GiveUp> for Ended {
    fn from(GiveUp { kind, standalone, retry_after }: GiveUp) -> Self {
        Self::GaveUp { kind, standalone, wait: retry_after.into() }
    }
}
