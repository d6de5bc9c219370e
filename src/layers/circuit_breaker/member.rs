//! One node's part in a shared circuit. Like the machine, it is told the time and holds no lock.

use std::time::Duration;

use super::CircuitBreakerOptions as Options;
use crate::layers::circuit::Machine;
use crate::store::{Change, Standing};
use crate::telemetry::CircuitState;
use crate::util::time::Moment;

/// Whether this node needs the store's lease to probe, and how far it is with getting one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ProbeRight {
    /// The fleet does not hold the circuit open, so no lease is needed.
    #[default]
    NotNeeded,
    /// A lease is needed, and is not worth asking for before this moment.
    Ask(Moment),
    /// A call has asked for the lease, and waits for the reply until this moment.
    Claiming(Moment),
    Lease {
        id: u32,
        until: Moment,
    },
}

#[derive(Debug, Default)]
pub struct Member {
    /// The version of the last record that was applied.
    version: u64,
    closed_in: u64,
    right: ProbeRight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeTurn {
    /// This node's own machine decides whether the call probes.
    Ours,
    /// This call is to claim the lease.
    Claim,
    Wait,
}

impl Member {
    /// Brings the machine in line with the fleet. Each record is applied once, so that what this
    /// node has decided since then stands until the store has recorded it.
    pub fn follow(&mut self, standing: Standing, machine: &mut Machine, now: Moment) {
        if std::mem::replace(&mut self.version, standing.version) == standing.version {
            return;
        }
        // A record that has expired and been made anew knows of no closing.
        if standing.closed_in > self.closed_in && machine.state() != CircuitState::Closed {
            machine.reset();
        }
        self.closed_in = self.closed_in.max(standing.closed_in);
        self.right = match (standing.pause, self.right) {
            (None, _) => ProbeRight::NotNeeded,
            // The record of our own lease may come before the answer to our claim.
            (Some(Duration::ZERO), ours @ (ProbeRight::Lease { .. } | ProbeRight::Claiming(_)))
                if standing.leased_for.is_zero() =>
            {
                ours
            }
            (Some(_), _) => ProbeRight::Ask(now + standing.leased_for),
        };
        if !standing.leased_for.is_zero() {
            machine.stay_down(standing.leased_for, now);
        }
        match (machine.state(), standing.pause) {
            (CircuitState::Isolated, _) => {}
            _ if standing.is_isolated => machine.isolate(),
            (CircuitState::Closed, Some(pause)) => machine.open_until(now + pause, standing.breaks),
            (_, Some(pause)) if !pause.is_zero() => {
                machine.open_until(now + pause, standing.breaks);
            }
            _ => {}
        }
    }

    /// Decides who probes. Only one call per `timeout` claims, so many calls make one round trip.
    pub fn turn(&mut self, machine: &Machine, timeout: Duration, now: Moment) -> ProbeTurn {
        match self.right {
            _ if !machine.awaits_probe(now) => ProbeTurn::Ours,
            ProbeRight::NotNeeded => ProbeTurn::Ours,
            ProbeRight::Lease { until, .. } if now < until => ProbeTurn::Ours,
            ProbeRight::Ask(from) | ProbeRight::Claiming(from) if now < from => ProbeTurn::Wait,
            ProbeRight::Ask(_) | ProbeRight::Claiming(_) | ProbeRight::Lease { .. } => {
                self.right = ProbeRight::Claiming(now + timeout);
                ProbeTurn::Claim
            }
        }
    }

    pub fn take_lease(&mut self, id: u32, until: Moment) {
        self.right = ProbeRight::Lease { id, until };
    }

    /// Gives up a claim, so that the next call makes its own.
    pub fn withdraw(&mut self) {
        if let ProbeRight::Ask(from) | ProbeRight::Claiming(from) = &mut self.right {
            *from = Moment::default();
        }
    }

    /// Returns what to publish after a result that found the machine in the state `before`.
    pub fn change_to_publish(
        &mut self,
        before: CircuitState,
        was_neutral: bool,
        machine: &Machine,
        options: &Options,
        now: Moment,
    ) -> Option<Change> {
        let change = match (machine.state(), self.right) {
            (CircuitState::HalfOpen, ProbeRight::Lease { id, .. })
                if was_neutral && !machine.is_probing() =>
            {
                Change::Released { lease: id }
            }
            (state, _) if state == before => return None,
            (CircuitState::Closed, _) => Change::Recovered,
            _ => Change::Opened {
                pause: machine.pause(now)?,
                breaks: machine.breaks,
                quorum: options.quorum,
            },
        };
        self.right = match (change, self.right) {
            (Change::Recovered, _) | (_, ProbeRight::NotNeeded) => ProbeRight::NotNeeded,
            _ => ProbeRight::Ask(now),
        };
        Some(change)
    }
}

#[cfg(test)]
mod tests {
    use CircuitState::{Closed, HalfOpen, Isolated, Open};

    use super::*;
    use crate::errors::verdict::Health::{self, Bad, Good, Neutral};
    use crate::layers::circuit::tests::{call, options};
    use crate::util::time::testing::{at, secs};

    #[derive(Default)]
    struct Node(Member, Machine);

    fn open(version: u64, pause: u64, leased_for: u64) -> Standing {
        Standing {
            version,
            pause: Some(secs(pause)),
            leased_for: secs(leased_for),
            ..Standing::default()
        }
    }

