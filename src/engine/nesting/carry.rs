//! Takes the context to another task or thread, or leaves it behind.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::{Ended, Entered, Inherited, Link, Links, cancelling, current_link};
use crate::errors::verdict::Effect;
use crate::options::Priority;

/// The attempt that some work is a part of.
///
/// Policies that are called inside an attempt share its deadline, and tell it of their give-ups
/// and writes. That takes no code within one task. A spawned task is a part of the attempt only
/// if you carry this along:
///
/// ```
/// # use tower_policy::{BoxError, Nesting, Registry};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let registry = Registry::from_toml("resilience.policies.checkout.timeout = '5s'")?;
/// let (checkout, stock) = (registry.policy("checkout"), registry.policy("stock"));
///
/// let remaining = checkout.execute(|_| {
///     let stock = stock.clone();
///     let task = tokio::spawn(Nesting::current().scope(async move {
///         stock.execute(|attempt| async move { Ok::<_, BoxError>(attempt.remaining()) }).await
///     }));
///     async { Ok::<_, BoxError>(task.await??) }
/// });
/// assert!(remaining.await?.is_some(), "the task has the deadline of checkout");
/// # Ok(()) }
/// ```
///
/// Once the attempt has failed or been dropped, a transaction in such a task rolls back in place
/// of committing, since the attempt may be made again.
#[derive(Clone)]
pub struct Nesting(Option<Arc<Link>>);

impl Nesting {
    /// The attempt that the calling code runs in. Outside one it is [`none`](Self::none).
    pub fn current() -> Self {
        Self(current_link().inspect(|link| link.carry()))
    }

    /// No attempt. Use it for work that several requests share, such as refreshing a token, so
    /// that it neither gets the deadline of the request that happens to poll it nor speaks for it.
    pub fn none() -> Self {
        Self(None)
    }

    /// Makes `work` a part of this attempt, wherever it is polled.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> + use<F> {
        Carried { nesting: self, work: Some(work) }
    }

    /// Like [`scope`](Self::scope), for blocking code.
    pub fn sync_scope<R>(&self, work: impl FnOnce() -> R) -> R {
        let inherited = self.0.as_ref().map(|link| link.inherited);
        let mut links = Links { own: self.0.clone(), outer: None };
        let _entered = Entered::new(&mut links, inherited);
        work()
    }

    /// Runs `work` as a call's own, but outside its attempts.
    pub(crate) fn between_attempts<F: Future>(
        inherited: Inherited,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        struct EndOnDrop(Arc<Link>);

        impl Drop for EndOnDrop {
            fn drop(&mut self) {
                self.0.end();
            }
        }

        let link = EndOnDrop(Arc::new(Link::new(inherited, current_link(), Arc::default())));
        Self(Some(link.0.clone())).scope(async move {
            let _link = link;
            work.await
        })
    }

    /// A context that binds the calls inside it to nothing, and only hears how they end.
    pub(crate) fn listening(number: u32) -> Self {
        let inherited =
            Inherited { number, effect: Effect::Idempotent, ..Inherited::only(Priority::Normal) };
        Self(Some(Arc::new(Link::new(inherited, None, Arc::default()))))
    }

    /// The wait that a server asked of the last call inside this context.
    pub(crate) fn last_wait(&self) -> Option<std::time::Duration> {
        match self.0.as_ref()?.read_report(None).last? {
            Ended::Failed { wait, .. } | Ended::GaveUp { wait, .. } => wait.get(),
            Ended::Answered | Ended::TooLate => None,
        }
    }

    /// The context for work that the current attempt starts for other callers too. That has no
    /// deadline and is not given up with the attempt, which still hears of its writes. So does
    /// `writes`.
    pub(crate) fn shared(priority: Priority, writes: Arc<super::Writes>) -> Self {
        let mut link = Link::new(Inherited::only(priority), current_link(), writes);
        link.is_shared = true;
        Self(Some(Arc::new(link)))
    }
}

pin_project! {
    struct Carried<F> {
        nesting: Nesting,
        // This is an option so that the work can be dropped inside the context.
        #[pin]
        work: Option<F>,
    }

    impl<F> PinnedDrop for Carried<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let revoked = this.nesting.0.as_ref().and_then(|link| link.revoked());
            let why = revoked.unwrap_or(crate::engine::Cancel::Neutral);
            this.nesting.sync_scope(|| cancelling(why, || this.work.set(None)));
        }
    }
}

impl<F: Future> Future for Carried<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let Some(work) = this.work.as_pin_mut() else { return Poll::Pending };
        this.nesting.sync_scope(|| work.poll(cx))
    }
}

impl fmt::Debug for Nesting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nesting").field("is_in_attempt", &self.0.is_some()).finish()
    }
}
