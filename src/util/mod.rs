//! Time and synchronisation. Nothing here knows of policies.

pub mod debug;
pub mod sync;
pub mod time;
