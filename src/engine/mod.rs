//! Runs a call through a stack of strategies.
//!
//! A strategy is shared state ([`Strategy`]) and a hand-written future ([`Step`]) that wraps the
//! next one. A whole policy is one future, [`CallFuture`], with no box and no lock of its own, and the
//! same steps serve a single layer, a named policy and a closure. Start with [`Step`].
//!
//! The engine does not know what it calls. An [`Invoker`] makes attempts, and a [`Protocol`] holds
//! the request and reads the answers. The steps see the two as one [`AnyRequest`].

mod accounting;
mod attempt;
mod background;
pub mod caching;
mod call;
pub mod classify;
mod context;
mod deadline;
mod drain;
mod ending;
mod facts;
mod future;
mod guards;
mod history;
mod inherited;
mod invoker;
pub mod keyed;
mod keys;
mod needs;
pub mod nesting;
mod plan;
mod protocol;
mod request;
mod resend;
mod result;
pub mod rules;
mod step;
mod threads;
mod timeouts;
mod trail;
mod typed;

pub use accounting::AttemptAccounting;
pub use attempt::AttemptStep;
pub use background::{Background, BackgroundAttempt};
pub use call::{Call, CallResult};
pub use context::{CallState, DeferredFault, Orphan, StepContext};
pub use deadline::{Cancel, Deadline};
pub use drain::Drain;
pub use facts::{Attempts, Connection, Facts};
pub use future::{CallFuture, FallbackDue};
pub use guards::{BodyEnd, Expiry, Guards, GuardsBody, Hold, Note, StallLimit};
pub use history::History;
pub use inherited::InheritedStep;
pub use invoker::{Attempt, Invoker, Launch, Review, TransactionState};
pub use needs::{LimiterTerms, Needs};
pub use nesting::Nesting;
pub use plan::{ExecutionPlan, Has, PlanGuard, Stack, Strategy};
pub use protocol::{AnyProtocol, BodyFailed, Protocol, Unidentified};
pub use request::{AnyRequest, Types};
pub use resend::{Denial, OVER_BUDGET};
pub use step::Step;
pub use threads::Threads;
pub use typed::Typed;

pub type ReplyOf<Inv> = <<Inv as Invoker>::Protocol as Protocol>::Reply;
pub type OutputOf<Inv> = <<Inv as Invoker>::Protocol as Protocol>::Output;
