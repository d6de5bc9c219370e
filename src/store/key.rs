//! Names that mean the same on every node. They are part of the stored format.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use siphasher::sip::SipHasher13;

use crate::errors::Origin;
use crate::options::canonical;

/// No name can pass for a separator, a hash tag or another name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// Whose quota or circuit something is.
#[derive(Clone, Debug)]
pub enum Holder {
    Policy,
    Operation(Origin),
    /// A caller's key, hashed with [`caller_hasher`].
    Caller(u64),
    /// The callers or operations that have no room for state of their own.
    Overflow(u64),
}

/// Where in the store a request goes. In a Cluster, that decides which shard has it.
#[derive(Clone, Copy)]
pub enum StoreKey<'a> {
    Window(&'a str),
    Bucket(&'a str),
    Ledger(&'a str),
    /// The records of all circuits.
    Records,
}

impl<'a> StoreKey<'a> {
    pub fn of_quota(key: &'a str, quota: &super::Quota) -> Self {
        if quota.burst.is_some() { Self::Bucket(key) } else { Self::Window(key) }
    }

    /// Its key, after the prefix and the format's version.
    pub fn name(self) -> String {
        match self {
            Self::Window(key) => format!("window:{key}"),
            Self::Bucket(key) => format!("bucket:{key}"),
            Self::Ledger(key) => format!("ledger:{key}"),
            Self::Records => "{circuits}:records".into(),
        }
    }
}

pub fn caller_hasher() -> SipHasher13 {
    SipHasher13::new_with_key(b"tower-policy key")
}

impl Holder {
    /// What the keys of a policy begin with.
    pub fn keys_of(policy: &str) -> String {
        format!("{}:", utf8_percent_encode(&canonical(policy), ESCAPED))
    }

    pub fn key(&self, policy: &str) -> String {
        let policy = Self::keys_of(policy);
        match self {
            Self::Policy => format!("{policy}policy"),
            Self::Operation(origin) => {
                let name = utf8_percent_encode(origin.operation().unwrap_or_default(), ESCAPED);
                format!("{policy}operation:{name}")
            }
            Self::Caller(hash) => format!("{policy}caller:{hash:016x}"),
            Self::Overflow(entry) => format!("{policy}overflow:{entry}"),
        }
    }

    /// What an operator calls it. The policy's own has no name.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Policy | Self::Overflow(_) => None,
            Self::Operation(origin) => origin.operation().map(Into::into),
            Self::Caller(hash) => Some(format!("caller {hash:016x}")),
        }
    }
}
