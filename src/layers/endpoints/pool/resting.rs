//! Keeps calls away from endpoints that have asked their caller to wait, or whose quota is spent.

use std::time::Duration;

use super::rests::{Caller, Scope};
use super::{Lease, NextChoice, Pool};
use crate::layers::endpoints::tried::{EndpointId, Tried};
use crate::layers::server_limits::{Demand, Position, Reply, Segment};
use crate::util::time::Moment;

/// After a rest, one call finds out whether the endpoint takes calls again. Others stay away until
/// it has its answer, or for this long.
const FIRST_CALL: Duration = Duration::from_secs(1);

/// The rest after a 429 that names no wait. It doubles with each such rest in a row.
const UNSTATED_WAIT: Duration = Duration::from_millis(500);

/// The addresses of a URL that has more than this rest one by one, which bounds the cost of a pick.
const MOST_TOGETHER: usize = 64;

/// What decides whether an endpoint can take an attempt.
#[derive(Clone, Copy)]
pub struct Asking {
    pub caller: Caller,
    /// The attempt's cost and path, if it is to keep to the quotas that endpoints report.
    pub charge: Option<(u32, Segment)>,
}

/// Why an endpoint asks for a rest.
#[derive(Clone, Copy)]
pub enum Plea {
    OverQuota(Option<Duration>),
    Busy(Duration),
}

type Ends = Vec<(EndpointId, Moment)>;

impl Pool {
    fn scope_of_quota(&self, id: EndpointId) -> Scope {
        let url = &self.member(id).name.url;
        match self.members_of(&Scope::Url(url.clone())).len() {
            ..=MOST_TOGETHER => Scope::Url(url.clone()),
            _ => Scope::Endpoint(id),
        }
    }

    fn members_of<'a>(&'a self, scope: &'a Scope) -> &'a [EndpointId] {
        match scope {
            Scope::Url(url) => {
                self.source_positions.get(url).map_or(&[], |at| &self.sources[*at].members)
            }
            Scope::Endpoint(id) => std::slice::from_ref(id),
        }
    }

    /// Lets an endpoint rest for this caller, for no longer than the longest break.
    pub fn rest(&mut self, caller: Caller, id: EndpointId, plea: Plea, now: Moment) {
        let longest = self.circuit.max_break_duration.unwrap_or(self.circuit.break_duration);
        let (scope, wait) = match plea {
            Plea::OverQuota(wait) => (self.scope_of_quota(id), wait),
            Plea::Busy(wait) => (Scope::Endpoint(id), Some(wait)),
        };
        let Some(rest) = self.rests.find_or_add(caller, scope, now) else { return };
        // Calls that were under way as the rest began do not lengthen it.
        if wait.is_none() && rest.until.is_some_and(|until| now < until) {
            return;
        }
        let wait = wait.unwrap_or(UNSTATED_WAIT.saturating_mul(2u32.saturating_pow(rest.streak)));
        rest.until = rest.until.max(Some(now + wait.min(longest)));
        (rest.streak, rest.awaits_answer_until) = (rest.streak.saturating_add(1), now);
    }

    /// Records an answer that asks for no wait, which ends a rest whose time is over.
    pub fn end_rest(&mut self, caller: Caller, id: EndpointId, follows_server: bool, now: Moment) {
        let scopes = [self.scope_of_quota(id), Scope::Endpoint(id)];
        for (scope, rest) in self.rests.of(caller) {
            if scopes.contains(scope) && rest.until.is_some_and(|until| until <= now) {
                (rest.until, rest.streak) = (None, 0);
            }
        }
        if !follows_server {
            self.rests.forget_ended(caller);
        }
    }

    /// Records that an attempt goes to this endpoint. Returns its position if its answer matters.
    pub fn send(&mut self, asking: Asking, id: EndpointId, now: Moment) -> Option<Position> {
        let (quota, mut position) = (self.scope_of_quota(id), None);
        for (scope, rest) in self.rests.of(asking.caller) {
            if *scope == quota || *scope == Scope::Endpoint(id) {
                (rest.awaits_answer_until, position) =
                    (now + FIRST_CALL, Some(Position::default()));
            }
        }
        let Some((cost, segment)) = asking.charge else { return position };
        let limits = &mut self.rests.find_or_add(asking.caller, quota, now)?.limits;
        let sent_in_segment = limits.send_in_segment(segment, cost, now);
        Some(Position { sent: limits.whole.send(cost, now), segment, sent_in_segment })
    }

    /// Records what an endpoint has reported of its quota.
    pub fn follow(
        &mut self,
        (caller, id): (Caller, EndpointId),
        reply: Reply,
        of: Position,
        longest: Duration,
        now: Moment,
    ) {
        if let Some(rest) = self.rests.find_or_add(caller, self.scope_of_quota(id), now) {
            rest.limits.record(reply, of, longest, now);
        }
    }

