//! Finds a give-up in a chain of errors.
//!
//! A downcast would need the `E` of `PolicyError<E>`, and cannot see through
//! `#[error(transparent)]`. But every wrapper passes `source` on. So a search asks each error for its
//! source, and a `PolicyError` that is asked meanwhile leaves its give-up on the thread.

use std::cell::Cell;
use std::error::Error;

use super::{GiveUp, Kind, PolicyError, downcast};

#[derive(Clone, Copy)]
enum Search {
    Off,
    On,
    Found(GiveUp),
}

thread_local! {
    static SEARCH: Cell<Search> = const { Cell::new(Search::Off) };
}

impl GiveUp {
    /// The give-up that this error is, or has among its sources, whatever the dependency's error
    /// type. If the chain has only an [`Inner`](PolicyError::Inner), it is that, which answers 502.
    ///
    /// ```
    /// # use tower_policy::{GiveUp, PolicyError};
    /// let timeout = PolicyError::<std::io::Error>::timeout("rates", std::time::Duration::from_secs(1));
    /// let error = anyhow::Error::new(timeout).context("while pricing the cart");
    /// assert_eq!(GiveUp::find(error.as_ref()).unwrap().status(), 504);
    /// ```
    pub fn find(error: &(dyn Error + 'static)) -> Option<Self> {
        let found = downcast::sources(error).filter_map(|error| {
            let outer = SEARCH.replace(Search::On);
            error.source();
            match SEARCH.replace(outer) {
                Search::Found(give_up) => Some(give_up),
                Search::On | Search::Off => error.downcast_ref().copied(),
            }
        });
        found.min_by_key(|give_up| give_up.kind == Kind::Inner)
    }
}

/// Leaves the give-up for [`GiveUp::find`], if that is running on this thread.
pub fn offer<E: 'static>(error: &PolicyError<E>) {
    if let Search::On = SEARCH.get() {
        // Unwrapping asks for sources too.
        SEARCH.set(Search::Off);
        SEARCH.set(Search::Found(error.unwrap_nested().give_up.unwrap_or_else(|| error.give_up())));
    }
}
