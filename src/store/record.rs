//! What a fleet agrees on about one circuit. It is told the time, and knows no store.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970, on the store's clock.
pub type Time = u64;

/// How long a record outlives its last break, lease or vote, for nodes that start late.
const KEPT: Duration = Duration::from_secs(10 * 60);
const ISOLATION_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Ages are rough, so a change must be this much older than a decision to count as overtaken.
const OVERTAKEN: Duration = Duration::from_secs(1);

/// How many votes a record keeps, which is more than any quorum needs.
const MOST_VOTES: usize = 1_024;

pub fn time(at: SystemTime) -> Time {
    after(0, at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub fn after(now: Time, wait: Duration) -> Time {
    now.saturating_add(wait.as_millis().try_into().unwrap_or(Time::MAX))
}

pub fn until(then: Time, now: Time) -> Duration {
    Duration::from_millis(then.saturating_sub(now))
}

/// Stored as JSON. A later release may add members, and must read these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// Rises with every write. It is never below the time, so it also rises after a loss of data.
    pub version: u64,
    pub expires: Time,
    /// The end of the break. It stays set after that, until a probe succeeds.
    open_until: Option<Time>,
    breaks: u32,
    pub isolated: bool,
    /// The version that last closed it.
    closed_in: u64,
    /// When it was last opened, and when an operator last gave an order.
    opened_at: Time,
    ordered_at: Time,
    /// When it was last written, to notice a clock that has gone back. Version 0.1 leaves it out.
    written_at: Time,
    lease: Option<Lease>,
    /// The nodes whose own evidence has opened their circuit, and until when.
    votes: BTreeMap<String, Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Lease {
    id: u32,
    node: String,
    until: Time,
}

/// What a node has to tell the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Its own faults, or its probe's, have opened the circuit.
    Opened {
        pause: Duration,
        breaks: u32,
        quorum: u32,
    },
    /// Its probe has succeeded.
    Recovered,
    /// It wants to be the one that probes.
    Claimed(Claim),
    /// Its probe has ended without a result.
    Released {
        lease: u32,
    },
    Isolated,
    Closed,
    /// Nothing has changed, but the store may have lost the record. It is put back with the version
    /// that it had, so that a newer one which another node remembers wins.
    Restored,
}

impl Change {
    pub fn is_order(self) -> bool {
        matches!(self, Self::Isolated | Self::Closed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub lease: u32,
    pub length: Duration,
}

impl Claim {
    /// The id need only differ from those of the circuit's other recent leases.
    pub fn new(length: Duration) -> Self {
        Self { lease: unique() as u32, length }
    }
}

/// Returns a random id. It avoids fastrand, which a program may have seeded alike on every node.
pub fn unique() -> u64 {
    RandomState::new().hash_one(())
}

/// A record as one node sees it now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub version: u64,
    pub closed_in: u64,
    pub is_isolated: bool,
    /// What is left of the break, if the fleet holds the circuit open.
    pub pause: Option<Duration>,
    pub breaks: u32,
    /// What is left of another node's lease.
    pub leased_for: Duration,
}

impl Record {
    /// The record that follows, if `change` makes a difference. `node` made it `age` ago.
    pub fn changed(&self, change: Change, node: &str, age: Duration, now: Time) -> Option<Self> {
        let mut next = self.clone();
        next.apply(change, node, age, now);
        if next == *self {
            return None;
        }
        next.votes.retain(|_, until| *until > now);
        (next.version, next.written_at) = (self.next_version(now), now);
        let lease_end = next.lease.as_ref().map(|lease| lease.until);
        let ends = next.votes.values().copied().chain(next.open_until).chain(lease_end);
        let kept = if next.isolated { ISOLATION_KEPT } else { KEPT };
        // A closing must be remembered for as long as any node may remember what it closed.
        next.expires = after(ends.fold(now, Time::max), kept).max(self.expires);
        Some(next)
    }

    /// The time by the clock that this record was written by, if the store's says `now`.
    pub fn clock(&self, now: Time) -> Time {
        now.max(self.written_at)
    }

    /// Moves the record's times back, if the store's clock says `now` where this node would
    /// `expect` a later time.
    pub fn set_back(mut self, expect: Time, now: Time) -> Self {
        let step = self.clock(expect).saturating_sub(now);
        if step > after(0, OVERTAKEN) {
            let times = [&mut self.opened_at, &mut self.ordered_at, &mut self.written_at];
            let ends =
                self.open_until.iter_mut().chain(self.lease.as_mut().map(|it| &mut it.until));
            for time in times.into_iter().chain(ends).chain(self.votes.values_mut()) {
                *time = time.saturating_sub(step);
            }
        }
        self
    }

    fn apply(&mut self, change: Change, node: &str, age: Duration, now: Time) {
        let awaits_probe = !self.isolated && self.open_until.is_some_and(|until| until <= now);
        let made = now.saturating_sub(after(0, age));
        let is_before = |decision| after(made, OVERTAKEN) < decision;
        match change {
            // A node that was cut off from the store delivers its changes late.
            Change::Isolated | Change::Closed if is_before(self.ordered_at) => {}
            Change::Recovered | Change::Closed if is_before(self.opened_at) => {}
            Change::Opened { pause, .. } if pause <= age => {}
            Change::Opened { pause, breaks, quorum } => {
                let ends = after(now, pause - age);
                self.votes.retain(|_, until| *until > now);
                if self.votes.len() < MOST_VOTES {
                    self.votes.insert(node.into(), ends);
                }
                if awaits_probe
                    || (self.open_until.is_none() && self.votes.len() >= quorum as usize)
                {
                    (self.open_until, self.breaks, self.lease) = (Some(ends), breaks, None);
                    self.opened_at = made;
                }
            }
            Change::Recovered if awaits_probe => self.close(now),
            Change::Recovered => _ = self.votes.remove(node),
            Change::Claimed(Claim { lease: id, length }) => {
                if awaits_probe && self.standing(node, now).leased_for.is_zero() {
                    self.lease = Some(Lease { id, node: node.into(), until: after(now, length) });
                }
            }
            Change::Released { lease } => _ = self.lease.take_if(|held| held.id == lease),
            Change::Isolated => (self.isolated, self.ordered_at) = (true, made),
            Change::Closed => {
                self.close(now);
                self.ordered_at = made;
            }
            Change::Restored => {}
        }
    }

    fn close(&mut self, now: Time) {
        *self = Self {
            ordered_at: self.ordered_at,
            closed_in: self.next_version(now),
            ..Self::default()
        };
    }

    fn next_version(&self, now: Time) -> u64 {
        self.version.saturating_add(1).max(now)
    }

    pub fn is_troubled(&self) -> bool {
        self.isolated || self.open_until.is_some() || !self.votes.is_empty()
    }

    /// Whether the fleet lets the maker of `claim` probe: it has the lease, or needs none.
    pub fn grants(&self, claim: Claim) -> bool {
        !self.isolated
            && (self.open_until.is_none()
                || self.lease.as_ref().is_some_and(|held| held.id == claim.lease))
    }

    pub fn standing(&self, node: &str, now: Time) -> Standing {
        let others = self.lease.as_ref().filter(|lease| lease.node != node);
        Standing {
            version: self.version,
            closed_in: self.closed_in,
            is_isolated: self.isolated,
            pause: self.open_until.map(|end| until(end, now)),
            breaks: self.breaks,
            leased_for: others.map_or(Duration::ZERO, |lease| until(lease.until, now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BREAK: Duration = Duration::from_millis(10);

    fn opened(quorum: u32) -> Change {
        Change::Opened { pause: BREAK, breaks: 1, quorum }
    }

    fn claim(lease: u32) -> Claim {
        Claim { lease, length: BREAK }
    }

    fn after_all(changes: &[(Time, &str, Change)]) -> Record {
        changes.iter().fold(Record::default(), |record, (now, node, change)| {
            record.changed(*change, node, Duration::ZERO, *now).unwrap_or(record)
        })
    }

    #[test]
    fn a_quorum_is_of_different_nodes_that_are_open_at_one_time() {
        let pause = |second, at| {
            after_all(&[(0, "a", opened(2)), (at, second, opened(2))]).standing("c", at).pause
        };
        assert_eq!([pause("a", 1), pause("b", 10), pause("b", 9)], [None, None, Some(BREAK)]);
        let withdrawn =
            after_all(&[(0, "a", opened(2)), (1, "a", Change::Recovered), (2, "b", opened(2))]);
        assert_eq!(withdrawn.open_until, None);
    }

    #[test]
    fn a_further_vote_neither_lengthens_nor_ends_a_break() {
        let record =
            after_all(&[(0, "a", opened(1)), (5, "b", opened(1)), (9, "b", Change::Recovered)]);
        assert_eq!(record.open_until, Some(10));
    }

    #[test]
    fn news_of_an_opening_counts_from_when_it_happened() {
        let late = |age| Record::default().changed(opened(1), "a", Duration::from_millis(age), 100);
        assert_eq!((late(9).unwrap().open_until, late(10)), (Some(101), None));
    }

    #[test]
    fn one_node_has_the_lease_from_the_end_of_the_break_until_it_lapses_or_is_released() {
        let grants = |changes: &[_], at| {
            let all =
                [&[(0, "a", opened(1))], changes, &[(at, "b", Change::Claimed(claim(2)))]].concat();
            after_all(&all).grants(claim(2))
        };
        let (first, release) =
            ((10, "a", Change::Claimed(claim(1))), |lease| (11, "a", Change::Released { lease }));
        assert_eq!([grants(&[], 9), grants(&[], 10)], [false, true]);
        assert_eq!([grants(&[first], 19), grants(&[first], 20)], [false, true]);
        assert_eq!(
            [grants(&[first, release(7)], 11), grants(&[first, release(1)], 11)],
            [false, true]
        );
        assert!(!grants(&[(1, "a", Change::Isolated)], 10));
        assert!(grants(&[(1, "a", Change::Closed)], 2));
    }

    #[test]
    fn a_probe_closes_or_reopens_for_all_whatever_the_quorum() {
        let after_probe = |result| {
            let probe =
                [(0, "a", opened(1)), (10, "b", Change::Claimed(claim(1))), (11, "b", result)];
            after_all(&probe).standing("c", 11)
        };
        let (closed, reopened) = (after_probe(Change::Recovered), after_probe(opened(5)));
        assert_eq!((closed.pause, closed.closed_in), (None, closed.version));
        assert_eq!(
            (reopened.pause, reopened.leased_for, reopened.closed_in),
            (Some(BREAK), Duration::ZERO, 0)
        );
    }

    #[test]
    fn late_news_does_not_undo_what_was_decided_since() {
        use Change::{Closed, Isolated, Recovered};
        for (since, late) in
            [(Isolated, Closed), (Closed, Isolated), (opened(1), Closed), (opened(1), Recovered)]
        {
            let record = after_all(&[(5_000, "a", since)]);
            let is_undone = |age| {
                let next = record.changed(late, "b", Duration::from_millis(age), 6_000);
                next.is_some_and(|next| next.is_troubled() != record.is_troubled())
            };
            assert_eq!([2_000, 2_001].map(is_undone), [true, false], "{late:?}");
        }
    }

    #[test]
    fn a_closing_is_kept_as_long_as_the_isolation_that_it_ended() {
        let record = after_all(&[(0, "a", Change::Isolated), (1, "a", Change::Closed)]);
        assert_eq!(
            (record.isolated, until(record.expires, 0)),
            (false, Duration::from_hours(7 * 24))
        );
        assert_eq!(after_all(&[(0, "a", opened(1))]).expires, 600_010);
    }

    #[test]
    fn a_recovery_does_not_forget_when_the_last_order_was_given() {
        let record = after_all(&[
            (5_000, "a", Change::Closed),
            (5_001, "a", opened(1)),
            (5_020, "a", Change::Recovered),
        ]);
        assert_eq!(record.changed(Change::Isolated, "b", Duration::from_secs(5), 6_000), None);
    }

    #[test]
    fn the_version_rises_with_every_write_and_is_never_below_the_time() {
        let changes =
            [(50, "a", Change::Isolated), (50, "a", Change::Closed), (70, "a", opened(1))];
        assert_eq!([1, 2, 3].map(|count| after_all(&changes[..count]).version), [50, 51, 70]);
        assert_eq!(time(SystemTime::UNIX_EPOCH + BREAK), 10);
    }

    #[test]
    fn votes_are_bounded_and_lapse_with_their_break() {
        let nodes: Vec<_> = (0..=MOST_VOTES).map(|node| node.to_string()).collect();
        let mut record = Record::default();
        nodes.iter().for_each(|node| record.apply(opened(u32::MAX), node, Duration::ZERO, 0));
        assert!(record.is_troubled() && record.votes.len() == MOST_VOTES);
        let left = |now| record.changed(Change::Recovered, "0", Duration::ZERO, now).unwrap();
        assert_eq!([9, 10].map(|now| left(now).is_troubled()), [true, false]);
    }

    #[test]
    fn a_clock_that_goes_back_lengthens_no_break() {
        let record = after_all(&[(900_000, "a", opened(1))]);
        let left = |expect| record.clone().set_back(expect, 300_004).standing("b", 300_004).pause;
        // A node that has followed it knows how much is over. One that starts now does not.
        assert_eq!([left(900_004), left(300_004)], [Some(Duration::from_millis(6)), Some(BREAK)]);
        assert_eq!(record.clone().set_back(901_000, 900_000), record);
    }

    #[test]
    fn ids_differ_even_where_the_program_seeds_its_randomness() {
        let [first, second] = [(); 2].map(|()| {
            fastrand::seed(1);
            unique()
        });
        assert_ne!(first, second);
    }
}
