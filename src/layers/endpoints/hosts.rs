//! Which requests are meant for the endpoints. Any other would take its credentials to them.

use super::EndpointsOptions;
use crate::engine::rules::Rules;
use crate::errors::Kind;
use crate::errors::outcome::Refusal;
use crate::options::canonical;
use crate::telemetry::Warning;

/// The hosts that a policy's options let a request name.
pub struct AllowedHosts {
    /// The policy's, in its canonical form.
    name: String,
    /// Each with the one port that a request may state, or `None` for any.
    hosts: Vec<(Box<str>, Option<u16>)>,
}

impl AllowedHosts {
    pub fn new(options: &EndpointsOptions, rules: &Rules) -> Self {
        let own = options.all().map(|it| (it.url.authority.host(), it.url.port()));
        let listed = options.hosts.iter().map(|host| split_port(host.trim()));
        let hosts = own.chain(listed).map(|(host, port)| (host.into(), port)).collect();
        Self { name: canonical(rules.identity.name()), hosts }
    }

    /// Another port of an endpoint's machine is another server, as is usual on `localhost`.
    fn contains(&self, host: &str) -> bool {
        let (host, port) = split_port(host);
        canonical(host) == self.name
            || self.hosts.iter().any(|(allowed, only)| {
                allowed.eq_ignore_ascii_case(host) && port.zip(*only).is_none_or(|(a, b)| a == b)
            })
    }

    /// Lets a request with this host go to an endpoint, now and after any reload, or refuses it.
    #[inline]
    pub fn admit(&self, host: &str, rules: &Rules) -> Result<(), Refusal> {
        if rules.resources.hosts.is_accepted(host) { Ok(()) } else { self.admit_new(host, rules) }
    }

    #[cold]
    fn admit_new(&self, host: &str, rules: &Rules) -> Result<(), Refusal> {
        if self.contains(host) {
            rules.resources.hosts.record_accepted(host);
            return Ok(());
        }
        if rules.identity.first_time(Warning::UnlistedHost) {
            let policy = rules.identity.name();
            tracing::error!(policy, host, "{}", Kind::UnlistedHost.detail());
        }
        Err(Refusal::UnlistedHost)
    }

    /// A host that the policy has called directly, and that these would refuse.
    pub fn would_refuse<'r>(&self, rules: &'r Rules) -> Option<&'r str> {
        let hosts = &rules.resources.hosts;
        hosts.called().find(|host| !hosts.is_accepted(host) && !self.contains(host))
    }
}

/// An IPv6 address ends in a bracket, so its last group is never taken for a port.
pub fn split_port(host: &str) -> (&str, Option<u16>) {
    let split = host.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((host, None), |(name, port)| (name, Some(port)))
}
