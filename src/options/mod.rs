//! What the options of all strategies have in common.

mod charge;
mod counts;
mod duration;
mod endpoint;
mod http;
mod network;
mod per;
mod priority;
mod sql;
mod statuses;

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

pub(crate) use charge::name_hash;
pub use charge::{Charge, Cost, Plan};
pub use counts::Counts;
pub(crate) use duration::DurationText;
pub use endpoint::{Endpoint, EndpointName, EndpointUrl, usual_port};
pub use http::HttpOptions;
pub(crate) use http::size;
pub use network::Network;
pub use per::{KeyFunction, Per};
pub use priority::Priority;
pub use sql::SqlOptions;

/// Declares an options struct with its defaults and one setter for each field. `=> flag` after a
/// default adds a [`Stated`] of that name, which the setter sets.
macro_rules! options {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $(
                $(#[doc = $doc:literal])+
                $(#[serde($($serde:tt)*)])?
                $field:ident: $type:ty = $default:expr $(=> $stated:ident)?,
            )*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        #[must_use]
        pub struct $name {
            $($(#[doc = $doc])+ $(#[serde($($serde)*)])? pub $field: $type,)*
            $($(#[serde(skip)] pub(crate) $stated: $crate::options::Stated,)?)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default, $($stated: $crate::options::Stated(false),)?)* }
            }
        }

        impl $name {
            $(
                #[doc = concat!("Sets [`", stringify!($field), "`](#structfield.", stringify!($field), ").")]
                pub fn $field(mut self, $field: $type) -> Self {
                    self.$field = $field;
                    $(self.$stated = $crate::options::Stated(true);)?
                    self
                }
            )*
        }
    };
}
pub(crate) use options;

/// Whether the user has given a key, if only with its default value. That decides what is refused or
/// warned of and never how a policy runs, so options that differ only in this are equal.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stated(pub bool);

impl PartialEq for Stated {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Declares the set of words that an option may be.
macro_rules! choices {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$about:meta])+ $variant:ident,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])+ $variant,)* }
    };
}
pub(crate) use choices;

/// Gives serde the conversions to read and write a type as its text.
macro_rules! as_text {
    ($name:ident) => {
        impl TryFrom<String> for $name {
            type Error = <Self as std::str::FromStr>::Err;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    };
}
pub(crate) use as_text;

/// The longest duration that any option takes.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Options that can be wrong although each has the right type.
pub trait Check {
    fn check(&self) -> Result<(), InvalidOption>;

    /// This is false for a bare value, whose errors have the whole key already.
    fn is_table(&self) -> bool {
        true
    }
}

/// An option that is out of range, or that contradicts another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} = {value}: {cure}")]
pub struct InvalidOption {
    pub(crate) key: String,
    pub(crate) value: String,
    pub(crate) cure: String,
}

impl InvalidOption {
    /// The option's path, such as `retry.max_delay`.
    pub fn key(&self) -> &str {
        &self.key
    }
}

/// A text that is not a value of its option. The message says what is expected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(crate) &'static str);

/// Checks a table inside another, if it is there.
pub(crate) fn table(name: &str, options: Option<&impl Check>) -> Result<(), InvalidOption> {
    let checked = options.map_or(Ok(()), Check::check);
    checked.map_err(|invalid| match options.is_some_and(Check::is_table) {
        true => InvalidOption { key: format!("{name}.{}", invalid.key), ..invalid },
        false => invalid,
    })
}

pub(crate) fn require(
    holds: bool,
    key: &str,
    value: impl fmt::Debug,
    cure: impl fmt::Display,
) -> Result<(), InvalidOption> {
    if holds {
        return Ok(());
    }
    Err(InvalidOption { key: key.into(), value: format!("{value:?}"), cure: cure.to_string() })
}

pub(crate) fn within<T: PartialOrd + fmt::Debug>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), InvalidOption> {
    let cure = format_args!("must be from {:?} to {:?}", range.start(), range.end());
    require(range.contains(&value), key, &value, cure)
}

pub(crate) fn at_least_one(key: &str, value: u32) -> Result<(), InvalidOption> {
    require(value >= 1, key, value, "must be at least 1")
}

/// Checks a duration that may be zero.
pub(crate) fn wait(key: &str, value: Duration) -> Result<(), InvalidOption> {
    require(value <= LONGEST, key, value, "must be at most 365 days")
}

/// Checks a duration that must not be zero, if it is set.
pub(crate) fn span(key: &str, value: impl Into<Option<Duration>>) -> Result<(), InvalidOption> {
    value.into().map_or(Ok(()), |value| {
        require(!value.is_zero(), key, value, "must be more than zero")?;
        wait(key, value)
    })
}

/// The form in which keys, words and policy names are compared: without case, `-` or `_`.
pub(crate) fn canonical(spelling: &str) -> String {
    canonical_chars(spelling).collect()
}

fn canonical_chars(spelling: &str) -> impl Iterator<Item = char> {
    spelling.trim().chars().filter(|c| !matches!(c, '-' | '_')).flat_map(char::to_lowercase)
}
