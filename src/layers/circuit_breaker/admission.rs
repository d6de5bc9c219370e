//! Whether a call may go through, and whether the fleet has to be asked first.

use std::task::{Context, Poll, ready};

use super::circuit::Circuit;
use super::member::ProbeTurn;
use super::{Breaker, IdleCircuits};
use crate::engine::keyed::Entry;
use crate::engine::nesting::{self, Address};
use crate::engine::{Stack, StepContext};
use crate::errors::outcome::Refusal;
use crate::layers::circuit::{Machine, Ticket};
use crate::options::Per;
use crate::store::{Answer, Change, Claim, Fleet, OnError};
use crate::telemetry::{CircuitState, OperationId, Reporter};
use crate::util::time::Moment;

const ISOLATED: Refusal = Refusal::Circuit { retry_after: None };

pub struct Pass {
    pub entry: Entry<Circuit>,
    pub ticket: Ticket,
}

/// A call that waits to learn whether it is the fleet's probe.
pub struct Candidate {
    entry: Entry<Circuit>,
    claim: Claim,
    since: Moment,
    answer: Answer<bool>,
}

impl Breaker {
    /// Fills in `pass`, unless there is no room for the call's circuit.
    #[inline(always)]
    pub(super) fn poll_admit<Set: Stack>(
        &self,
        pass: &mut Option<Pass>,
        candidate: &mut Option<Box<Candidate>>,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        if candidate.is_none() {
            let now = call.now();
            if (call.facts.is_grpc && self.is_host_isolated(now, call))
                || (self.may_have_other_isolations() && self.is_isolated_otherwise(call))
            {
                return Poll::Ready(Err(ISOLATED));
            }
            if self.is_off {
                return Poll::Ready(Ok(()));
            }
            let idle = IdleCircuits(&self.options, now);
            let entry = self.circuits.find(call.key(&self.options.per)?, &idle).ok();
            let quickly = match &entry {
                Some(entry) if !self.circuits.whole().is_isolated() => {
                    self.circuits.get(entry).admit_quickly(self.fleet.as_ref(), now)
                }
                _ => None,
            };
            match quickly {
                Some(Ok(ticket)) => {
                    *pass = entry.map(|entry| Pass { entry, ticket });
                    return Poll::Ready(Ok(()));
                }
                Some(Err(pause)) => {
                    return Poll::Ready(Err(Refusal::Circuit { retry_after: Some(pause) }));
                }
                None => *candidate = self.admit_slowly(entry, pass, call)?,
            }
        }
        self.poll_claim(pass, candidate, call, cx)
    }

    fn refusal(&self, machine: &Machine, now: Moment) -> Refusal {
        Refusal::Circuit { retry_after: machine.retry_after(&self.options, now) }
    }

    /// Each gRPC method has a circuit of its own, and isolating their host covers them all.
    fn is_host_isolated<Set: Stack>(&self, now: Moment, call: &StepContext<'_, Set>) -> bool {
        let (rules, origin) = (call.rules(), call.reporter().origin());
        let may_be = self.options.per == Per::Operation || self.may_have_other_isolations();
        let (true, Some(host)) = (may_be, origin.grpc_host()) else { return false };
        let host = rules.identity.operations.named(host);
        let Some(entry) = self.circuit_of(&host, now, rules) else { return false };
        let circuit = self.circuits.get(&entry);
        self.catch_up(Some(circuit), now, rules.reporter(&host));
        circuit.is_isolated()
    }

