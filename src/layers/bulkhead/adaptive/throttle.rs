//! Thins out the calls to a dependency that answers most of them with 429.
//!
//! It sends a fixed multiple of what is accepted, as the client-side throttle of Google's SRE book
//! does. That suits a quota. If the 429s do not depend on the load it would spiral down to nothing,
//! so it stands aside when fewer calls bring fewer successes.

use std::time::Duration;

use super::Ending;
use crate::util::time::Moment;

/// This many calls are sent for each that is accepted, so that a quota that grows is noticed.
const MULTIPLE: f64 = 1.7;

/// At least this share of calls is always sent.
const LEAST: f64 = 0.1;

/// A round needs this many results and this much time. It also lasts as long as a success takes,
/// since 429s come back sooner and would be overcounted.
const ROUND: (u32, Duration) = (100, Duration::from_secs(1));

/// When sending less has not helped, all calls are sent for this many rounds.
const ROUNDS_ASIDE: u32 = 30;

/// The throttle ends after this many successes and this much time without a 429.
const QUIET: (u32, Duration) = (10, Duration::from_secs(2));
/// In thin traffic, it ends this long after the last 429, however few successes there were.
const FORGOTTEN: Duration = Duration::from_secs(30);

pub struct Throttle {
    /// The share of calls that is sent.
    share: f64,
    /// Each arrival adds `share` to this, and a call passes when it has reached 1.
    credit: f64,
    began: Moment,
    accepted: u32,
    rejected: u32,
    /// How long recent successes took, in seconds.
    latency: f64,
    /// The successes and the seconds of the recent rounds in which all calls were sent.
    unthrottled: (f64, f64),
    rounds_aside: u32,
    last_rejection: Moment,
    accepted_since: u32,
}

impl Throttle {
    pub fn new(now: Moment) -> Self {
        Self {
            share: 1.0,
            credit: 0.0,
            began: now,
            accepted: 0,
            rejected: 0,
            latency: 0.0,
            unthrottled: (0.0, 0.0),
            rounds_aside: 0,
            last_rejection: now,
            accepted_since: 0,
        }
    }

    /// Calls pass at even steps, which wastes less of a quota than chance would.
    pub fn passes(&mut self) -> bool {
        self.credit += self.share;
        let passes = self.credit >= 1.0;
        self.credit -= f64::from(passes);
        passes
    }

    pub fn has_lapsed(&self, now: Moment) -> bool {
        let quiet = now.since(self.last_rejection);
        quiet >= FORGOTTEN || (self.accepted_since >= QUIET.0 && quiet >= QUIET.1)
    }

    pub fn record(&mut self, ending: Ending, now: Moment) {
        if let Ending::Served(took) = ending {
            self.latency += (took.as_secs_f64() - self.latency) / 8.0;
        }
        match ending {
            Ending::TooMany => {
                self.rejected = self.rejected.saturating_add(1);
                (self.last_rejection, self.accepted_since) = (now, 0);
            }
            Ending::Served(_) | Ending::Other => {
                self.accepted = self.accepted.saturating_add(1);
                self.accepted_since = self.accepted_since.saturating_add(1);
            }
            Ending::TimedOut(_) | Ending::Left => return,
        }
        if self.accepted.saturating_add(self.rejected) >= ROUND.0
            && now.since(self.began).as_secs_f64() >= self.latency.max(ROUND.1.as_secs_f64())
        {
            self.end_round(now);
        }
    }

    fn end_round(&mut self, now: Moment) {
        let accepted = f64::from(std::mem::take(&mut self.accepted));
        let results = accepted + f64::from(std::mem::take(&mut self.rejected));
        let seconds = now.since(std::mem::replace(&mut self.began, now)).as_secs_f64();
        let (successes, time) = &mut self.unthrottled;
        if self.share >= 1.0 {
            (*successes, *time) = (*successes / 2.0 + accepted, *time / 2.0 + seconds);
        } else if self.share <= 0.8 {
            // Under a quota the successes stay as they were. Otherwise they fall with the share.
            let due = (*successes - successes.sqrt()) / *time * seconds * self.share.sqrt();
            if accepted + accepted.sqrt() < due {
                self.rounds_aside = ROUNDS_ASIDE;
            }
        }
        self.rounds_aside = self.rounds_aside.saturating_sub(1);
        self.share = match self.rounds_aside {
            0 => (self.share * MULTIPLE * accepted / results).clamp(LEAST, 1.0),
            _ => 1.0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 1,000 calls a second that is sent. `accepts` is told each one's millisecond.
    fn sent(mut accepts: impl FnMut(u64) -> bool) -> f64 {
        let (mut throttle, mut sent) = (Throttle::new(Moment::default()), 0.0);
        for millis in 0..300_000 {
            if throttle.passes() {
                let ending = if accepts(millis) { Ending::Other } else { Ending::TooMany };
                throttle.record(ending, Moment::default() + Duration::from_millis(millis));
                sent += 1.0;
            }
        }
        sent / 300_000.0
    }

    #[test]
    fn it_sends_a_multiple_of_a_quota() {
        let mut used = 0;
        let share = sent(|millis| {
            let has_room = used * 5 <= millis;
            used += u64::from(has_room);
            has_room
        });
        assert!((0.33..0.36).contains(&share), "{share}");
    }

    #[test]
    fn it_stands_aside_when_sending_less_does_not_help() {
        for accepted in [0.1, 0.3, 0.5] {
            let mut random = fastrand::Rng::with_seed(1);
            let share = sent(|_| random.f64() < accepted);
            assert!(share > 0.95, "{share} at {accepted}");
        }
    }
}
