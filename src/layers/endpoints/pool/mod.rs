//! A policy's endpoints, and what is known of each. It is told the time, and holds no lock.
//!
//! [`members`] says which there are, [`choice`] where an attempt goes, and [`ejection`] what its
//! result changes. Whatever changes a member files it anew in the [`index`]. [`blame`] says which
//! faults count, and [`silence`] and [`outlier`] find the trouble that makes no streak.

mod blame;
mod choice;
mod ejection;
mod index;
mod members;
mod outlier;
mod reach;
mod resting;
mod rests;
mod silence;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use blame::PendingFault;
pub use choice::{Lease, NextChoice};
use index::{Filing, Index};
pub use members::Resolved;
pub use resting::{Asking, Plea};
pub use rests::Caller;

use super::estimate::{Age, Estimate};

use super::{Balance, EndpointStatus};
use crate::layers::circuit::{CircuitBreakerOptions, Machine};
use crate::layers::endpoints::tried::EndpointId;
use crate::options::{Endpoint, EndpointName, EndpointUrl};
use crate::telemetry::CircuitState;
use crate::util::time::{Calendar, Moment};

/// An endpoint's reported share covers the picks of the current span and the one before it.
const SPAN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Pool {
    sources: Vec<Source>,
    /// Each source's position, by the name of its URL.
    source_positions: HashMap<Arc<str>, usize>,
    /// Whether none of `urls` has an endpoint yet, so that a call should wait for a look-up.
    pub awaits_addresses: bool,
    /// The most addresses that one URL has had since the last reload.
    most_addresses: usize,
    /// An endpoint's id is its index here. That of one which has left is reused once its calls have
    /// ended.
    members: Vec<Member>,
    /// The ids that may be used again.
    free: Vec<EndpointId>,
    index: Index,
    pub rests: rests::Rests,
    /// Where the last attempt went while no endpoint seemed well.
    last_resort: EndpointId,

    balance: Option<Balance>,
    slow_start: Option<Duration>,
    resolves: bool,
    ejects: bool,
    failure_threshold: u32,
    circuit: CircuitBreakerOptions,

    /// The logarithm of the latency of all recent answers.
    typical: Option<f32>,
    background_errors: ejection::BackgroundErrorRate,
    shared_faults: blame::SharedFaults,
    /// The results that have counted, at all endpoints.
    results: outlier::Counts,
    /// How many picks have been made for each endpoint in use. Estimates age by it.
    rounds: f64,
    span_ends: Moment,
    /// The changes that the owner has yet to report, which it does after releasing its lock.
    pub changes: Vec<(EndpointName, Change)>,
}

/// One configured URL.
struct Source {
    url: Arc<EndpointUrl>,
    weight: u32,
    is_backup: bool,
    is_isolated: bool,
    addresses: Addresses,
    avoided: Option<reach::AvoidedFamily>,
    /// Its members that are listed.
    members: Vec<EndpointId>,
}

#[derive(Clone, PartialEq)]
enum Addresses {
    /// The URL itself is the endpoint.
    Unresolved,
    /// The first look-up has yet to end.
    Awaited,
    Found(Vec<SocketAddr>),
}

struct Member {
    name: EndpointName,
    /// This may hold a password, so it is dropped once the member has left and its attempts have ended.
    url: Option<Arc<EndpointUrl>>,
    /// This is false once a reload or a look-up has removed it.
    is_listed: bool,
    is_backup: bool,
    /// Its part of its URL's weight, in a unit that is the same for all members.
    weight: u64,
    /// The logarithm of its weight, which is subtracted from its cost.
    discount: f32,
    machine: Machine,
    /// Its faults since its last success.
    streak: u32,
    estimate: Estimate,
    silence: silence::Silence,
    faults: blame::Faults,
    /// When its slow start began.
    warms_since: Option<Moment>,
    reach: reach::Reach,
    /// How often it was picked in this span and in the one before.
    picks: [u32; 2],
}

#[derive(Clone, Copy)]
pub enum Change {
    Joined,
    Left,
    /// It has entered this state. An ejection comes with the length of its break, unless it only goes on.
    State(CircuitState, Option<Duration>),
}

