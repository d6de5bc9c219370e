//! One attempt's end of the nesting context.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Entered, Inherited, Link, Links, Loan, Report, Write, Writes, current_link};
use crate::engine::Cancel;
use crate::errors::verdict::{Effect, WriteId};

/// Keeps the attempt's links between polls.
#[derive(Default)]
pub struct Scope {
    links: Links,
    /// Set if the attempt is itself a write, of which the attempts around it know.
    write: Option<Write>,
}

impl Scope {
    /// Makes the attempt a part of the one that this thread is running.
    pub fn nest(&mut self) {
        self.links.outer = current_link();
    }

    /// Tells the enclosing attempts that this one is a write. Returns false if it must not be made,
    /// because another attempt of one of their calls has written.
    pub fn begin_write(&mut self, id: Option<WriteId>) -> bool {
        let Some(outer) = &self.links.outer else { return true };
        // The layer around this one has the same request, and has recorded this write already.
        let is_outers = id.is_some() && outer.inherited.effect == Effect::Write(id);
        if is_outers || self.write.is_some() {
            return true;
        }
        self.write = Write::begin(outer.clone());
        self.write.is_some()
    }

    /// Whether an enclosing attempt has been given up, so that no COMMIT will be sent.
    pub fn is_revoked(&self) -> bool {
        self.links.outer.as_ref().is_some_and(|outer| outer.revoked().is_some())
    }

    /// Says that the attempt's own write provably had no effect.
    pub fn undo_write(&mut self) {
        if let Some(write) = self.write.take() {
            write.undo();
        }
    }

    /// Makes this the thread's context, until the result is dropped. `writes` are those of the
    /// call, if any of its attempts has had a link.
    #[inline]
    pub fn enter(&mut self, inherited: Inherited, writes: Option<&Arc<Writes>>) -> Entered<'_> {
        if let (Some(writes), None) = (writes, &self.links.own) {
            self.link_to(inherited, writes);
        }
        Entered::new(&mut self.links, Some(inherited))
    }

    #[cold]
    fn link_to(&mut self, inherited: Inherited, writes: &Arc<Writes>) {
        let link = Link::new(inherited, self.links.outer.clone(), writes.clone());
        self.links.own = Some(Arc::new(link));
    }

    /// What has been reported so far, and where the call's writes are recorded. `None` if no policy
    /// was called inside. `waker` is woken when a write or a transaction begins.
    #[inline]
    pub fn report(&self, waker: Option<&Waker>) -> Option<(Report, &Arc<Writes>)> {
        let link = self.links.own.as_ref()?;
        Some((link.read_report(waker), &link.writes))
    }

    /// How long a transaction's attempt has waited for calls under other policies.
    pub fn time_elsewhere(&self) -> Duration {
        self.links.own.as_ref().map_or(Duration::ZERO, |link| link.time_elsewhere())
    }

    /// Keeps what still runs on other tasks for this attempt from committing, since another attempt
    /// may follow.
    pub fn revoke(&self, why: Cancel) {
        if let Some(link) = &self.links.own {
            link.revoke(why);
        }
    }

    /// Gives the final report, and the loan of the attempt's slot if an inner call still has that.
    /// The scope is then as good as new.
    #[inline]
    pub fn end(&mut self) -> Option<(Report, Option<Arc<Loan>>)> {
        let Self { links, .. } = std::mem::take(self);
        links.own.map(|link| link.end())
    }
}
