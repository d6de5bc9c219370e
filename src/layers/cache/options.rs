use std::time::Duration;

use http::HeaderName;

use crate::options::{self, Check, DurationText, InvalidOption, Per, options, require};

options! {
    /// The `cache` table. Its three spans hold for an answer that names none of its own.
    pub struct CacheOptions {
        /// How long an answer is fresh. Default: 0, so that only concurrent calls share one.
        #[serde(with = "DurationText")]
        ttl: Duration = Duration::ZERO,
        /// How long after that it may stand in for a fault or a give-up. Default: 0.
        #[serde(with = "DurationText")]
        stale_if_error: Duration = Duration::ZERO,
        /// How long after `ttl` it is given at once, while a new one is fetched. Default: 0.
        #[serde(with = "DurationText")]
        stale_while_revalidate: Duration = Duration::ZERO,
        /// A call that takes longer is answered as if it had failed, provided that there is a stale
        /// answer, and is left to finish. Default: none.
        #[serde(with = "DurationText")]
        soft_timeout: Option<Duration> = None,
        /// The memory for all entries, and for the bodies that are being recorded. Default: 64 MiB.
        #[serde(deserialize_with = "options::size")]
        max_size: u64 = 64 << 20,
        /// The largest body or value that is kept or shared. Default: 1 MiB.
        #[serde(deserialize_with = "options::size")]
        max_entry_size: u64 = 1 << 20,
        /// Request headers that make no difference to the answer. Default: none but tracing ids.
        ignore_headers: Vec<String> = Vec::new(),
        /// Who shares entries: `policy` is everybody who sends the same request. Only a bare reqwest or
        /// hyper-util client is cached without it.
        per: Option<Per> = None,
    }
}

impl CacheOptions {
    /// How long others wait for a body. It may be a stream without end.
    #[cfg(feature = "cache")]
    pub(crate) const BODY_PATIENCE: Duration = Duration::from_secs(5);

    pub(crate) const ROUTE_NEEDS_PER: &str = "a cache on a route needs `cache.per`: `policy` if all \
        callers may see the same, or else what tells them apart, such as `header:authorization`";

    pub(crate) const CLIENT_NEEDS_PER: &str = "a cache on a client with middleware needs \
        `cache.per`: `policy` if nothing inside the layer signs for different users, or else what \
        tells them apart, such as `header:x-user`";
}

impl Check for CacheOptions {
    fn check(&self) -> Result<(), InvalidOption> {
        let cure = "this build has no cache; turn on tower-policy's feature `cache` in Cargo.toml";
        require(cfg!(feature = "cache"), "enabled", true, cure)?;
        options::wait("ttl", self.ttl)?;
        options::wait("stale_if_error", self.stale_if_error)?;
        options::wait("stale_while_revalidate", self.stale_while_revalidate)?;
        options::span("soft_timeout", self.soft_timeout)?;
        let cure = "must be from 4 KiB to 1 TiB; write a size such as \"64 MiB\"";
        require((4 << 10..=1 << 40).contains(&self.max_size), "max_size", self.max_size, cure)?;
        require(self.max_entry_size > 0, "max_entry_size", 0, "must be more than zero")?;
        self.ignore_headers.iter().try_for_each(|name| {
            let cure = format_args!("{name:?} is no header's name; list each by its whole name");
            let is_name = !name.contains('*') && name.trim().parse::<HeaderName>().is_ok();
            require(is_name, "ignore_headers", name, cure)
        })
    }
}
