//! The half of a call that knows the user's types.
//!
//! This and [`CallFuture`](super::CallFuture) are all that is compiled again for each closure and
//! each service, so they only hold values and pass calls on.

use std::any::{TypeId, type_name};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::HeaderMap;
use pin_project_lite::pin_project;

use super::nesting::Entered;
use super::request::{AnyRequest, Returned, Types};
use super::result::Judge;
use super::{
    AnyProtocol, Attempt, Background, BackgroundAttempt, Facts, Guards, Invoker, Launch, OutputOf,
    Protocol, ReplyOf, Review, TransactionState, classify,
};
use crate::errors::outcome::Outcome;
use crate::errors::sealed::{Seal, Sealed};
use crate::errors::{self, BoxError, Unwrapped};
use crate::options::Endpoint;
use crate::telemetry::OperationId;
use crate::util::time::{Moment, ThreadClock};

pin_project! {
    #[project = Projected]
    pub struct Typed<Inv: Invoker> {
        invoker: Inv,
        pub(super) protocol: Inv::Protocol,
        // A running attempt needs no allocation, unless it is a hedge beside another.
        #[pin]
        running: Option<Inv::Future>,
        running_number: u32,
        beside: Vec<(u32, Pin<Box<Inv::Future>>)>,
    }
}

impl<Inv: Invoker> Typed<Inv> {
    #[inline]
    pub fn new(invoker: Inv, protocol: Inv::Protocol) -> Self {
        Self { invoker, protocol, running: None, running_number: 0, beside: Vec::new() }
    }

    #[inline]
    pub(super) fn lend(self: Pin<&mut Self>) -> Lent<'_, Inv> {
        let Projected { invoker, protocol, running, running_number, beside } = self.project();
        Lent { invoker, protocol, running, running_number, beside, output: None }
    }
}

/// A [`Typed`] for the length of one poll. An output never outlasts the poll that made it, so the
/// call's future needs no room for one.
pub(super) struct Lent<'a, Inv: Invoker> {
    pub invoker: &'a mut Inv,
    pub protocol: &'a mut Inv::Protocol,
    running: Pin<&'a mut Option<Inv::Future>>,
    running_number: &'a mut u32,
    beside: &'a mut Vec<(u32, Pin<Box<Inv::Future>>)>,
    pub output: Option<OutputOf<Inv>>,
}

impl<Inv: Invoker> Lent<'_, Inv> {
    pub fn output_in<'o>(&'o self, outcome: &'o Outcome) -> Option<&'o OutputOf<Inv>> {
        match outcome {
            Outcome::Failed(failure) => failure.value.as_ref().map(Sealed::get),
            _ => self.output.as_ref(),
        }
    }

    fn future(&mut self, number: u32) -> Option<Pin<&mut Inv::Future>> {
        match self.beside.iter_mut().find(|(of, _)| *of == number) {
            Some((_, future)) => Some(future.as_mut()),
            None => self.running.as_mut().as_pin_mut(),
        }
    }

    #[cold]
    fn seal_error(&self, error: Inv::Error) -> Sealed {
        if let Some(open) = self.invoker.error_opener() {
            errors::introduce(open);
        }
        Inv::Thread::seal(error)
    }
}

