//! Which endpoints there are. State stays with an endpoint across reloads and look-ups.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::{Addresses, Change, Member, Pool, Source};
use crate::layers::circuit::Machine;
use crate::layers::endpoints::EndpointsOptions;
use crate::layers::endpoints::estimate::Estimate;
use crate::layers::endpoints::tried::EndpointId;
use crate::options::{Endpoint, EndpointName, EndpointUrl};
use crate::telemetry::CircuitState;
use crate::util::time::Moment;

/// At most this many of a name's addresses are used.
const MOST_ADDRESSES: usize = 4_096;

/// The addresses that look-ups have found, by the names of their URLs.
pub type Resolved = HashMap<Arc<str>, Vec<SocketAddr>>;

impl Pool {
    pub fn configure(&mut self, options: &EndpointsOptions, now: Moment) {
        let ejection = &options.ejection;
        (self.balance, self.slow_start) = (Some(options.balance_in_force()), options.slow_start);
        (self.resolves, self.failure_threshold) =
            (options.resolve_every.is_some(), ejection.failure_threshold);
        self.ejects = ejection.enabled;
        // A member counts its own streak, and its machine is given only the fault that ejects it.
        self.circuit.failure_threshold = 1;
        self.circuit.break_duration = ejection.break_duration;
        self.circuit.max_break_duration = Some(ejection.max_break_duration);

        let mut before: HashMap<_, _> =
            self.sources.drain(..).map(|source| (source.url.name().clone(), source)).collect();
        for (at, listed) in options.all().enumerate() {
            let (url, known) = (&listed.url, before.remove(listed.url.name()));
            self.sources.push(Source {
                url: Arc::new(url.clone()),
                weight: listed.weight.unwrap_or(1),
                is_backup: at >= options.urls.len(),
                is_isolated: known.as_ref().is_some_and(|known| known.is_isolated),
                addresses: match known {
                    _ if !self.resolves || !url.has_a_name() => Addresses::Unresolved,
                    Some(known) => known.addresses,
                    None => Addresses::Awaited,
                },
            });
        }
        self.sync_members(now);
    }

    /// Returns the URLs to look up.
    pub fn names(&self) -> Vec<Arc<EndpointUrl>> {
        self.sources
            .iter()
            .map(|source| source.url.clone())
            .filter(|url| self.resolves && url.has_a_name())
            .collect()
    }

    /// Returns whether a call should wait for a look-up, since none of `urls` has an endpoint yet.
    pub fn awaits_addresses(&self) -> bool {
        let mut wanted =
            self.sources.iter().filter(|source| !source.is_backup && source.weight > 0);
        self.resolves && wanted.all(|source| source.addresses == Addresses::Awaited)
    }

    /// Applies the results of look-ups. After an empty one a URL keeps its last addresses, or is
    /// used by its name if it never had any.
    pub fn resolved(&mut self, mut answers: Resolved, now: Moment) {
        let mut has_changed = false;
        for source in self.sources.iter_mut().filter(|_| self.resolves) {
            let Some(mut found) = answers.remove(source.url.name()) else { continue };
            found.sort_unstable();
            found.dedup();
            found.truncate(MOST_ADDRESSES);
            let addresses = match source.addresses {
                _ if !found.is_empty() => Addresses::Found(found),
                Addresses::Awaited => Addresses::Unresolved,
                _ => continue,
            };
            has_changed |= source.addresses != addresses;
            source.addresses = addresses;
        }
        if has_changed {
            self.sync_members(now);
        }
    }

    /// Adds and removes members until they match the sources.
    fn sync_members(&mut self, now: Moment) {
        let wanted: HashSet<_> =
            self.sources.iter().flat_map(Source::endpoints).map(|it| it.name()).collect();
        let (mut kept, mut free) = (HashMap::new(), Vec::new());
        for (at, member) in self.members.iter_mut().enumerate() {
            if member.is_listed && wanted.contains(&member.name) {
                kept.insert(member.name.clone(), at);
                continue;
            }
            if std::mem::take(&mut member.is_listed) {
                self.changes.push((member.name.clone(), Change::Left));
            }
            member.drop_unused_url();
            free.extend((member.estimate.in_flight == 0).then_some(at));
        }

        // A URL's weight is split among its addresses, in a unit that leaves little to round.
        let most =
            self.sources.iter().map(|source| source.endpoints().len()).max().unwrap_or(1) as u64;
        let unit = if most > 1 { 60 * most } else { 1 };
        let (age, has_traffic) = (self.age(now), self.rounds > 0.0);
        for source in &self.sources {
            let endpoints = source.endpoints();
            for endpoint in &endpoints {
                let name = endpoint.name();
                let at = match kept.get(&name) {
                    Some(at) => *at,
                    None => {
                        let mut member = Member::new(name.clone(), has_traffic.then_some(now));
                        member.estimate.start_afresh(age);
                        let Some(at) = insert_member(member, &mut self.members, &mut free) else {
                            continue;
                        };
                        self.changes.push((name.clone(), Change::Joined));
                        if source.is_isolated {
                            self.members[at].machine.isolate();
                            self.changes.push((name, Change::State(CircuitState::Isolated, None)));
                        }
                        at
                    }
                };
                let member = &mut self.members[at];
                (member.url, member.is_backup) = (Some(source.url.clone()), source.is_backup);
                member.weight = u64::from(source.weight) * unit / endpoints.len() as u64;
                member.discount = (source.weight as f32).log2();
            }
        }
        self.regroup();
    }
}

/// Puts a newcomer in a free place or a new one, unless the ids have run out.
fn insert_member(
    mut member: Member,
    members: &mut Vec<Member>,
    free: &mut Vec<usize>,
) -> Option<usize> {
    let Some(at) = free.pop() else {
        let at = members.len();
        return (at < usize::from(EndpointId::MAX) - 1).then(|| members.push(member)).map(|()| at);
    };
    // A response of the last holder's may still be streaming, and must not count for this one.
    member.machine.epoch = members[at].machine.epoch + 1;
    members[at] = member;
    Some(at)
}

impl Source {
    fn endpoints(&self) -> Vec<Endpoint> {
        let at = |address| Endpoint { url: self.url.clone(), address };
        match &self.addresses {
            Addresses::Unresolved => vec![at(None)],
            Addresses::Awaited => Vec::new(),
            Addresses::Found(addresses) => addresses.iter().copied().map(Some).map(at).collect(),
        }
    }
}

impl Member {
    fn new(name: EndpointName, warms_since: Option<Moment>) -> Self {
        Self {
            name,
            url: None,
            is_listed: true,
            is_backup: false,
            weight: 0,
            discount: 0.0,
            machine: Machine::default(),
            streak: 0,
            estimate: Estimate::default(),
            warms_since,
            picks: [0; 2],
        }
    }
}
