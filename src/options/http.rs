use bytesize::ByteSize;
use http::StatusCode;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{Check, InvalidOption, Network, Per, options, require, statuses, within};

options! {
    /// How a policy treats HTTP requests and responses.
    pub struct HttpOptions {
        /// The statuses that are faults, in place of the defaults: 5xx but 501 and 505, and on a
        /// client also 408 and 429. In a file, `"5xx"` stands for a whole class.
        #[serde(deserialize_with = "statuses::read", serialize_with = "statuses::write")]
        fault_statuses: Option<Vec<u16>> = None,
        /// Whether POST, PATCH and other methods that are not idempotent are retried and hedged.
        retry_unsafe_methods: bool = false,
        /// How much of a streamed request body is kept for another attempt. Default: 1 MiB.
        #[serde(deserialize_with = "size")]
        max_replay_bytes: u64 = 1 << 20,
        /// How much all of the policy's calls may keep at one time. Past that, an upload only loses
        /// its retry. Default: 64 MiB, or `max_replay_bytes` if that is more.
        #[serde(deserialize_with = "optional_size")]
        max_total_replay_bytes: Option<u64> = None,
        /// Whether deadlines, priorities and spent retries cross to other processes in headers.
        /// Default: false.
        propagate: bool = false,
        /// The proxies whose `X-Forwarded-For` and priority are believed, such as `10.0.0.0/8`.
        /// `per = "client_ip"` needs it to be stated, as an empty list if there is no proxy.
        trusted_proxies: Vec<Network> = Vec::new() => proxies_stated,
        /// The gRPC methods that are retried and hedged: `package.Service/Method`, or
        /// `package.Service/*` for all of a service's. Default: none.
        idempotent_grpc_methods: Vec<String> = Vec::new(),
    }
}

impl HttpOptions {
    /// Refuses `client_ip` until the user has said which proxies there are. Behind one that is not
    /// listed, every caller has that proxy's address.
    pub(crate) fn check_per(&self, key: &str, per: Option<&Per>) -> Result<(), InvalidOption> {
        let are_known = self.proxies_stated.0 || !self.trusted_proxies.is_empty();
        let cure = "behind a proxy all callers would share one key; list yours in \
                    `http.trusted_proxies`, or set that to `[]` if there is none";
        require(are_known || per != Some(&Per::ClientIp), key, "client_ip", cure)
    }

    pub(crate) fn total_replay_bytes(&self) -> u64 {
        self.max_total_replay_bytes.unwrap_or(self.max_replay_bytes.max(64 << 20))
    }

    pub(crate) fn is_idempotent_grpc(&self, path: &str) -> bool {
        let path = path.trim_start_matches('/');
        let mut listed =
            self.idempotent_grpc_methods.iter().map(|method| method.trim_start_matches('/'));
        listed.any(|method| {
            method.strip_suffix('*').map_or(path == method, |start| path.starts_with(start))
        })
    }

    /// Whether `fault_statuses` lists this status, if there is a list.
    pub(crate) fn lists(&self, status: StatusCode) -> Option<bool> {
        Some(self.fault_statuses.as_ref()?.contains(&status.as_u16()))
    }
}

/// Reads a number of bytes, with or without a unit.
pub(crate) fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let expected = |_| D::Error::custom("expected a size such as 65536 or \"64 KiB\"");
    ByteSize::deserialize(from).map(|size| size.0).map_err(expected)
}

fn optional_size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent)]
    struct Size(#[serde(deserialize_with = "size")] u64);

    Ok(Option::deserialize(from)?.map(|Size(bytes)| bytes))
}

impl Check for HttpOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        for method in &self.idempotent_grpc_methods {
            let parts = method.trim_start_matches('/').split_once('/');
            let is_whole =
                parts.is_some_and(|(service, name)| !service.contains('*') && !name.is_empty());
            let cure =
                format_args!("write {method:?} as package.Service/Method or package.Service/*");
            require(is_whole, "idempotent_grpc_methods", method, cure)?;
        }
        let mut statuses = self.fault_statuses.iter().flatten();
        statuses.try_for_each(|status| within("fault_statuses", *status, 200..=599))
    }
}
