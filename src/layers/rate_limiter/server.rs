//! What the server has said of a key's quota. It is told the time.

use std::time::Duration;

use super::ledger::Demand;
use crate::util::time::Moment;

/// A key's running totals up to and including some call. They also put calls in order.
pub type Sent = Demand;

/// The server allows `left` more calls, or that much more cost, until `reset` has passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remainder {
    pub left: u64,
    pub reset: Duration,
}

/// What one response says of the quota. `hold` is the `Retry-After` of a 429.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reply {
    pub hold: Option<Duration>,
    pub calls: Option<Remainder>,
    pub cost: Option<Remainder>,
}

impl Reply {
    /// Returns for how long the server allows no call at all.
    pub fn pause(&self) -> Option<Duration> {
        let spent = [self.calls, self.cost].into_iter().flatten().filter(|it| it.left == 0);
        spent.map(|it| it.reset).chain(self.hold).max()
    }
}

/// The key's running total must not pass `total` before `until`.
#[derive(Clone, Copy, Default)]
struct Ceiling {
    total: u64,
    until: Moment,
}

#[derive(Default)]
pub struct ServerLimits {
    pub sent: Sent,
    /// The newest call whose reply had a remainder.
    newest: u64,
    pub held_until: Moment,
    calls: Ceiling,
    cost: Ceiling,
}

impl ServerLimits {
    pub fn send(&mut self, cost: u32) -> Sent {
        self.sent =
            Sent { calls: self.sent.calls + 1, cost: self.sent.cost.saturating_add(cost.into()) };
        self.sent
    }

    pub fn allows_at(&self, demand: Demand, now: Moment) -> Moment {
        let under =
            |ceiling: Ceiling, total: u64| if total > ceiling.total { ceiling.until } else { now };
        let calls = under(self.calls, self.sent.calls + demand.calls);
        let cost = under(self.cost, self.sent.cost.saturating_add(demand.cost));
        self.held_until.max(calls).max(cost).max(now)
    }

    pub fn holds(&self, now: Moment) -> bool {
        now < self.held_until.max(self.calls.until).max(self.cost.until)
    }

    /// Records the reply to the call that brought the totals to `sent`. Calls sent since then count
    /// against its remainder. Returns false, and ignores it, if a later call has reported one.
    pub fn record(&mut self, reply: Reply, sent: Sent, longest: Duration, now: Moment) -> bool {
        if sent.calls < self.newest {
            return false;
        }
        // A hold until `now` would stop a thread that read the clock just before this one.
        let after = |wait: Duration| {
            if wait.is_zero() { Moment::default() } else { now + wait.min(longest) }
        };
        self.held_until = self.held_until.max(after(reply.pause().unwrap_or_default()));
        for (ceiling, remainder, sent_then) in
            [(&mut self.calls, reply.calls, sent.calls), (&mut self.cost, reply.cost, sent.cost)]
        {
            if let Some(Remainder { left, reset }) = remainder {
                *ceiling = Ceiling { total: sent_then.saturating_add(left), until: after(reset) };
                self.newest = sent.calls;
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::time::testing::at;

    fn left(left: u64, seconds: u64) -> Option<Remainder> {
        Some(Remainder { left, reset: Duration::from_secs(seconds) })
    }

    const LONGEST: Duration = Duration::from_secs(60);

    #[test]
    fn a_remainder_counts_from_its_call_and_an_older_reply_is_ignored() {
        let mut server = ServerLimits::default();
        let [first, second, _] = [10; 3].map(|cost| server.send(cost));
        let reply = Reply { hold: None, calls: left(4, 5), cost: left(50, 9) };
        assert!(server.record(reply, second, LONGEST, at(1)));
        assert!(server.record(reply, second, LONGEST, at(1)));
        assert!(!server.record(Reply { calls: left(0, 50), ..reply }, first, LONGEST, at(1)));

        let allowed = |calls, cost| server.allows_at(Demand { calls, cost }, at(2));
        assert_eq!([allowed(3, 40), allowed(4, 40), allowed(3, 41)], [at(2), at(6), at(10)]);
        assert!(server.holds(at(9)) && !server.holds(at(10)) && server.sent.cost == 30);
    }

    #[test]
    fn a_wait_or_a_remainder_of_zero_holds_every_call_up_to_the_longest_hold() {
        for (reply, until) in [
            (Reply { hold: Some(LONGEST / 2), calls: left(0, 5), cost: left(1, 50) }, 31),
            (Reply { hold: None, calls: left(0, 999), cost: None }, 61),
        ] {
            let mut server = ServerLimits::default();
            server.record(reply, Sent::default(), LONGEST, at(1));
            assert_eq!(
                [server.held_until, server.allows_at(Demand::default(), at(2))],
                [at(until); 2]
            );
        }
    }

    #[test]
    fn a_reply_that_asks_for_nothing_holds_no_call_that_read_the_clock_before_it() {
        let (mut server, early) = (ServerLimits::default(), at(1));
        let over = Some(Remainder { left: 0, reset: Duration::ZERO });
        for reply in [Reply::default(), Reply { calls: over, ..Reply::default() }] {
            server.record(reply, Sent::default(), Duration::MAX, early + Duration::from_micros(5));
            assert_eq!(server.allows_at(Demand::one(1), early), early);
        }
    }
}
