//! Chooses the endpoint that an attempt goes to.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Filing, Member, Pool};
use crate::layers::circuit::Ticket;
use crate::layers::endpoints::Balance;
use crate::layers::endpoints::estimate::log;
use crate::layers::endpoints::tried::{EndpointId, Tried};
use crate::util::time::Moment;

/// An endpoint takes this share of its picks as its slow start begins.
const MIN_WARMTH: f32 = 0.1;

/// How often a pick is made anew because it met an endpoint in its slow start.
const REDRAWS: usize = 8;

/// How many endpoints one pick passes over at most, which bounds its cost when all are in trouble.
const MOST_PASSED_OVER: usize = 16;

/// A shorter silence of all `urls` is no reason to turn to the backups.
const SILENCE_FOR_BACKUPS: Duration = Duration::from_secs(1);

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
        let is_usual = tried.is_none() && !self.index.all_failing();
        let lease = if is_usual
            && self.index.due_probe(now).is_some()
            && may_probe
            && let Some(probe) = self.probe(false, now)
        {
            probe
        } else {
            let mut id = if is_usual {
                self.among_those_in_use(now)
            } else {
                self.among_least_tried(tried, now)?
            };
            let member = self.member(id);
            if member.silence.overdue(now).is_some() || now < member.faults.suspect_until {
                id = self.pass_over(id, tried, now);
            }
            Lease { id, epoch: self.member(id).machine.epoch as u32, is_probe: false }
        };
        self.count_pick(lease.id, now);
        Some(lease)
    }

    /// Looks for another endpoint than one that is silent or about to be ejected. If all are in
    /// trouble, the first choice stands.
    #[cold]
    fn pass_over(&mut self, first: EndpointId, tried: Option<&Tried>, now: Moment) -> EndpointId {
        if self.index.all_failing() {
            return first;
        }
        let (mut id, mut avoided) = (first, Tried::copy_of(tried));
        let mut may_use_backups = tried.is_some() || self.index.uses_backups();
        for _ in 0..MOST_PASSED_OVER {
            // Faults that are still pending may be those of one caller's bad requests. They are a
            // reason to prefer a peer, and none to turn to the backups.
            if self.member(id).faults.suspect_until <= now {
                let Some(silence) = self.silence(id, now) else { return id };
                if self.begin_trial(id, now) {
                    return id;
                }
                may_use_backups |= silence >= SILENCE_FOR_BACKUPS;
            }
            avoided.add(id, Moment::default());
            let mut other = self.among_untried(false, &avoided, now);
            if other.is_none() && may_use_backups {
                other = self.among_untried(true, &avoided, now);
            }
            let Some(other) = other else { break };
            id = other;
        }
        first
    }

    /// Returns for how long an endpoint has been silent, if that is too long both for itself and
    /// beside the others. Before the first answer anywhere, nobody knows what is long.
    fn silence(&self, id: EndpointId, now: Moment) -> Option<Duration> {
        let length = self.member(id).silence.overdue(now)?;
        (log(length) >= self.typical? + 1.0).then_some(length)
    }

    /// A silent endpoint may only be slow. So a call that would otherwise be refused tries it sooner.
    fn is_trial_due(&self, id: EndpointId, is_last_chance: bool, now: Moment) -> bool {
        let shortest = self.circuit.break_duration;
        let breaks = [shortest, self.circuit.max_break_duration.unwrap_or(shortest)];
        let Member { silence, estimate, .. } = self.member(id);
        silence.is_trial_due(if is_last_chance { 0 } else { estimate.in_flight }, breaks, now)
    }

    /// Returns whether a silent endpoint gets this call, to show whether it is back.
    fn begin_trial(&mut self, id: EndpointId, now: Moment) -> bool {
        let is_due = self.is_trial_due(id, false, now);
        if is_due {
            self.member_mut(id).silence.begin_trial(now);
        }
        is_due
    }

    /// Counts a call to a silent endpoint as its trial.
    pub(super) fn count_trial(&mut self, id: EndpointId, now: Moment) {
        if self.silence(id, now).is_some() {
            self.member_mut(id).silence.begin_trial(now);
        }
    }

    /// Has a call avoid the silent endpoints `until` another is ready, since a wait is better than
    /// a call that hangs. Among many endpoints, a pick finds one that is ready now.
    pub(super) fn avoid_the_silent(
        &self,
        avoided: &mut Tried,
        until: Moment,
        is_last_chance: bool,
        now: Moment,
    ) {
        if self.index.closed() > MOST_PASSED_OVER {
            return;
        }
        for &id in self.index.groups.iter().flat_map(|group| &group.ids) {
            if self.silence(id, now).is_some() && !self.is_trial_due(id, is_last_chance, now) {
                avoided.add(id, until);
            }
        }
    }

    /// Begins the probe of an ejected endpoint whose break is over, if there is one.
    #[cold]
    pub fn probe(&mut self, is_check: bool, now: Moment) -> Option<Lease> {
        // A real call goes to a backup only while the backups are in use. At other times one whose
        // break is over is taken on trust.
        self.begin_probe(is_check, is_check || self.index.uses_backups(), now)
    }

    pub(super) fn begin_probe(
        &mut self,
        is_check: bool,
        with_backups: bool,
        now: Moment,
    ) -> Option<Lease> {
        while let Some(id) = self.index.due_probe(now) {
            // While earlier calls still hang there, a probe would most likely be one more.
            let hangs = !is_check
                && self.member(id).estimate.in_flight > 0
                && self.silence(id, now).is_some()
                && !self.begin_trial(id, now);
            let member = &mut self.members[usize::from(id)];
            let before = member.machine.state();
            if !hangs && member.is_backup && !with_backups && member.machine.awaits_probe(now) {
                member.machine.close();
                self.record_change(id, before, now);
                continue;
            }
            if !hangs
                && let Some(Ticket { epoch, is_probe }) = member.machine.admit(&self.circuit, now)
            {
                self.record_change(id, before, now);
                return Some(Lease { id, epoch: epoch as u32, is_probe });
            }
            // Its probe or another call is still running. Any wait at all lets this loop end.
            let wait = member.machine.retry_after(&self.circuit, now).unwrap_or_default();
            self.index
                .file(id, Filing::Ejected { probe_at: now + wait.max(Duration::from_nanos(1)) });
        }
        None
    }

    fn among_those_in_use(&mut self, now: Moment) -> EndpointId {
        if self.balance != Some(Balance::Weighted) {
            return self.better_of_two(&self.index.in_use().ids, now);
        }
        let group = usize::from(self.index.uses_backups());
        let mut id = self.index.groups[group].shares.next() as EndpointId;
        for _ in 0..REDRAWS {
            if !self.skips_pick(id, now) {
                break;
            }
            id = self.index.groups[group].shares.next() as EndpointId;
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
        match (self.skips_pick(a, now), self.skips_pick(b, now)) {
            (true, false) => return b,
            (false, true) => return a,
            _ => {}
        }
        let (first, second) = (self.member(a), self.member(b));
        let busiest = first.estimate.load().max(second.estimate.load());
        let (typical, age) = (self.typical.unwrap_or_default(), self.age(now));
        let cost = |member: &Member| member.estimate.cost(typical, busiest, age) - member.discount;
        if cost(second) < cost(first) { b } else { a }
    }

    /// Returns whether an endpoint in its slow start passes up this pick.
    fn skips_pick(&self, id: EndpointId, now: Moment) -> bool {
        let Some(length) = self.slow_start else { return false };
        let warmth = |since| now.since(since).div_duration_f32(length).max(MIN_WARMTH);
        self.member(id).warms_since.is_some_and(|since| fastrand::f32() >= warmth(since))
    }

    /// Returns the endpoints that a call has tried and may go to again, each with the end of its
    /// wait. While every closed endpoint keeps failing, the ejected ones are no worse, and one of
    /// them may be the first to heal.
    fn tried_candidates(
        &self,
        tried: &Tried,
    ) -> impl Iterator<Item = (EndpointId, &Member, Moment)> {
        let all_failing = self.index.all_failing();
        tried.iter().map(|(id, not_before)| (id, self.member(id), not_before)).filter(
            move |(_, member, _)| member.is_closed() || (all_failing && member.is_ejected()),
        )
    }

    /// Chooses for a further attempt, or when no endpoint seems well. Untried endpoints come first,
    /// and then those whose wait ends soonest.
    #[cold]
    fn among_least_tried(&mut self, tried: Option<&Tried>, now: Moment) -> Option<EndpointId> {
        let none = Tried::default();
        let tried = tried.unwrap_or(&none);
        if !self.index.all_failing() {
            let backups_first = tried.has_failed && self.shared_faults.prefers_backups;
            return self
                .among_untried(backups_first, tried, now)
                .or_else(|| self.among_untried(!backups_first, tried, now))
                .or_else(|| self.among_tried(tried, now));
        }
        // They take turns, since the policy's breaker may let only a rare call through.
        let usable = &self.index.usable;
        let mut in_turn = usable.range(self.last_resort + 1..).chain(usable).copied();
        let untried = in_turn.find(|id| tried.not_before(*id).is_none());
        self.last_resort = untried.or_else(|| self.among_tried(tried, now))?;
        Some(self.last_resort)
    }

    /// Chooses among the closed endpoints of `urls` or of `backups` that a call has not tried.
    fn among_untried(&mut self, is_backup: bool, tried: &Tried, now: Moment) -> Option<EndpointId> {
        // The few that were tried leave their group for this pick, which is cheaper than a list of
        // all the others.
        let left_out: SmallVec<[_; 4]> = self
            .tried_candidates(tried)
            .filter(|(_, member, _)| member.is_backup == is_backup)
            .map(|(id, member, _)| (id, member.weight))
            .collect();
        let at = usize::from(is_backup);
        for (id, weight) in &left_out {
            self.index.groups[at].remove(*id, *weight);
        }
        let group = &self.index.groups[at];
        let chosen = match self.balance {
            _ if group.ids.is_empty() => None,
            Some(Balance::Weighted) => Some(group.shares.draw() as EndpointId),
            _ => Some(self.better_of_two(&group.ids, now)),
        };
        for (id, weight) in left_out {
            self.index.groups[at].insert(id, weight);
        }
        chosen
    }

    /// Chooses among the tried endpoints whose wait ends soonest.
    fn among_tried(&self, tried: &Tried, now: Moment) -> Option<EndpointId> {
        let all_failing = self.index.all_failing();
        let ranked = || {
            self.tried_candidates(tried).map(|(id, member, not_before)| {
                ((not_before.max(now), member.is_backup && !all_failing), id)
            })
        };
        let (best, _) = ranked().min()?;
        let ids: Vec<_> = ranked().filter(|(rank, _)| *rank == best).map(|(_, id)| id).collect();
        if all_failing {
            return ids.into_iter().min_by_key(|id| (*id <= self.last_resort, *id));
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
        let candidates = || self.tried_candidates(tried);
        let tried_and_well = candidates().filter(|(_, member, _)| seems_well(member)).count();
        if tried_and_well < self.index.well() && !self.fails_everywhere() {
            return NextChoice::Untried;
        }
        let all =
            if self.index.all_failing() { self.index.usable.len() } else { self.index.closed() };
        if candidates().count() < all {
            return NextChoice::Wait(Moment::default());
        }
        NextChoice::Wait(
            candidates().map(|(_, _, not_before)| not_before).min().unwrap_or_default(),
        )
    }
}
