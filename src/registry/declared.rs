//! The functions that have the attribute, known before any is called.

#![allow(missing_docs, reason = "only the attribute's code uses this")]

use std::sync::OnceLock;

use super::Policy;
use super::binding::Binding;

/// What the attribute leaves in a function.
pub struct Declared {
    name: &'static str,
    is_idempotent: bool,
    /// The type name of an item inside the function.
    inside: fn() -> &'static str,
    policy: OnceLock<Policy>,
}

pub struct Declaration(pub &'static Declared);

inventory::collect!(Declaration);

impl Declared {
    pub const fn new(
        name: &'static str,
        is_idempotent: bool,
        inside: fn() -> &'static str,
    ) -> Self {
        Self { name, is_idempotent, inside, policy: OnceLock::new() }
    }

    pub fn policy(&self) -> &Policy {
        self.policy.get_or_init(|| {
            let policy = Policy::of(Binding::global(self.name)).operation(self.path());
            if self.is_idempotent { policy.idempotent() } else { policy }
        })
    }

    fn path(&self) -> &'static str {
        let inside = (self.inside)();
        inside.rsplit_once("::").map_or(inside, |(path, _)| path).trim_end_matches("::{{closure}}")
    }
}

/// Records the name and the path of every function.
pub fn record_all() {
    for Declaration(declared) in inventory::iter {
        declared.policy();
    }
}

#[diagnostic::on_unimplemented(
    message = "a function under `#[policy]` must return a `Result`, not `{Self}`"
)]
pub trait Returned {
    type Value;
    type Error;
}

impl<T, E> Returned for Result<T, E> {
    type Value = T;
    type Error = E;
}

#[diagnostic::on_unimplemented(
    message = "`#[policy]` gives each attempt a clone of its arguments, but `{Self}` is not `Clone`",
    note = "take this argument by reference"
)]
pub trait Argument {
    fn again(&self) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T: Clone> Argument for T {
    fn again(&self) -> Self {
        self.clone()
    }
}