impl<Inv: Invoker> AnyRequest for Lent<'_, Inv> {
    fn protocol(&self) -> &dyn AnyProtocol {
        self.protocol
    }

    fn protocol_mut(&mut self) -> &mut dyn AnyProtocol {
        self.protocol
    }

    #[inline]
    fn facts(&self) -> Facts {
        let mut facts = self.protocol.facts();
        facts.is_closure = self.invoker.error_opener().is_some();
        facts.has_driver_error = classify::is_driver_error::<Inv::Error>();
        self.invoker.describe(&mut facts);
        facts
    }

    fn types(&self) -> Types {
        Types {
            reply_name: type_name::<ReplyOf<Inv>>(),
            error_name: type_name::<Inv::Error>(),
            error: TypeId::of::<Inv::Error>(),
            adopts: Inv::Protocol::adopts,
        }
    }

    fn clock(&self) -> Option<&ThreadClock> {
        self.invoker.clock()
    }

    fn aim(&mut self, endpoint: &Endpoint) -> Result<(), BoxError> {
        self.invoker.aim(endpoint)
    }

    fn poll_ready(
        &mut self,
        to: Option<&Endpoint>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Sealed>> {
        self.invoker.poll_ready(to, cx).map_err(|error| self.seal_error(error))
    }

    fn withdraw(&mut self) {
        self.invoker.withdraw();
    }

    fn launch(&mut self, attempt: Attempt, background: Option<Background>) -> Launch<()> {
        let number = attempt.number;
        match self.invoker.launch(self.protocol, attempt, background) {
            Launch::Here(future) if self.running.is_none() => {
                self.running.set(Some(future));
                *self.running_number = number;
            }
            Launch::Here(future) => self.beside.push((number, Box::pin(future))),
            Launch::Away(away) => return Launch::Away(away),
        }
        Launch::Here(())
    }

    fn poll_attempt(
        &mut self,
        away: Option<&mut BackgroundAttempt>,
        scope: Entered<'_>,
        judge: &Judge<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Returned> {
        let result = ready!(match away {
            Some(away) => away.poll(cx).map(Sealed::open),
            None => self.future(judge.number).map_or(Poll::Pending, |future| future.poll(cx)),
        });
        drop(scope);
        self.drop_attempt(judge.number);
        let reply = match result {
            Ok(reply) => reply,
            Err(error) => return Poll::Ready(Returned::Error(self.seal_error(error))),
        };
        // An operation whose name a caller chose is listed once a reply shows that it exists.
        if let OperationId::Unlisted(origin) = judge.operation
            && self.protocol.proves_operation(&reply)
        {
            judge.rules.identity.operations.prove(origin);
        }
        let built_in = self.protocol.classify(&reply, judge.number, judge.rules);
        let verdict = match built_in {
            None if !judge.rules.classifies_values() => None,
            built_in => judge.value(&reply, type_name::<ReplyOf<Inv>>(), built_in),
        };
        Poll::Ready(match verdict {
            Some(verdict) => Returned::Judged(Box::new((
                Inv::Thread::seal(Inv::Protocol::accept(reply)),
                verdict,
            ))),
            None => {
                self.output = Some(Inv::Protocol::accept(reply));
                Returned::Success
            }
        })
    }

    #[inline]
    fn drop_attempt(&mut self, number: u32) {
        match self.beside.iter().position(|(of, _)| *of == number) {
            Some(index) => drop(self.beside.swap_remove(index)),
            None if *self.running_number == number => self.running.set(None),
            None => {}
        }
    }

    fn unwrap_nested<'e>(&self, error: &'e Sealed) -> Unwrapped<'e> {
        match self.invoker.error_opener() {
            Some(open) => errors::unwrap_own(error.get(), open),
            None => Inv::unwrap_nested(error.get()),
        }
    }

    fn transaction(&self) -> TransactionState {
        self.invoker.transaction()
    }

    fn review(&mut self, review: Review) {
        self.invoker.review(review);
    }

    fn streams(&self, outcome: &Outcome) -> bool {
        self.output_in(outcome).is_some_and(|output| self.protocol.streams(output))
    }

    fn content_length(&self, outcome: &Outcome) -> Option<u64> {
        self.protocol.content_length(self.output_in(outcome)?)
    }

    fn headers<'o>(&'o self, outcome: &'o Outcome) -> Option<&'o HeaderMap> {
        self.protocol.headers(self.output_in(outcome)?)
    }

    fn was_turned_away(&self) -> bool {
        self.output.as_ref().is_some_and(|output| self.protocol.was_turned_away(output))
    }

    fn add_response_headers(&mut self, outcome: Option<&mut Outcome>, headers: HeaderMap) {
        let output = match outcome {
            Some(Outcome::Success) => self.output.as_mut(),
            Some(Outcome::Failed(failure)) => failure.value.as_mut().map(Sealed::get_mut),
            _ => None,
        };
        self.protocol.add_response_headers(output, headers);
    }

    fn set_output(&mut self, value: Sealed) {
        self.output = match value.into_any().downcast() {
            Ok(output) => Some(*output),
            Err(other) => Inv::Protocol::adopt(other),
        };
    }

    fn take_output(&mut self) -> Option<Sealed> {
        self.output.take().map(Inv::Thread::seal)
    }

    fn attach(&mut self, guards: Guards, ran: Range<Moment>) {
        self.protocol.attach(&mut self.output, guards, ran);
    }

    fn note_attempts(&mut self, count: u32) {
        if let Some(output) = &mut self.output {
            Inv::Protocol::note_attempts(output, count);
        }
    }

    fn mark_exhausted(&mut self) {
        self.protocol.mark_exhausted(self.output.as_mut());
    }
}