    fn closed(version: u64, closed_in: u64) -> Standing {
        Standing { version, closed_in, ..Standing::default() }
    }

    impl Node {
        fn follow_at(&mut self, standing: Standing, now: u64) -> CircuitState {
            self.0.follow(standing, &mut self.1, at(now));
            self.1.state()
        }

        fn turn(&mut self, now: u64) -> ProbeTurn {
            self.0.turn(&self.1, secs(2), at(now))
        }

        fn call(&mut self, health: Health, now: u64) -> Option<Change> {
            let ticket = self.1.admit(&options(), at(now)).unwrap();
            let before = self.1.state();
            self.1.record(ticket, health, 0, &options(), at(now));
            self.0.change_to_publish(before, health == Neutral, &self.1, &options(), at(now))
        }

        /// The fleet's break is over, and this node has the lease from 10 to 20.
        fn with_lease() -> Self {
            let mut node = Self::default();
            node.follow_at(open(1, 0, 0), 10);
            node.0.take_lease(7, at(20));
            node
        }
    }

    #[test]
    fn after_the_fleets_break_one_call_claims_and_none_while_another_node_has_the_lease() {
        let mut node = Node::default();
        assert_eq!(node.follow_at(open(1, 10, 0), 0), Open);
        assert_eq!(
            [9, 10, 11, 12].map(|now| node.turn(now)),
            [ProbeTurn::Ours, ProbeTurn::Claim, ProbeTurn::Wait, ProbeTurn::Claim]
        );
        node.0.withdraw();
        assert_eq!(node.turn(12), ProbeTurn::Claim);
        node.follow_at(open(2, 0, 10), 12);
        assert_eq!([21, 22].map(|now| node.turn(now)), [ProbeTurn::Wait, ProbeTurn::Claim]);
    }

    #[test]
    fn news_of_its_own_lease_brings_no_second_claim() {
        let mut node = Node::default();
        node.follow_at(open(1, 0, 0), 10);
        assert_eq!(node.turn(10), ProbeTurn::Claim);
        node.follow_at(open(2, 0, 0), 10);
        assert_eq!(node.turn(10), ProbeTurn::Wait);
    }

    #[test]
    fn a_lease_holds_until_it_ends_or_the_fleet_says_otherwise() {
        let mut node = Node::with_lease();
        call(&mut node.1, Neutral, &options(), 10);
        assert_eq!(node.follow_at(open(2, 0, 0), 11), HalfOpen);
        assert_eq!([19, 20].map(|now| node.turn(now)), [ProbeTurn::Ours, ProbeTurn::Claim]);
        let mut node = Node::with_lease();
        node.follow_at(open(2, 0, 5), 11);
        assert_eq!(node.turn(11), ProbeTurn::Wait);
        node.follow_at(open(3, 5, 0), 11);
        assert_eq!(node.1.pause(at(11)), Some(secs(5)));
    }

    #[test]
    fn the_fleet_hears_how_a_probe_ended_and_the_lease_is_gone() {
        let opened = Change::Opened { pause: secs(10), breaks: 1, quorum: 1 };
        for (health, change) in
            [(Good, Change::Recovered), (Bad, opened), (Neutral, Change::Released { lease: 7 })]
        {
            let mut node = Node::with_lease();
            node.0.take_lease(7, at(99));
            assert_eq!(node.call(health, 10), Some(change));
            assert_eq!(
                node.turn(20),
                if health == Good { ProbeTurn::Ours } else { ProbeTurn::Claim }
            );
        }
    }

    #[test]
    fn a_lease_stays_while_further_probes_are_due_or_running() {
        let (mut node, options) = (Node::with_lease(), options().probes(3));
        call(&mut node.1, Good, &options, 10);
        assert_eq!(node.0.change_to_publish(HalfOpen, false, &node.1, &options, at(10)), None);
        node.1.admit(&options, at(10));
        assert_eq!(node.0.change_to_publish(HalfOpen, true, &node.1, &options, at(10)), None);
    }

    #[test]
    fn a_node_that_opened_alone_probes_alone_and_ignores_votes() {
        let mut node = Node::default();
        assert_eq!((node.call(Good, 0), node.call(Bad, 0).is_some()), (None, true));
        assert_eq!(node.turn(10), ProbeTurn::Ours);
        assert_eq!((node.follow_at(closed(1, 0), 1), node.turn(10)), (Open, ProbeTurn::Ours));
    }

    #[test]
    fn a_vote_in_a_new_record_does_not_pass_for_a_closing() {
        let mut node = Node::default();
        node.follow_at(closed(1, 1), 0);
        node.call(Bad, 1_000);
        assert_eq!(node.follow_at(closed(2, 0), 1_000), Open);
        assert_eq!(node.follow_at(closed(3, 1), 1_000), Open);
    }

    #[test]
    fn only_a_closing_ends_an_isolation_and_no_record_counts_twice() {
        let mut node = Node::default();
        let isolated = Standing { is_isolated: true, ..open(1, 5, 0) };
        assert_eq!(
            [isolated, open(2, 5, 0), closed(3, 3)].map(|standing| node.follow_at(standing, 0)),
            [Isolated, Isolated, Closed]
        );
        let again = Standing { closed_in: 3, ..open(4, 5, 0) };
        assert_eq!(node.follow_at(again, 0), Open);
        node.1.close();
        assert_eq!(node.follow_at(again, 0), Closed);
    }
}
