//! What a server has said of one caller's quotas. The rate limiter keeps this for each key, and
//! `endpoints` for each endpoint. It is told the time, and holds no lock.

mod allowance;
mod ceiling;
mod reply;

use std::time::Duration;

use allowance::Allowance;
pub use reply::{Reply, Segment, says_too_many};

use crate::util::time::Moment;

/// Named quotas are kept for this many path segments. The oldest makes room.
const MOST_SEGMENTS: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub calls: u64,
    pub cost: u64,
}

impl Demand {
    pub fn one(cost: u32) -> Self {
        Self { calls: 1, cost: cost.into() }
    }
}

/// Running totals up to and including some call. They also put calls in order.
pub type Sent = Demand;

/// Where a call stands among those that were sent.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub sent: Sent,
    pub segment: Segment,
    /// This is `None` if its segment had no named quota then.
    pub sent_in_segment: Option<Sent>,
}

#[derive(Default)]
pub struct ServerLimits {
    /// The quota that binds every call.
    pub whole: Allowance,
    named: Vec<Named>,
}

/// A path segment whose latest reply has named its quota.
struct Named {
    segment: Segment,
    name: u64,
    allowance: Allowance,
}

impl ServerLimits {
    fn named(&mut self, segment: Segment) -> Option<&mut Allowance> {
        let named = self.named.iter_mut().find(|named| named.segment == segment)?;
        Some(&mut named.allowance)
    }

    pub fn has_named(&self, segment: Segment) -> bool {
        self.named.iter().any(|named| named.segment == segment)
    }

    /// Returns when the named quota of this segment has room for a call.
    pub fn segment_allows_at(&mut self, segment: Segment, cost: u32, now: Moment) -> Moment {
        self.named(segment).map_or(now, |named| named.allows_at(Demand::one(cost), now))
    }

    pub fn send_in_segment(&mut self, segment: Segment, cost: u32, now: Moment) -> Option<Sent> {
        Some(self.named(segment)?.send(cost, now))
    }

    /// Returns the position of the call that was sent last.
    pub fn position(&mut self, segment: Segment) -> Position {
        let sent_in_segment = self.named(segment).map(|named| named.sent);
        Position { sent: self.whole.sent, segment, sent_in_segment }
    }

    /// Says that the call at this position has not been sent after all.
    pub fn give_back(&mut self, of: Position, cost: u32) {
        self.whole.give_back(of.sent, cost);
        if let (Some(sent), Some(named)) = (of.sent_in_segment, self.named(of.segment)) {
            named.give_back(sent, cost);
        }
    }

    pub fn holds(&self, now: Moment) -> bool {
        self.whole.holds(now) || self.named.iter().any(|named| named.allowance.holds(now))
    }

    /// Records the reply to the call at this position. Returns whether it now binds every call.
    pub fn record(&mut self, reply: Reply, of: Position, longest: Duration, now: Moment) -> bool {
        let Some(name) = reply.name() else {
            // The remainder that comes with another limit's wait still binds only its own paths.
            let is_named = reply.reported.name.is_some();
            let reply =
                if is_named { Reply { hold: reply.hold, ..Reply::default() } } else { reply };
            return self.whole.record(reply, of.sent, longest, now);
        };
        if self.named(of.segment).is_none() {
            if self.named.len() == MOST_SEGMENTS {
                self.named.remove(0);
            }
            self.named.push(Named { segment: of.segment, name, allowance: Allowance::default() });
        }
        for named in &mut self.named {
            let is_own = named.segment == of.segment;
            if is_own || named.name == name {
                let sent = of.sent_in_segment.filter(|_| is_own).unwrap_or(named.allowance.sent);
                named.name = name;
                named.allowance.record(reply, sent, longest, now);
            }
        }
        false
    }
}
