//! What an attempt shares with the policy calls inside it, on whichever task or thread they run.

use std::iter;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Address, Inherited, Loan, Report, Writes};
use crate::engine::Cancel;
use crate::util::sync::Mutex;

pub struct Link {
    pub inherited: Inherited,
    /// The record of the call's writes, which all its attempts share.
    pub writes: Arc<Writes>,
    /// The link of the attempt in which this one's call was made.
    outer: Option<Arc<Link>>,
    /// Whether the work is for other callers too, and so goes on when `outer` is given up.
    pub is_shared: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    report: Report,
    /// The time that calls under other policies have taken. It is kept only inside a transaction.
    /// Calls that overlap each count in full, which errs towards not blaming the database.
    time_elsewhere: Duration,
    /// Whether a part of the attempt has been taken to another task or thread.
    is_carried: bool,
    /// Why the attempt was given up, if it was and is carried.
    revoked: Option<Cancel>,
    has_ended: bool,
    loan: Option<Arc<Loan>>,
    /// The task that polls a hedged attempt. It must hear of a write in time to drop the others.
    waker: Option<Waker>,
}

impl Link {
    pub fn new(inherited: Inherited, outer: Option<Arc<Self>>, writes: Arc<Writes>) -> Self {
        Self { inherited, writes, outer, is_shared: false, state: Mutex::default() }
    }

    /// This link and those around it, innermost first.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |link| link.outer.as_deref())
    }

    /// Adds to this attempt's report. The flags go to all enclosing attempts at once, since
    /// nothing may be polling the ones in between.
    pub fn report(&self, mut news: Report) {
        for link in self.chain() {
            link.state.lock().report.merge(news);
            if news.has_transaction {
                link.wake();
            }
            news.last = None;
            if news == Report::EMPTY {
                break;
            }
        }
    }

    /// Tells the enclosing attempts of other policies how long a call under `policy` has taken.
    pub fn add_time_elsewhere(&self, policy: Address, took: Duration) {
        for link in self.chain().filter(|link| link.inherited.policy != Some(policy)) {
            link.state.lock().time_elsewhere += took;
        }
    }

    pub fn time_elsewhere(&self) -> Duration {
        self.state.lock().time_elsewhere
    }

    pub fn wake(&self) {
        let waker = self.state.lock().waker.take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub fn read_report(&self, waker: Option<&Waker>) -> Report {
        let mut state = self.state.lock();
        state.waker = waker.cloned();
        state.report
    }

    /// Gives the final report, and the loan if an inner call still has the slot.
    pub fn end(&self) -> (Report, Option<Arc<Loan>>) {
        let mut state = self.state.lock();
        state.has_ended = true;
        let (report, loan) = (state.report, state.loan.take());
        drop(state);
        (report, loan.filter(|loan| loan.close()))
    }

    /// Returns the loan of the attempt's slot, or `None` once the attempt has ended.
    pub fn loan(&self) -> Option<Arc<Loan>> {
        let mut state = self.state.lock();
        if state.has_ended { None } else { Some(state.loan.get_or_insert_default().clone()) }
    }

    pub fn carry(&self) {
        self.state.lock().is_carried = true;
    }

    /// Marks the attempt as given up, for its work on other tasks to see. Other work ends with the
    /// attempt, or was left to finish by a policy further in.
    pub fn revoke(&self, why: Cancel) {
        let mut state = self.state.lock();
        if state.is_carried {
            state.revoked.get_or_insert(why);
        }
    }

    pub fn revoked(&self) -> Option<Cancel> {
        let mut own = self.chain().take_while(|link| !link.is_shared);
        own.find_map(|link| link.state.lock().revoked)
    }
}
