//! Finds the fault itself under the wrappers of nested policies, for predicates and classifiers.
//!
//! Enclosing policies do not depend on this: a give-up reaches them through the nesting context.
//! One that is found here counts all the same, since it may have come from another task.

use std::any::{Any, TypeId};
use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use parking_lot::RwLock;

use super::downcast::{self, known_errors};
use super::{BoxError, ErrorOpener, FaultView, GiveUp, PolicyError};

/// An error with this crate's wrappers taken off.
#[derive(Clone, Copy)]
pub struct Unwrapped<'a> {
    pub fault: FaultView<'a>,
    /// Set if a nested policy gave up.
    pub give_up: Option<GiveUp>,
    /// The wait that a server asked of a nested policy.
    pub retry_after: Option<Duration>,
}

type Unwrapper = fn(&dyn Any) -> Option<Unwrapped<'_>>;

/// The `PolicyError` types that calls have ended in. Around a type of the user's, there is no
/// other way to recognise one.
static SEEN: RwLock<Vec<(TypeId, Unwrapper)>> = RwLock::new(Vec::new());

/// Makes enclosing policies recognise a `PolicyError<E>` from now on.
pub fn remember<E: 'static>() {
    thread_local! {
        /// Keeps a flood of rejections off the lock.
        static LAST: Cell<Option<TypeId>> = const { Cell::new(None) };
    }
    let id = TypeId::of::<PolicyError<E>>();
    if LAST.replace(Some(id)) != Some(id) && unwrapper(id).is_none() {
        SEEN.write().push((id, |error| error.downcast_ref().map(PolicyError::<E>::unwrap_nested)));
    }
}

fn unwrapper(id: TypeId) -> Option<Unwrapper> {
    SEEN.read().iter().find(|(seen, _)| *seen == id).map(|(_, unwrap_nested)| *unwrap_nested)
}

/// Unwraps an error that may be a `PolicyError`, or have one around a known type among its sources.
pub fn unwrap_nested(error: &dyn Any) -> Unwrapped<'_> {
    FaultView::of(error).unwrap_nested()
}

/// Unwraps a closure's error, whose sources are reached through its [`AsError`](super::AsError).
pub fn unwrap_own<E: 'static>(error: &E, open: ErrorOpener<E>) -> Unwrapped<'_> {
    let inside = downcast::as_error(error).or_else(|| open(error));
    FaultView { inside, ..FaultView::of(error) }.unwrap_nested()
}

impl<'a> FaultView<'a> {
    pub(crate) fn unwrap_nested(self) -> Unwrapped<'a> {
        if let Some(nested) = self.error.and_then(|error| unwrapper(error.type_id())?(error)) {
            return nested;
        }
        macro_rules! try_as {
            ($type:ty) => {
                if let Some(nested) = self.error::<PolicyError<$type>>() {
                    return nested.unwrap_nested();
                }
            };
        }
        try_as!(BoxError);
        try_as!(Infallible);
        known_errors!(try_as);
        // A gRPC status that was made of a give-up has it as its source.
        let give_up = self.error::<GiveUp>().copied().filter(|give_up| give_up.is_ours());
        Unwrapped { fault: self, give_up, retry_after: None }
    }
}

impl<E: 'static> PolicyError<E> {
    pub(crate) fn unwrap_nested(&self) -> Unwrapped<'_> {
        let open: ErrorOpener<E> = |error| downcast::as_shown_error(error);
        let fault = match (self, self.fault()) {
            (Self::Inner(error), _) => return unwrap_own(error, open),
            (_, Some(fault)) => fault.view(|error| unwrap_own(error, open).fault),
            (Self::Timeout { .. }, None) => FaultView::TIMEOUT,
            (_, None) => FaultView::NONE,
        };
        let give_up = Some(self.give_up()).filter(|give_up| give_up.is_ours());
        Unwrapped { fault, give_up, retry_after: self.retry_after() }
    }
}
