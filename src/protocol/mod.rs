//! What is called: a tower service, an HTTP or gRPC request, or a call of which nothing is known.

mod extensions;
pub mod http;
pub mod keyed_call;
pub mod opaque;
pub mod redirect;
mod replay;
pub mod service;

pub use extensions::{AttemptCount, Idempotent, UsePolicy};
use replay::NOT_REWOUND;
pub use replay::{LayerFacts, Replay, ServiceId};