    fn admit_slowly<Set: Stack>(
        &self,
        entry: Option<Entry<Circuit>>,
        pass: &mut Option<Pass>,
        call: &mut StepContext<'_, Set>,
    ) -> Result<Option<Box<Candidate>>, Refusal> {
        let (now, reporter) = (call.now(), self.reporter(call.rules(), call.operation));
        let circuit = entry.as_ref().map(|entry| self.circuits.get(entry));
        if let Some(circuit) = circuit {
            circuit.holder.get_or_init(|| call.holder(&self.options.per));
        }
        self.catch_up(circuit, now, reporter);
        if self.circuits.whole().is_isolated() {
            return Err(ISOLATED);
        }
        let Some(entry) = entry else { return Ok(None) };
        let circuit = self.circuits.get(&entry);
        let is_in_probe = nesting::is_in_probe(Address::of(circuit));
        let admitted = circuit.change(now, None, reporter, |machine, member| {
            if is_in_probe && machine.state() == CircuitState::HalfOpen {
                return Ok(Ok(Ticket::INSIDE_PROBE));
            }
            let turn = |fleet: &Fleet| member.turn(machine, fleet.options.timeout, now);
            match self.fleet.as_ref().map(turn).zip(self.fleet.as_ref()) {
                Some((ProbeTurn::Claim, fleet)) => Ok(Err(fleet)),
                Some((ProbeTurn::Wait, _)) => Err(self.refusal(machine, now)),
                Some((ProbeTurn::Ours, _)) | None => {
                    // If the dependency hangs after all, the adaptive limit holds these calls back.
                    let may_follow = call.rules().needs.waits_out_stalls && machine.seems_back(now);
                    let ticket = machine.admit(&self.options, now);
                    let ticket = ticket.or(may_follow.then_some(Ticket::BESIDE_PROBE));
                    ticket.map(Ok).ok_or(self.refusal(machine, now))
                }
            }
        })?;
        match admitted {
            Ok(ticket) => {
                *pass = Some(Pass { entry, ticket });
                Ok(None)
            }
            Err(fleet) => {
                let claim = Claim::new(self.options.break_duration);
                let answer = fleet.claim(circuit.key(reporter), claim);
                Ok(Some(Box::new(Candidate { entry, claim, since: now, answer })))
            }
        }
    }

    fn poll_claim<Set: Stack>(
        &self,
        pass: &mut Option<Pass>,
        candidate: &mut Option<Box<Candidate>>,
        call: &mut StepContext<'_, Set>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Refusal>> {
        let Some(waiting) = candidate else { return Poll::Ready(Ok(())) };
        let is_granted = ready!(waiting.answer.poll(cx)).unwrap_or_else(|| {
            call.reporter().store_failed();
            self.fleet.as_ref().is_some_and(|fleet| fleet.options.on_error != OnError::Deny)
        });
        let Some(answered) = candidate.take() else { return Poll::Ready(Ok(())) };
        let Candidate { entry, claim, since, .. } = *answered;
        let (now, reporter) = (call.now(), self.reporter(call.rules(), call.operation));
        let circuit = self.circuits.get(&entry);
        self.catch_up(Some(circuit), now, reporter);
        let ticket = circuit.change(now, None, reporter, |machine, member| {
            let is_due = machine.awaits_probe(now);
            if is_due && is_granted {
                member.take_lease(claim.lease, since + claim.length);
            }
            let ticket = (is_granted || !is_due).then(|| machine.admit(&self.options, now));
            ticket.flatten().ok_or(self.refusal(machine, now))
        })?;
        *pass = Some(Pass { entry, ticket });
        Poll::Ready(Ok(()))
    }

    /// Withdraws a claim to probe. The store's thread gives back a lease that is granted later.
    pub(super) fn withdraw(
        &self,
        Candidate { entry, claim, answer, .. }: Candidate,
        now: Moment,
        reporter: Reporter<'_>,
    ) {
        let circuit = self.circuits.get(&entry);
        circuit.change(now, None, reporter, |_, member| member.withdraw());
        if answer.abandon() == Some(true) {
            circuit.publish(self.fleet.as_ref(), Change::Released { lease: claim.lease }, reporter);
        }
    }

    /// Applies the fleet's records. The policy's own circuit goes first, since calls take it to be
    /// current once their own circuit is.
    pub(super) fn catch_up(&self, circuit: Option<&Circuit>, now: Moment, reporter: Reporter<'_>) {
        let Some(fleet) = &self.fleet else { return };
        let generation = fleet.generation();
        let whole = Reporter { operation: &OperationId::Whole, ..reporter };
        self.circuits.whole().catch_up(fleet, generation, now, whole);
        // A circuit that was created this instant does not know its name yet.
        if let Some(circuit) = circuit
            && circuit.holder.get().is_some()
        {
            circuit.catch_up(fleet, generation, now, reporter);
        }
    }
}