impl Member {
    fn takes_calls(&self) -> bool {
        self.is_listed && self.weight > 0
    }

    fn is_closed(&self) -> bool {
        self.takes_calls() && self.machine.state() == CircuitState::Closed
    }

    fn is_ejected(&self) -> bool {
        self.takes_calls()
            && matches!(self.machine.state(), CircuitState::Open | CircuitState::HalfOpen)
    }
}

impl Pool {
    fn member(&self, id: EndpointId) -> &Member {
        &self.members[usize::from(id)]
    }

    fn member_mut(&mut self, id: EndpointId) -> &mut Member {
        &mut self.members[usize::from(id)]
    }

    /// Drops the URL and frees the id of a member that has left, once its attempts and their
    /// bodies have ended.
    #[inline]
    fn release_if_unused(&mut self, id: EndpointId) {
        let member = self.member(id);
        if !member.is_listed && member.estimate.load() == 0 {
            self.release(id);
        }
    }

    #[cold]
    fn release(&mut self, id: EndpointId) {
        if self.member_mut(id).url.take().is_some() {
            self.free.push(id);
            self.rests.forget(&rests::Scope::Endpoint(id));
        }
    }

    fn age(&self, now: Moment) -> Age {
        Age { now, rounds: self.rounds }
    }

    /// Returns the endpoint, which is there for as long as it is listed or has a lease.
    pub fn endpoint(&self, id: EndpointId) -> Option<Endpoint> {
        let Member { name, url, .. } = self.member(id);
        Some(Endpoint { url: url.clone()?, address: name.address })
    }

    pub fn name(&self, id: EndpointId) -> EndpointName {
        self.member(id).name.clone()
    }

    /// The state and the latency of an endpoint that is still listed.
    pub fn gauges(&self, id: EndpointId) -> Option<(CircuitState, Option<Duration>)> {
        let member = self.member(id);
        member.is_listed.then(|| (member.machine.state(), member.estimate.latency()))
    }

    pub fn statuses(
        &self,
        calendar: Calendar,
        since_ms: impl Fn(&EndpointName) -> Option<u64>,
    ) -> Vec<EndpointStatus> {
        let now = Moment::now();
        let listed = || self.members.iter().filter(|member| member.is_listed);
        let picks = |member: &Member| f64::from(member.picks[0]) + f64::from(member.picks[1]);
        let all_picks = listed().map(picks).sum::<f64>().max(1.0);
        let status = |member: &Member| EndpointStatus {
            name: member.name.to_string(),
            is_backup: member.is_backup,
            state: member.machine.state(),
            retry_after_ms: member.machine.pause(now).map(|pause| pause.as_millis() as u64),
            since_ms: since_ms(&member.name),
            fault: member.current_faults(now).map(|run| run.cause.to_string()),
            failing_since_ms: member.current_faults(now).map(|run| calendar.millis(run.first)),
            latency_ms: member.estimate.latency().map(|latency| latency.as_secs_f64() * 1e3),
            in_flight: member.estimate.load(),
            share: picks(member) / all_picks,
        };
        listed().map(status).collect()
    }

    /// Brings the index up to date, after any change of this member.
    fn refile(&mut self, id: EndpointId, now: Moment) {
        let member = self.member(id);
        let filing = if member.is_closed() {
            let is_failing = member.streak >= self.failure_threshold;
            Filing::Closed { is_backup: member.is_backup, weight: member.weight, is_failing }
        } else if member.is_ejected() {
            Filing::Ejected { probe_at: now + member.machine.pause(now).unwrap_or_default() }
        } else {
            Filing::Unusable
        };
        self.index.file(id, filing);
    }

    #[inline]
    fn count_pick(&mut self, id: EndpointId, now: Moment) {
        if self.span_ends <= now {
            self.span_ends = now + SPAN;
            self.members.iter_mut().for_each(|member| member.picks = [0, member.picks[0]]);
        }
        self.rounds += 1.0 / self.index.in_use().ids.len().max(1) as f64;
        let age = self.age(now);
        let member = self.member_mut(id);
        member.picks[0] = member.picks[0].saturating_add(1);
        member.estimate.begin(age);
        member.silence.begin_call(now);
    }
}
