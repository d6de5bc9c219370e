//! The rule for writes: of all the attempts of one call, only one may have written.
//!
//! A write is recorded with every enclosing call before it is sent. It stays on record unless it
//! proves to have had no effect, so one that is dropped or panics counts too. A call with a write on
//! record starts no further attempt. Hedges on other threads, and tasks that a failed attempt has
//! left behind, may already be on their way to the same write; the record turns those away.

use std::sync::Arc;

use super::Link;
use crate::errors::verdict::Effect;
use crate::util::sync::Mutex;

/// The writes inside the attempts of one call.
#[derive(Default)]
pub struct Writes(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// How many writes are under way or may have taken effect.
    count: u32,
    /// The number of the attempt that made the writes.
    attempt: u32,
    /// How many COMMITs are unanswered, so far or for good.
    open_commits: u32,
}

impl Writes {
    /// The number of the attempt that has written, or is writing.
    pub fn writer(&self) -> Option<u32> {
        let record = self.0.lock();
        (record.count > 0).then_some(record.attempt)
    }

    /// Whether a COMMIT is unanswered. A call that ends now will never hear how that went.
    pub fn is_in_doubt(&self) -> bool {
        self.0.lock().open_commits > 0
    }

    fn open_commit(&self) {
        self.0.lock().open_commits += 1;
    }

    fn add(&self, attempt: u32) -> bool {
        let mut record = self.0.lock();
        if record.count > 0 && record.attempt != attempt {
            return false;
        }
        (record.count, record.attempt) = (record.count.saturating_add(1), attempt);
        true
    }

    fn remove(&self) {
        self.0.lock().count -= 1;
    }
}

/// A write that is on record with the attempt of this link, and with those around it.
pub struct Write {
    link: Arc<Link>,
}

impl Write {
    /// Records a write. Returns `None` if another attempt of an enclosing call has written.
    pub fn begin(link: Arc<Link>) -> Option<Self> {
        let refused = bound_by_write(&link).position(|it| !it.writes.add(it.inherited.number));
        if let Some(added) = refused {
            bound_by_write(&link).take(added).for_each(|link| link.writes.remove());
            return None;
        }
        bound_by_write(&link).for_each(Link::wake);
        Some(Self { link })
    }

    pub fn undo(self) {
        bound_by_write(&self.link).for_each(|link| link.writes.remove());
    }
}

/// A call that is marked as idempotent may be repeated with all that is inside it.
fn bound_by_write(link: &Link) -> impl Iterator<Item = &Link> {
    link.chain().take_while(|link| link.inherited.effect != Effect::Idempotent)
}

/// Tells the enclosing calls of a COMMIT in doubt that they have not seen being sent.
pub fn report_doubt() {
    if let Some(link) = super::current_link() {
        link.chain().for_each(|link| link.writes.open_commit());
    }
}

/// Whether another attempt of an enclosing call has a COMMIT unanswered. That happens when an
/// attempt which has been retried left a cached fetch behind.
pub fn is_another_attempt_in_doubt() -> bool {
    let is_in_doubt = |link: &Link| {
        link.writes.is_in_doubt()
            && link.writes.writer().is_some_and(|writer| writer != link.inherited.number)
    };
    super::current_link().is_some_and(|link| link.chain().any(is_in_doubt))
}

/// A COMMIT under way. Dropped without an answer, it stays in doubt.
///
/// An attempt revokes its link and then reads its call's record, while a transaction announces its
/// COMMIT and then looks for a revocation. So either the COMMIT is not sent, or the call knows of it.
#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "tiberius",
    feature = "tokio-postgres"
))]
pub struct Commit {
    write: Write,
    has_changes: bool,
}

#[cfg(any(
    feature = "postgres",
    feature = "mysql",
    feature = "tiberius",
    feature = "tokio-postgres"
))]
impl Commit {
    /// Call it inside the transaction's attempt. `None` if an enclosing attempt has been given up,
    /// or another attempt of its call has written.
    pub fn begin() -> Option<Self> {
        Self::under(super::current_link()?)
    }

    fn under(link: Arc<Link>) -> Option<Self> {
        let commit = Self { write: Write::begin(link)?, has_changes: true };
        commit.write.link.chain().for_each(|link| link.writes.open_commit());
        if commit.write.link.revoked().is_some() {
            commit.rolled_back();
            return None;
        }
        Some(commit)
    }

    /// Says that the transaction is read-only.
    #[cfg(any(feature = "postgres", feature = "mysql", feature = "tokio-postgres"))]
    pub fn without_changes(self) -> Self {
        Self { has_changes: false, ..self }
    }

    pub fn committed(self) {
        if self.has_changes { self.close() } else { self.rolled_back() }
    }

    pub fn rolled_back(self) {
        self.close();
        self.write.undo();
    }

    fn close(&self) {
        self.write.link.chain().for_each(|link| link.writes.0.lock().open_commits -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::nesting::Inherited;
    use crate::options::Priority;
    use crate::util::sync::{explore, spawn};

    #[test]
    fn of_two_attempts_that_write_at_once_exactly_one_may() {
        explore(|| {
            let writes = Arc::<Writes>::default();
            let [first, hedge] = [0, 1].map(|number| {
                let inherited = Inherited { number, ..Inherited::only(Priority::Normal) };
                Arc::new(Arc::new(Link::new(inherited, None, writes.clone())))
            });
            let hedge = spawn(&hedge, |link| Write::begin(link.clone()).is_some());
            let first = Write::begin(Arc::clone(&first)).is_some();
            assert_ne!(first, hedge.join().unwrap());
            assert_eq!(writes.writer(), Some(u32::from(!first)));
        });
    }

    #[cfg(feature = "postgres")]
    #[test]
    fn an_attempt_that_is_given_up_either_stops_a_commit_or_knows_of_it() {
        explore(|| {
            let link = |outer| {
                Arc::new(Link::new(Inherited::only(Priority::Normal), outer, Arc::default()))
            };
            let outer = link(None);
            outer.carry();
            let inner = Arc::new(link(Some(outer.clone())));
            let transaction = spawn(&inner, |inner| Commit::under(inner.clone()).is_some());
            outer.revoke(crate::engine::Cancel::Neutral);
            let is_in_doubt = outer.writes.is_in_doubt();
            assert!(is_in_doubt || !transaction.join().unwrap());
        });
    }
}
