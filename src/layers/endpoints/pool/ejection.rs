//! Ejects endpoints and brings them back, on results and on an operator's orders.

use std::net::SocketAddr;

use super::{Change, Lease, Pool};
use crate::errors::verdict::Health;
use crate::layers::circuit::{Order, Ticket};
use crate::layers::endpoints::estimate::{Sample, log};
use crate::layers::endpoints::tried::EndpointId;
use crate::options::EndpointUrl;
use crate::telemetry::CircuitState;
use crate::util::time::Moment;

/// A streak ejects only if chance would bring it no more often than this.
const BY_CHANCE: f64 = 1e-5;

/// From this background error rate on, another endpoint is not expected to do better.
const HIGH_ERROR_RATE: f64 = 0.1;

/// The share of attempts that fail at endpoints which then succeed again.
///
/// When all endpoints fail a part of their calls, each meets a streak now and then. To eject for
/// that would put all the load on the last one.
#[derive(Default)]
pub struct BackgroundErrorRate {
    faults: u32,
    results: u32,
}

impl BackgroundErrorRate {
    /// The rate starts as if this many results had been good, so that the first faults do not
    /// decide.
    const PRIOR: u32 = 100;
    /// The counts are halved at this many results, so that old ones fade.
    const HALVED_AT: u32 = 2_000;

    pub fn add(&mut self, faults: u32, successes: u32) {
        self.faults += faults;
        self.results += faults + successes;
        if self.results >= Self::HALVED_AT {
            (self.faults, self.results) = (self.faults / 2, self.results / 2);
        }
    }

    fn share(&self) -> f64 {
        f64::from(self.faults) / f64::from(self.results + Self::PRIOR)
    }

    /// Returns the shortest streak that the background rate does not explain, or 0 if that rate is
    /// low.
    fn unlikely_streak(&self) -> u32 {
        if self.is_high() { BY_CHANCE.log(self.share()).ceil() as u32 } else { 0 }
    }

    fn is_high(&self) -> bool {
        self.share() >= HIGH_ERROR_RATE
    }
}

impl Pool {
    /// Returns whether an endpoint that goes on failing is soon ejected.
    pub fn ejects_soon(&self) -> bool {
        self.ejects && !self.background_errors.is_high()
    }

    pub(super) fn streak_that_ejects(&self) -> u32 {
        self.failure_threshold.max(self.background_errors.unlikely_streak())
    }

    /// Returns whether a success counts only once its body has ended, so that broken bodies can
    /// make a streak. An endpoint that seems dead must not wait for the end of a long stream.
    pub fn awaits_body(&self, lease: Lease) -> bool {
        let member = self.member(lease.id);
        member.streak > 0 && member.is_closed() && !self.index.all_failing()
    }

    /// Ends an attempt. Its health is [recorded](Self::record) apart, since a body may yet fail.
    #[inline]
    pub fn end(&mut self, lease: Lease, sample: Sample, now: Moment) {
        let age = self.age(now);
        let member = &mut self.members[usize::from(lease.id)];
        match sample {
            Sample::Answer(took) => member.silence.record_answer(took),
            // A caller who leaves within two typical latencies has not shown that nothing would come.
            Sample::AtLeast(took) | Sample::Fault(took) => {
                if self.typical.is_none_or(|typical| log(took) < typical + 1.0) {
                    member.silence.forget_call();
                }
            }
        }
        member.reach.record(sample, now);
        member.estimate.end(sample, &mut self.typical, age);
        self.release_if_unused(lease.id);
    }

    /// Notes that the endpoint has replied, if only with an error.
    pub fn end_silence(&mut self, lease: Lease) {
        self.member_mut(lease.id).silence.end();
    }

    /// Keeps an attempt from making its endpoint seem silent, as a caller's slow upload would.
    pub fn expect_no_reply(&mut self, lease: Lease) {
        self.member_mut(lease.id).silence.forget_call();
    }

