//! A registry that stands in for the installed one, on one thread and for a while.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Registry;

/// Lets a process that has no scopes skip the thread-local lookup on every call.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The thread's scopes, innermost last. They may end in any order, and leave a gap then.
    static SCOPES: RefCell<Vec<Option<Registry>>> = const { RefCell::new(Vec::new()) };
}

/// Ends a [scope](Registry::enter) when it is dropped.
#[derive(Debug)]
#[must_use = "the scope ends when this is dropped"]
pub struct RegistryScope {
    place: usize,
    on_this_thread: PhantomData<*const ()>,
}

impl Registry {
    /// Makes this the registry of `named` and `#[policy]` on this thread, until the result is
    /// dropped. So each test can have policies, quotas and circuits of its own.
    ///
    /// ```
    /// # use tower_policy::{Policy, Registry};
    /// let _scope = Registry::from_toml("resilience.policies.mail.rate_limiter.max_requests = 1")?.enter();
    /// let send = || Policy::named("mail").execute_blocking(|_| Ok::<_, ()>(()));
    /// assert!(send().is_ok() && send().is_err());
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    ///
    /// A `#[tokio::test]` runs all its tasks on one thread. On other threads, the layers and
    /// handles that were made in the scope keep its registry, but `#[policy]` does not see it.
    /// [`verify`](Self::verify) then counts only the names that were given or called in the scope.
    pub fn enter(&self) -> RegistryScope {
        IS_IN_USE.store(true, Relaxed);
        self.0.was_scoped.store(true, Relaxed);
        SCOPES.with_borrow_mut(|scopes| {
            scopes.push(Some(self.clone()));
            RegistryScope { place: scopes.len() - 1, on_this_thread: PhantomData }
        })
    }
}

impl Drop for RegistryScope {
    fn drop(&mut self) {
        // The registry is dropped after the borrow, since that runs the user's code.
        let _ended = SCOPES.try_with(|scopes| {
            let mut scopes = scopes.borrow_mut();
            let ended = scopes.get_mut(self.place)?.take();
            while scopes.pop_if(|last| last.is_none()).is_some() {}
            ended
        });
    }
}

pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

pub fn current() -> Option<Registry> {
    if !is_in_use() {
        return None;
    }
    SCOPES.try_with(|scopes| scopes.borrow().last()?.clone()).ok().flatten()
}
