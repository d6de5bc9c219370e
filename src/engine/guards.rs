//! What a strategy leaves with a response until its body has ended, such as a bulkhead slot.
//!
//! Nearly every HTTP response has a guard or two, so a guard is not a boxed object. It is a small
//! [`Note`] and a pointer to its strategy's code, and all of a response's guards share one handle
//! to the plan.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body::Frame;
use smallvec::SmallVec;

use super::{Deadline, ExecutionPlan, Has, Stack, StepContext};
use crate::engine::keyed::Entry;
use crate::engine::rules::Rules;
use crate::errors::{BoxError, FaultView};
use crate::telemetry::OperationId;

/// A share in something, such as a bulkhead slot, that is freed when the last share is dropped.
pub type Hold = Arc<dyn Any + Send + Sync>;

/// A strategy that goes on following a response after the call has returned it.
pub trait GuardsBody: super::Strategy {
    /// Whether [`frame`](Self::frame) is to be called.
    const SEES_FRAMES: bool = false;

    /// Sees a frame on its way to the reader.
    fn frame(&self, _note: &mut Note, _frame: &Frame<Bytes>) {}

    /// Runs exactly once for each note, also if the response never reaches the caller.
    fn end(&self, note: Note, end: BodyEnd<'_>, rules: &Rules, operation: &OperationId);
}

/// What a strategy must remember of one call. Anything larger can be an [`Entry::Held`].
pub struct Note {
    /// The state that the call uses, such as its circuit.
    pub entry: Entry<dyn Any + Send + Sync>,
    pub number: u64,
}

/// How a body ended, as far as the dependency is concerned.
#[derive(Clone, Copy)]
pub enum BodyEnd<'a> {
    /// It was read to its end, or its reader had had enough.
    Complete,
    /// The dependency broke it off, let it stall until a timeout, or put a fault in its trailers.
    Fault(&'a FaultView<'a>),
    /// It ended badly through the caller's doing, or our own.
    Neutral,
}

/// A timeout that goes on while the body is read.
pub struct Expiry {
    pub deadline: Deadline,
    /// What the reader gets when the time is up.
    pub error: BoxError,
    pub report: Box<dyn FnOnce() + Send + Sync>,
}

/// How long a body may keep its reader waiting for the next frame.
#[derive(Clone, Copy)]
pub struct StallLimit {
    pub limit: Duration,
    /// Reports the timeout to the plan, and makes the reader's error.
    pub time_out: fn(&dyn Any, &OperationId, Duration) -> BoxError,
}

struct Guard {
    note: Note,
    code: &'static Code,
}

/// A strategy's [`GuardsBody`], for a plan whose type is no longer known.
struct Code {
    frame: Option<SeeFrame>,
    end: fn(&dyn Any, Note, BodyEnd<'_>, &OperationId),
}

type SeeFrame = fn(&dyn Any, &mut Note, &Frame<Bytes>);

impl Code {
    const fn of<Set: Has<S>, S: GuardsBody>() -> Self {
        let frame = |plan: &dyn Any, note: &mut Note, frame: &Frame<Bytes>| {
            if let Some(strategy) =
                plan.downcast_ref().and_then(ExecutionPlan::<Set>::strategy::<S>)
            {
                strategy.frame(note, frame);
            }
        };
        let end = |plan: &dyn Any, note, end: BodyEnd<'_>, operation: &OperationId| {
            if let Some(plan) = plan.downcast_ref::<ExecutionPlan<Set>>()
                && let Some(strategy) = plan.strategy::<S>()
            {
                strategy.end(note, end, &plan.rules, operation);
            }
        };
        Self { frame: if S::SEES_FRAMES { Some(frame) } else { None }, end }
    }
}

/// The guards of one response, innermost strategy first.
pub struct Guards {
    plan: Hold,
    operation: OperationId,
    list: SmallVec<[Guard; 2]>,
    pub expiry: Option<Box<Expiry>>,
    stall: Option<StallLimit>,
}

impl<Set: Stack> StepContext<'_, Set> {
    /// Hands the guards to the body of the output.
    #[inline]
    pub fn attach_guards(&mut self) {
        if let Some(guards) = self.guards.take() {
            let ran = self.history.last_launch..self.now();
            self.request.attach(guards, ran);
        }
    }

    /// Leaves a note with the response that is on its way out, for `S` to get back at the end of
    /// its body. Use it only if the response [streams](super::AnyRequest::streams).
    #[inline]
    pub fn guard_body<S: GuardsBody>(&mut self, note: Note)
    where
        Set: Has<S>,
    {
        self.guards().list.push(Guard { note, code: &const { Code::of::<Set, S>() } });
    }

    /// Has the response's body end at a deadline.
    pub fn limit_body(&mut self, expiry: Expiry) {
        self.guards().expiry = Some(Box::new(expiry));
    }

    /// Has the response's body end if it stalls.
    #[inline]
    pub fn limit_stalls(&mut self, stall: StallLimit) {
        self.guards().stall = Some(stall);
    }

    #[inline]
    fn guards(&mut self) -> &mut Guards {
        self.guards.get_or_insert_with(|| Guards {
            plan: self.shared_plan.clone(),
            operation: self.operation.clone(),
            list: SmallVec::new(),
            expiry: None,
            stall: None,
        })
    }
}

impl Guards {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    #[inline]
    pub fn stall_limit(&self) -> Option<Duration> {
        self.stall.map(|stall| stall.limit)
    }

    /// Reports that the body has stalled, and returns the error for its reader.
    pub fn time_out(&mut self) -> Option<BoxError> {
        let StallLimit { limit, time_out } = self.stall.take()?;
        Some(time_out(&*self.plan, &self.operation, limit))
    }

    #[inline]
    pub fn frame(&mut self, frame: &Frame<Bytes>) {
        for guard in &mut self.list {
            if let Some(see) = guard.code.frame {
                see(&*self.plan, &mut guard.note, frame);
            }
        }
    }

    /// Ends them all, the outermost strategy's first.
    #[inline]
    pub fn end(&mut self, end: BodyEnd<'_>) {
        while let Some(Guard { note, code }) = self.list.pop() {
            (code.end)(&*self.plan, note, end, &self.operation);
        }
    }
}

impl Drop for Guards {
    #[inline]
    fn drop(&mut self) {
        self.end(BodyEnd::Neutral);
    }
}
