use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::options::{
    self, Check, DurationText, InvalidOption, ParseError, as_text, choices, options,
};

options! {
    /// The `store` table.
    pub struct StoreOptions {
        /// Where Redis or Valkey is: `redis://user:password@host:6379/0`, or `rediss://` for TLS.
        /// For a Cluster, one or more of its nodes, apart by spaces. For Sentinel, each as
        /// `redis+sentinel://user:password@host:26379/NAME/0`. `shared = true` needs it, so write
        /// `none` if there is no store on purpose, or if the code supplies one.
        url: Option<StoreUrl> = None,
        /// What every key begins with. Nodes with the same prefix are one fleet.
        /// Default: `tower-policy`.
        prefix: String = "tower-policy".into(),
        /// How long a call waits for the store. Default: 50 ms.
        #[serde(with = "DurationText")]
        timeout: Duration = Duration::from_millis(50),
        /// What becomes of a call while the store is slow or gone. Default: local.
        on_error: OnError = OnError::Local,
    }
}

choices! {
    /// What a shared strategy does while the store is slow or gone.
    pub enum OnError {
        /// Each node keeps to the whole limit by itself, and probes by itself.
        Local,
        /// The rate limiter admits every call. Each node probes by itself.
        Allow,
        /// The rate limiter rejects every call, and a circuit that the fleet opened stays open.
        Deny,
    }
}

impl Check for StoreOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        let is_plain = (1..=128).contains(&self.prefix.len()) && !self.prefix.contains(['{', '}']);
        let cure = "must have from 1 to 128 bytes, and no braces, which are a Cluster's hash tags";
        options::require(is_plain, "prefix", &self.prefix, cure)?;
        options::span("timeout", self.timeout)
    }
}

/// The address of a store, or `none`. It is shown, logged and serialized without its credentials.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct StoreUrl {
    #[cfg(feature = "redis")]
    pub(super) nodes: Option<super::redis::Nodes>,
}

const NONE: &str = "none";

impl StoreOptions {
    /// Whether `url` is a server's address, and not missing or `none`.
    pub(crate) fn names_a_server(&self) -> bool {
        self.url.as_ref().is_some_and(|url| url.to_string() != NONE)
    }
}

impl FromStr for StoreUrl {
    type Err = ParseError;

    #[cfg(feature = "redis")]
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case(NONE) {
            return Ok(Self { nodes: None });
        }
        Ok(Self { nodes: Some(text.parse().map_err(ParseError)?) })
    }

    #[cfg(not(feature = "redis"))]
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case(NONE) {
            return Ok(Self {});
        }
        Err(ParseError("this program was built without tower-policy's feature `redis`"))
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "redis")]
        if let Some(nodes) = &self.nodes {
            return nodes.fmt(f);
        }
        f.write_str(NONE)
    }
}

crate::util::debug::debug_as_display!(StoreUrl);

as_text!(StoreUrl);
