//! How a policy talks to the policies that are called inside its attempt.
//!
//! The user's code lies between them. It may wrap an error, turn it into a response or swallow it,
//! so nothing can travel in the result. The context goes through the thread instead: it is set for
//! exactly as long as an attempt is being polled or dropped.
//!
//! - Inwards go the [`Inherited`] deadline and priority and, during a drop, the reason for it.
//! - Everything else goes through the attempt's [`Link`]: the [`Report`] of the calls that were
//!   made, their [`Write`]s, and the [`Loan`] of its bulkhead slot.
//!
//! A link is made when an inner call first asks for it, so an attempt with no policy inside it
//! allocates nothing. Work on another task or thread has no context until it is given a [`Nesting`].

mod carry;
mod link;
mod loan;
mod report;
mod scope;
mod writes;

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

pub use carry::Nesting;
use link::Link;
pub use loan::Loan;
pub use report::{Ended, Report};
pub use scope::Scope;
#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "tiberius",
    feature = "tokio-postgres"
))]
pub use writes::Commit;
use writes::Write;
pub use writes::{Writes, is_another_attempt_in_doubt, report_doubt};

use super::{Cancel, Deadline};
use crate::errors::verdict::Effect;
use crate::options::Priority;

/// What a call takes over from the attempt that it is made in.
#[derive(Clone, Copy, Debug)]
pub struct Inherited {
    /// The number of that attempt within its call.
    pub number: u32,
    pub deadline: Deadline,
    pub priority: Priority,
    pub is_in_transaction: bool,
    pub effect: Effect,
    /// The attempt's policy, and the bulkhead in which the attempt holds a slot.
    pub policy: Option<Address>,
    pub bulkhead: Option<Address>,
    /// The circuit that the attempt is a probe of.
    pub probed_circuit: Option<Address>,
}

impl Inherited {
    /// A context with this priority, no deadline and no enclosing attempt.
    pub fn only(priority: Priority) -> Self {
        Self {
            number: 0,
            deadline: Deadline::NONE,
            priority,
            is_in_transaction: false,
            effect: Effect::Unknown,
            policy: None,
            bulkhead: None,
            probed_circuit: None,
        }
    }
}

/// Tells one policy, bulkhead or circuit from all others, for as long as an attempt is using it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address(NonZeroUsize);

impl Address {
    pub fn of<T>(state: &T) -> Self {
        Self(NonNull::from(state).addr())
    }
}

/// The context of whatever this thread is running.
struct Current {
    /// `None` outside every attempt.
    inherited: Cell<Option<Inherited>>,
    links: Cell<Links>,
    /// Set while an attempt is being dropped.
    cancel: Cell<Option<Cancel>>,
}

#[derive(Default)]
struct Links {
    /// The attempt's own link, once an inner call has asked for it.
    own: Option<Arc<Link>>,
    /// The link of the enclosing attempt, in which this attempt's call was made.
    outer: Option<Arc<Link>>,
}

thread_local! {
    // Outside an attempt it holds no link, so it needs no destructor, and stays usable while the
    // thread's other values are dropped.
    static CURRENT: ManuallyDrop<Current> = const {
        ManuallyDrop::new(Current {
            inherited: Cell::new(None),
            links: Cell::new(Links { own: None, outer: None }),
            cancel: Cell::new(None),
        })
    };
}

/// Unlike `with`, `try_with` is inlined. It cannot fail for a value without a destructor.
#[inline(always)]
fn with_current<R>(work: impl FnOnce(&Current) -> R) -> R {
    CURRENT.try_with(|current| work(current)).unwrap_or_else(|_| unreachable!())
}

/// Holds the enclosing context, and puts it back even after a panic.
pub struct Entered<'a> {
    links: &'a mut Links,
    outer: Option<Inherited>,
}

impl<'a> Entered<'a> {
    #[inline]
    fn new(links: &'a mut Links, inherited: Option<Inherited>) -> Self {
        let outer = with_current(|current| {
            current.links.swap(Cell::from_mut(links));
            current.inherited.replace(inherited)
        });
        Self { links, outer }
    }
}

impl Drop for Entered<'_> {
    #[inline]
    fn drop(&mut self) {
        with_current(|current| {
            current.links.swap(Cell::from_mut(self.links));
            current.inherited.set(self.outer);
        });
    }
}

/// The link to the attempt that this thread is running, if it is running one.
fn current_link() -> Option<Arc<Link>> {
    with_current(|current| {
        let inherited = current.inherited.get()?;
        let mut links = current.links.take();
        let make = || Arc::new(Link::new(inherited, links.outer.clone(), Arc::default()));
        let link = links.own.get_or_insert_with(make).clone();
        current.links.set(links);
        Some(link)
    })
}

/// Adds to the report of the enclosing attempt, if there is one.
pub fn report(news: Report) {
    if let Some(link) = current_link() {
        link.report(news);
    }
}

/// Tells the enclosing transaction how long it has waited for a call under `policy`.
#[cold]
pub fn report_time(policy: Address, took: Duration) {
    if let Some(link) = current_link() {
        link.add_time_elsewhere(policy, took);
    }
}

/// Whether some enclosing attempt holds a bulkhead slot of this policy.
pub fn holds_slot_of(policy: Address) -> bool {
    let holds =
        |link: &Link| link.inherited.policy == Some(policy) && link.inherited.bulkhead.is_some();
    current_link().is_some_and(|link| link.chain().any(holds))
}

/// Whether some enclosing attempt belongs to the call that has this record of writes.
pub fn is_inside(call: &Arc<Writes>) -> bool {
    current_link().is_some_and(|link| link.chain().any(|link| Arc::ptr_eq(&link.writes, call)))
}

/// Whether some enclosing attempt is a probe of this circuit.
pub fn is_in_probe(circuit: Address) -> bool {
    let is_probe = |link: &Link| link.inherited.probed_circuit == Some(circuit);
    current_link().is_some_and(|link| link.chain().any(is_probe))
}

#[inline]
pub fn inherited() -> Option<Inherited> {
    with_current(|current| current.inherited.get())
}

#[inline]
pub fn is_in_attempt() -> bool {
    inherited().is_some()
}

/// The nearest deadline of the enclosing policies.
#[inline]
pub fn deadline() -> Deadline {
    inherited().map_or(Deadline::NONE, |inherited| inherited.deadline)
}

/// The priority of the attempt that is running.
#[inline]
pub fn priority() -> Priority {
    inherited().map_or(Priority::Normal, |inherited| inherited.priority)
}

#[inline]
pub fn is_in_transaction() -> bool {
    inherited().is_some_and(|inherited| inherited.is_in_transaction)
}

/// Why the current drop happens, if a policy is behind it.
#[inline]
pub fn cancel_reason() -> Option<Cancel> {
    with_current(|current| current.cancel.get())
}

/// Runs `drop_it`, and tells the calls and bodies that it drops why.
pub fn cancelling(why: Cancel, drop_it: impl FnOnce()) {
    struct Restore(Option<Cancel>);

    impl Drop for Restore {
        fn drop(&mut self) {
            with_current(|current| current.cancel.set(self.0));
        }
    }

    let _restore = Restore(with_current(|current| current.cancel.replace(Some(why))));
    drop_it();
}