    /// Counts a response's body as load. This must come before the [end](Self::end) of its attempt,
    /// which could free the endpoint's place.
    pub fn begin_stream(&mut self, lease: Lease) {
        self.member_mut(lease.id).estimate.streams += 1;
    }

    pub fn end_stream(&mut self, lease: Lease) {
        let streams = &mut self.member_mut(lease.id).estimate.streams;
        *streams = streams.saturating_sub(1);
        self.release_if_unused(lease.id);
    }

    /// Keeps the endpoint's place from being used again while a health check runs, or frees it.
    pub fn hold(&mut self, lease: Lease, is_held: bool) {
        let in_flight = &mut self.member_mut(lease.id).estimate.in_flight;
        *in_flight = if is_held { *in_flight + 1 } else { in_flight.saturating_sub(1) };
        self.release_if_unused(lease.id);
    }

    #[inline]
    pub fn record(&mut self, lease: Lease, health: Health, now: Moment) {
        let member = self.member(lease.id);
        let is_clean = member.streak == 0
            && member.faults.outlier.is_clean()
            && member.machine.state() == CircuitState::Closed;
        if health == Health::Good && is_clean {
            return self.count_success(lease.id, 0);
        }
        self.record_slowly(lease, health, true, now);
    }

    /// `streak` is the number of faults that came just before it.
    #[inline]
    fn count_success(&mut self, id: EndpointId, streak: u32) {
        self.background_errors.add(streak, 1);
        self.results.add(false);
        let member = &mut self.members[usize::from(id)];
        let faults = &mut member.faults;
        (faults.last_success, faults.pending) = (self.results.results, 0);
        faults.suspect_until = Moment::default();
        faults.run = None;
        self.shared_faults.streak = 0;
        self.shared_faults.prefers_backups &= member.is_backup;
    }

    /// A fault that has been pending is no part of a streak unless it `is_current`, with no success since.
    #[cold]
    pub(super) fn record_slowly(
        &mut self,
        lease: Lease,
        health: Health,
        is_current: bool,
        now: Moment,
    ) {
        let (threshold, all_failing) = (self.failure_threshold, self.index.all_failing());
        // The last endpoint is never ejected.
        let (may_eject, ejects_at) =
            (self.ejects && self.index.closed() > 1, self.streak_that_ejects());
        let member = &mut self.members[usize::from(lease.id)];
        let before = member.machine.state();
        let behind = (member.machine.epoch as u32).wrapping_sub(lease.epoch);
        let ticket = Ticket {
            epoch: member.machine.epoch.saturating_sub(behind.into()),
            is_probe: lease.is_probe,
        };
        if !member.is_listed || (behind > 0 && !lease.is_probe) {
            return;
        }
        let is_fault = before == CircuitState::Closed && health == Health::Bad && behind == 0;
        if before == CircuitState::Closed && health == Health::Good {
            member.faults.outlier.record(false, self.results);
            // A long streak was an outage, and no scattered fault.
            let streak = std::mem::take(&mut member.streak).min(threshold).min(100);
            self.count_success(lease.id, streak);
        } else if is_fault {
            member.faults.outlier.record(true, self.results);
            self.results.add(true);
            if is_current {
                member.streak = member.streak.saturating_add(1);
            } else {
                self.background_errors.add(1, 0);
            }
        }
        let member = &mut self.members[usize::from(lease.id)];
        let mut is_ejected_now = is_fault && may_eject && member.streak >= ejects_at;
        let outlier = &mut member.faults.outlier;
        if is_fault && may_eject && !is_ejected_now && outlier.stands_out(self.results, threshold) {
            // Such an endpoint often passes its probe, so its break grows with each relapse.
            member.machine.breaks = member.machine.breaks.max(outlier.ejections);
            outlier.ejections = outlier.ejections.saturating_add(1);
            is_ejected_now = true;
        }
        if lease.is_probe || is_ejected_now {
            member.machine.record(ticket, health, 0, &self.circuit, now);
            // Another probe at once could make a probe of every call.
            if before == CircuitState::HalfOpen
                && health == Health::Neutral
                && !member.machine.is_probing()
            {
                member.machine.repeat_break(&self.circuit, now);
            }
        } else if health == Health::Good && member.is_ejected() {
            // It got this call because all endpoints were failing, and has turned out to be well.
            member.machine.reset();
        }
        let is_back = before != CircuitState::Closed && member.is_closed();
        self.record_change(lease.id, before, now);
        if is_back && all_failing && self.ejects {
            self.eject_the_failing(now);
        }
    }

