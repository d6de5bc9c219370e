//! Runs a call through a stack of strategies.
//!
//! A strategy is shared state ([`Strategy`]) and a hand-written future ([`Step`]) that wraps the
//! next one. A whole policy is one future, [`CallFuture`], with no box and no lock of its own, and the
//! same steps serve a single layer, a named policy and a closure. Start with [`Step`].
//!
//! The engine does not know what it calls. An [`Invoker`] makes attempts, and a [`Protocol`] holds
//! the request and reads the answers.

mod accounting;
mod attempt;
mod background;
#[cfg(feature = "cache")]
pub mod caching;
pub mod classify;
mod context;
mod deadline;
#[cfg(feature = "cache")]
pub mod detached;
mod drain;
mod ending;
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
mod resend;
mod result;
pub mod rules;
mod step;
mod threads;
mod tried;

pub use accounting::AttemptAccounting;
pub use attempt::AttemptStep;
pub use background::{Background, BackgroundAttempt};
pub use context::{DeferredFault, Lane, StepContext};
pub use deadline::{Cancel, Deadline};
pub use drain::Drain;
pub use future::{CallFuture, Finish};
pub use guards::{BodyEnd, Expiry, Guards, GuardsBody, Hold, Note, StallLimit};
use history::History;
pub use inherited::InheritedStep;
pub use invoker::{Attempt, Attempts, Invoker, Launch, Protocol, Unidentified};
pub use needs::{Needs, Resending};
pub use nesting::Nesting;
pub use plan::{Has, Plan, PlanGuard, Stack, Strategy};
pub use resend::{Denial, OVER_BUDGET};
pub use step::Step;
pub use threads::Threads;
pub use tried::{EndpointId, Tried};

use crate::errors::outcome::{Failure, Outcome};

pub type OutcomeOf<Inv> = Outcome<OutputOf<Inv>, <Inv as Invoker>::Error>;
pub type FailureOf<Inv> = Failure<OutputOf<Inv>, <Inv as Invoker>::Error>;
pub type OutputOf<Inv> = <<Inv as Invoker>::Protocol as Protocol>::Output;
#[cfg(feature = "cache")]
pub type CachingOf<Inv> = <<Inv as Invoker>::Protocol as Protocol>::Caching;