    /// Returns the endpoints whose quota is spent and those that rest, each with the end of that.
    fn spent_and_resting(&mut self, asking: Asking, now: Moment) -> [Ends; 2] {
        let mut scopes = Vec::new();
        for (scope, rest) in self.rests.of(asking.caller) {
            let has_quota_at = asking.charge.map_or(now, |(cost, segment)| {
                let of_path = rest.limits.segment_allows_at(segment, cost, now);
                rest.limits.whole.allows_at(Demand::one(cost), now).max(of_path)
            });
            if now < has_quota_at.max(rest.ends()) {
                scopes.push((scope.clone(), [has_quota_at, rest.ends()]));
            }
        }
        [0, 1].map(|kind| {
            let holding = scopes.iter().filter(|(_, ends)| now < ends[kind]);
            holding
                .flat_map(|(scope, ends)| {
                    self.members_of(scope).iter().map(move |id| (*id, ends[kind]))
                })
                .collect()
        })
    }

    /// Like [`next_choice`](Self::next_choice), but an endpoint that rests is no alternative.
    /// The call waits for the end of a rest until `latest` at most.
    pub fn next_choice_for(
        &mut self,
        asking: Asking,
        tried: &Tried,
        latest: Moment,
        now: Moment,
    ) -> NextChoice {
        let mut avoided = Tried::copy_of(Some(tried));
        self.spent_and_resting(asking, now)
            .concat()
            .into_iter()
            .for_each(|(id, at)| avoided.add(id, at.min(latest)));
        match (self.next_choice(tried), self.next_choice(&avoided)) {
            (NextChoice::Untried, beside_rests) => beside_rests,
            (own, _) => own,
        }
    }

    /// Like [`pick`](Self::pick). A rest holds only while another endpoint can serve, but a spent
    /// quota always does. If that leaves no endpoint, the error says when one will have quota.
    /// The call can wait for that until `latest`.
    #[inline(never)]
    pub fn pick_for(
        &mut self,
        asking: Asking,
        tried: Option<&Tried>,
        may_probe: bool,
        latest: Moment,
        now: Moment,
    ) -> Result<Option<Lease>, Moment> {
        let [spent, resting] = self.spent_and_resting(asking, now);
        if spent.is_empty() && resting.is_empty() {
            return Ok(self.pick(tried, may_probe, now));
        }
        // A backup that stands in for resting endpoints is in use, whatever the index says.
        if may_probe
            && tried.is_none()
            && self.is_free_probe_due(&spent, &resting, now)
            && let Some(probe) = self.begin_probe(false, true, now)
        {
            self.count_pick(probe.id, now);
            return Ok(Some(probe));
        }
        let avoided = self.to_avoid(&spent, &resting, tried, latest, now)?;
        let lease = self.pick(avoided.as_ref().or(tried), false, now);
        lease.inspect(|lease| self.count_trial(lease.id, now));
        Ok(lease)
    }

    /// Returns when [`pick_for`](Self::pick_for) will find quota for a first attempt.
    pub fn has_quota_at(&mut self, asking: Asking, latest: Moment, now: Moment) -> Moment {
        let [spent, resting] = self.spent_and_resting(asking, now);
        if spent.is_empty() || self.is_free_probe_due(&spent, &resting, now) {
            return now;
        }
        self.to_avoid(&spent, &resting, None, latest, now).err().unwrap_or(now)
    }

    /// Returns the attempt's path segment, if some endpoint has a named quota for it.
    pub fn named_segment(&mut self, asking: Asking) -> Option<Segment> {
        let (_, segment) = asking.charge?;
        self.rests
            .of(asking.caller)
            .any(|(_, rest)| rest.limits.has_named(segment))
            .then_some(segment)
    }

    fn is_free_probe_due(&self, spent: &Ends, resting: &Ends, now: Moment) -> bool {
        self.index.due_probe(now).is_some_and(|id| spent.iter().chain(resting).all(|it| it.0 != id))
    }

    /// Returns the endpoints that an attempt keeps away from, or else when one will have quota.
    fn to_avoid(
        &self,
        spent: &Ends,
        resting: &Ends,
        tried: Option<&Tried>,
        latest: Moment,
        now: Moment,
    ) -> Result<Option<Tried>, Moment> {
        let mut has_quota_at = now;
        for resting in [&resting[..], &[]] {
            let waits = || spent.iter().chain(resting).copied();
            let Some(first_ready) = waits().map(|(_, at)| at).min() else { return Ok(None) };
            let mut avoided = Tried::copy_of(tried);
            waits().for_each(|(id, at)| avoided.add(id, at));
            let is_last_chance = resting.is_empty() && first_ready > latest;
            self.avoid_the_silent(&mut avoided, first_ready, is_last_chance, now);
            match self.next_choice(&avoided) {
                NextChoice::Wait(until) if now < until => has_quota_at = until,
                _ => return Ok(Some(avoided)),
            }
        }
        Err(has_quota_at)
    }
}