    /// Ejects the endpoints that were spared only for being the last, once another is well again.
    fn eject_the_failing(&mut self, now: Moment) {
        let least = self.streak_that_ejects();
        let closed: Vec<_> =
            self.index.groups.iter().flat_map(|group| &group.ids).copied().collect();
        for id in closed {
            let member = &mut self.members[usize::from(id)];
            if member.streak >= least {
                member.machine.open_until(now + self.circuit.break_duration, 1);
                self.record_change(id, CircuitState::Closed, now);
            }
        }
    }

    /// Files a member anew. If its state has changed, this records that for the report, and starts
    /// it afresh if it has come back.
    pub(super) fn record_change(&mut self, id: EndpointId, before: CircuitState, now: Moment) {
        let age = self.age(now);
        let member = &mut self.members[usize::from(id)];
        let state = member.machine.state();
        if state != before {
            if state == CircuitState::Closed {
                (member.streak, member.warms_since) = (0, Some(now));
                member.estimate.start_afresh(age);
                member.silence.end();
                member.faults.outlier.start_over();
                member.faults.run = None;
                (member.faults.pending, member.faults.suspect_until) = (0, Moment::default());
            }
            // A failed probe is no news.
            let pause = member.machine.pause(now).filter(|_| before != CircuitState::HalfOpen);
            self.changes.push((member.name.clone(), Change::State(state, pause)));
        }
        self.refile(id, now);
    }

    /// Applies an order to the endpoint of this name, or to all those of this URL and any that a
    /// look-up adds. Returns whether there is one.
    pub fn apply(&mut self, name: &str, order: Order, now: Moment) -> bool {
        let url = name.parse::<EndpointUrl>().ok();
        let is_meant = |known: &str| url.as_ref().is_some_and(|url| **url.name() == *known);
        let source = self.sources.iter_mut().find(|source| is_meant(source.url.name()));
        let mut is_known =
            source.map(|source| source.is_isolated = order == Order::Isolate).is_some();
        for id in 0..self.members.len() as EndpointId {
            let member = self.member_mut(id);
            if member.is_listed && (is_meant(&member.name.url) || member.name.to_string() == name) {
                self.apply_to(id, order, now);
                is_known = true;
            }
        }
        is_known
    }

    /// Applies an order to every endpoint, and to any that a look-up adds.
    pub fn apply_to_all(&mut self, order: Order, now: Moment) {
        for source in &mut self.sources {
            source.is_isolated = order == Order::Isolate;
        }
        for id in 0..self.members.len() as EndpointId {
            if self.member(id).is_listed {
                self.apply_to(id, order, now);
            }
        }
    }

    fn apply_to(&mut self, id: EndpointId, order: Order, now: Moment) {
        let member = self.member_mut(id);
        let before = member.machine.state();
        member.machine.apply(order);
        member.streak *= u32::from(order != Order::Reset);
        self.record_change(id, before, now);
    }

    /// Returns whether an endpoint has the host and port of this URL, by name or by address.
    pub fn has_host_of(&self, url: &EndpointUrl) -> bool {
        let address =
            url.host().parse().ok().zip(url.port()).map(|(ip, port)| SocketAddr::new(ip, port));
        self.sources.iter().any(|source| {
            let has_address = |id: &EndpointId| self.member(*id).name.address == address;
            (source.url.host(), source.url.port()) == (url.host(), url.port())
                || (address.is_some() && source.members.iter().any(has_address))
        })
    }
}
