//! Chooses the endpoint that an attempt goes to.

use super::{Member, Pool};
use crate::layers::circuit::Ticket;
use crate::layers::endpoints::Balance;
use crate::layers::endpoints::tried::{EndpointId, Tried};
use crate::util::time::Moment;

/// An endpoint takes this share of its picks as its slow start begins.
const MIN_WARMTH: f32 = 0.1;

/// How often a pick is made anew because it met an endpoint in its slow start.
const REDRAWS: usize = 8;

/// One attempt's use of an endpoint. It has no `Drop`, so every way out must
/// [end](Pool::end) it.
#[derive(Clone, Copy)]
pub struct Lease {
    pub id: EndpointId,
    /// The low half of the circuit's epoch. Half is enough, and keeps the call's future small.
    pub epoch: u32,
    pub is_probe: bool,
}

/// What a call that has met a fault can do next.
pub enum NextChoice {
    /// An endpoint that seems well is yet to be tried.
    Untried,
    /// The call has to go back to an endpoint that it has tried, and may not before this moment.
    Wait(Moment),
}

impl Pool {
    /// Chooses the endpoint for an attempt. Returns `None` if all endpoints are isolated.
    pub fn pick(&mut self, tried: Option<&Tried>, may_probe: bool, now: Moment) -> Option<Lease> {
        let is_usual = tried.is_none() && self.failing < self.closed;
        let lease = if is_usual
            && self.next_probe <= now
            && may_probe
            && let Some(probe) = self.probe(false, now)
        {
            probe
        } else {
            let id = if is_usual {
                self.among_those_in_use(now)
            } else {
                self.among_least_tried(tried, now)?
            };
            Lease { id, epoch: self.member(id).machine.epoch as u32, is_probe: false }
        };
        self.count_pick(lease.id, now);
        Some(lease)
    }

    /// Begins the probe of an ejected endpoint whose break is over, if there is one.
    #[cold]
    pub fn probe(&mut self, is_check: bool, now: Moment) -> Option<Lease> {
        if now < self.next_probe {
            return None;
        }
        // A real call goes to a backup only while the backups are in use. At other times one whose
        // break is over is taken on trust.
        let with_backups = is_check || self.in_use.iter().all(|id| self.member(*id).is_backup);
        let mut next_probe = Moment::NEVER;
        for id in 0..self.members.len() as EndpointId {
            let member = &mut self.members[usize::from(id)];
            if !member.is_ejected() {
                continue;
            }
            let before = member.machine.state();
            if member.is_backup && !with_backups && member.machine.awaits_probe(now) {
                member.machine.close();
                self.record_change(id, before, now);
                self.regroup();
                continue;
            }
            if let Some(Ticket { epoch, is_probe }) = member.machine.admit(&self.circuit, now) {
                self.record_change(id, before, now);
                return Some(Lease { id, epoch: epoch as u32, is_probe });
            }
            let wait = member.machine.retry_after(&self.circuit, now);
            next_probe = next_probe.min(now + wait.unwrap_or_default());
        }
        self.next_probe = next_probe;
        None
    }

    fn among_those_in_use(&mut self, now: Moment) -> EndpointId {
        if self.balance != Some(Balance::Weighted) {
            return self.better_of_two(&self.in_use, now);
        }
        let mut id = self.in_use[self.shares.next()];
        for _ in 0..REDRAWS {
            if !self.skips_pick(id, now) {
                break;
            }
            id = self.in_use[self.shares.next()];
        }
        id
    }

    /// Draws two endpoints at random and returns the cheaper ("power of two choices").
    fn better_of_two(&self, ids: &[EndpointId], now: Moment) -> EndpointId {
        if let [only] = ids {
            return *only;
        }
        // Each half of one random number is scaled to its range.
        let (random, count) = (fastrand::u64(..), ids.len() as u64);
        let first = ((random >> 32) * count) >> 32;
        let other = (u64::from(random as u32) * (count - 1)) >> 32;
        let [a, b] = [first, other + u64::from(other >= first)].map(|at| ids[at as usize]);
        let busiest = self.member(a).estimate.in_flight.max(self.member(b).estimate.in_flight);
        let cost = |id| {
            let (member, typical) = (self.member(id), self.typical.unwrap_or_default());
            member.estimate.cost(typical, busiest, self.age(now)) - member.discount
        };
        match [a, b].map(|id| self.skips_pick(id, now)) {
            [true, false] => b,
            [false, true] => a,
            _ if cost(b) < cost(a) => b,
            _ => a,
        }
    }

    /// Returns whether an endpoint in its slow start passes up this pick.
    fn skips_pick(&self, id: EndpointId, now: Moment) -> bool {
        let Some(length) = self.slow_start else { return false };
        let warmth = |since| now.since(since).div_duration_f32(length).max(MIN_WARMTH);
        self.member(id).warms_since.is_some_and(|since| fastrand::f32() >= warmth(since))
    }

    /// Returns the endpoints that a call may go to. While every closed endpoint keeps failing, the
    /// ejected ones are no worse, and one of them may be the first to heal.
    fn candidates(&self) -> impl Iterator<Item = (EndpointId, &Member)> {
        let all_failing = self.failing == self.closed;
        self.all()
            .filter(move |(_, member)| member.is_closed() || (all_failing && member.is_ejected()))
    }

    /// Chooses for a further attempt, or when no endpoint seems well. Untried endpoints come first,
    /// and then those whose wait ends soonest.
    #[cold]
    fn among_least_tried(&mut self, tried: Option<&Tried>, now: Moment) -> Option<EndpointId> {
        let all_failing = self.failing == self.closed;
        let rank = |id, member: &Member| {
            let not_before = tried.and_then(|tried| tried.not_before(id));
            (not_before.map(|at| at.max(now)), member.is_backup && !all_failing)
        };
        let best = self.candidates().map(|(id, member)| rank(id, member)).min()?;
        let ids: Vec<_> = self
            .candidates()
            .filter(|(id, member)| rank(*id, member) == best)
            .map(|(id, _)| id)
            .collect();
        if all_failing {
            // They take turns, since the policy's breaker may let only a rare call through.
            self.last_resort = *ids.iter().find(|id| **id > self.last_resort).or(ids.first())?;
            return Some(self.last_resort);
        }
        if self.balance != Some(Balance::Weighted) {
            return Some(self.better_of_two(&ids, now));
        }
        let weight = |id: &EndpointId| self.member(*id).weight;
        let (point, mut end) = (fastrand::u64(..ids.iter().map(weight).sum::<u64>()), 0);
        ids.into_iter().find(|id| {
            end += weight(id);
            point < end
        })
    }

    pub fn next_choice(&self, tried: &Tried) -> NextChoice {
        let seems_well =
            |member: &Member| member.is_closed() && member.streak < self.failure_threshold;
        if self.all().any(|(id, member)| seems_well(member) && tried.not_before(id).is_none()) {
            return NextChoice::Untried;
        }
        let waits = self.candidates().map(|(id, _)| tried.not_before(id).unwrap_or_default());
        NextChoice::Wait(waits.min().unwrap_or_default())
    }
}
