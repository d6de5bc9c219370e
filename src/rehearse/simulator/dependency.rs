//! A dependency with workers and a queue, whose work goes on after its caller has left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use fastrand::Rng;
use http::StatusCode;

/// No work takes more than this many times the mean, unless its shape needs that for its p99.
const LONGEST: f64 = 10.0;

/// How long a refusal takes, in seconds.
const AT_ONCE: f64 = 0.001;

/// For how long a call hangs: longer than anyone waits.
pub const FOR_EVER: f64 = 1e6;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Constant,
    /// With this σ.
    LogNormal(f64),
    Exponential,
    /// This share of the calls takes so many times as long as the rest.
    Mixed(f64, f64),
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    None,
    /// Work takes so many times as long, after a ramp of so many seconds.
    Slower(f64, f64),
    /// Answers take so many times as long, and need no more of a worker.
    Delays(f64),
    /// Work swings up to so many times as long and back, once in so many seconds.
    Swings(f64, f64),
    /// Work starts so many times as long, and is as usual when the trouble ends.
    Cold(f64),
    /// This share of the answers is late by so many seconds, however few calls there are.
    Lags(f64, f64),
    /// Until the trouble begins, every call gets a quick 401.
    TurnsAway,
    /// For the first of these times in every second one, no answer leaves.
    Pauses(f64, f64),
    /// After one pause of this length, work is up to four times as slow the longer it has queued.
    Jams(f64),
    /// Its cache is emptied. It fills only from answers that reach their caller, by two thirds in so
    /// many seconds of full use.
    Flushed(f64),
    /// This share of the attempts gets a 503.
    Fails(f64),
    Hangs(f64),
    /// For the first of these times in every second one, it answers 503.
    Flaps(f64, f64),
    /// It answers 429, and asks for a wait until the trouble ends.
    Throttles,
    /// It has no queue, and says this when its workers are busy.
    Sheds(StatusCode),
    /// It has no queue, and work slows by this power of the calls for each worker.
    Crowds(f64),
    /// The first of so many replicas has this wrong with it.
    Replica(usize, Ailment),
}

#[derive(Clone, Copy, Debug)]
pub enum Ailment {
    Fails,
    /// This share of its attempts gets a 500.
    Flaky(f64),
    /// It answers 429, with this many seconds in `Retry-After`.
    Throttles(usize),
    Hangs,
    /// Its work takes so many times as long.
    Slow(f64),
}

#[derive(Clone, Debug)]
pub struct Dependency {
    /// In seconds, as all times here.
    pub mean: f64,
    pub shape: Shape,
    pub workers: usize,
    /// A call keeps its worker for this many times its work, though the answer leaves sooner.
    pub occupancy: f64,
    /// This share of the calls is answered at once, from a cache.
    pub hits: f64,
    pub trouble: Trouble,
    pub during: Range<f64>,
}

impl Dependency {
    /// Calls a second, while the trouble lasts.
    pub fn capacity(&self) -> f64 {
        self.workers as f64 / self.occupancy / self.mean / self.slowdown(self.during.end - AT_ONCE)
    }

    pub fn slowdown(&self, now: f64) -> f64 {
        let Range { start, end } = self.during;
        match self.trouble {
            _ if !self.during.contains(&now) => 1.0,
            Trouble::Slower(times, ramp) => times.powf(((now - start + AT_ONCE) / ramp).min(1.0)),
            Trouble::Swings(times, period) => {
                times.powf(0.5 - 0.5 * ((now - start) / period * std::f64::consts::TAU).cos())
            }
            Trouble::Cold(times) => times.powf((end - now) / (end - start)),
            _ => 1.0,
        }
    }

    /// The mean of its slowest kind of work.
    pub fn slowest(&self) -> f64 {
        let hump = match self.shape {
            Shape::Mixed(share, times) => times / (1.0 + share * (times - 1.0)) / 4.0,
            _ => 1.0,
        };
        let slowdown = match self.trouble {
            Trouble::Slower(times, _) | Trouble::Swings(times, _) | Trouble::Cold(times) => times,
            _ => 1.0,
        };
        self.mean * hump.max(1.0) * slowdown
    }

    pub fn work(&self, random: &mut Rng) -> f64 {
        let exponential = -(1.0 - random.f64()).ln();
        let normal = (2.0 * exponential).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let log_normal = |sigma: f64| {
            let at = |deviations: f64| (sigma * deviations - sigma * sigma / 2.0).exp();
            at(normal).min(LONGEST.max(at(2.5)))
        };
        self.mean
            * match self.shape {
                Shape::Constant => 1.0,
                Shape::LogNormal(sigma) => log_normal(sigma),
                Shape::Exponential => exponential.min(LONGEST),
                Shape::Mixed(share, times) => {
                    let hump = if random.f64() < share { times } else { 1.0 };
                    log_normal(0.25) * hump / (1.0 + share * (times - 1.0))
                }
            }
    }
}

/// An attempt that reached the dependency.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub arrived: f64,
    pub takes: f64,
    pub status: StatusCode,
    pub is_at_first_replica: bool,
    pub is_hit: bool,
    pub is_stream: bool,
}

impl Attempt {
    pub fn is_good(&self) -> bool {
        self.status.is_success() && self.takes < FOR_EVER
    }
}

/// The dependency at work. It knows at once when each answer will leave.
pub struct Server {
    dependency: Dependency,
    random: Rng,
    /// When each busy worker is free again, in nanoseconds.
    busy: BinaryHeap<Reverse<u64>>,
    /// How much of its cache has been filled again since a flush.
    warmth: f64,
    pub attempts: Vec<Attempt>,
}

impl Server {
    pub fn new(dependency: Dependency, seed: u64) -> Self {
        let random = Rng::with_seed(seed);
        Self { dependency, random, busy: BinaryHeap::new(), warmth: 0.0, attempts: Vec::new() }
    }

    /// An attempt that names no replica gets one at random.
    pub fn take(&mut self, now: f64, replica: Option<usize>, is_stream: bool) -> Attempt {
        while self.busy.peek().is_some_and(|Reverse(free)| *free as f64 <= now * 1e9) {
            self.busy.pop();
        }
        let Dependency { trouble, workers, ref during, .. } = self.dependency;
        let (since, chance) = (now - during.start, self.random.f64());
        let is_at_first_replica = matches!(trouble, Trouble::Replica(count, _) if replica.unwrap_or((chance * count as f64) as usize) == 0);
        let is_flushed = matches!(trouble, Trouble::Flushed(_)) && since >= 0.0;
        let is_hit =
            self.random.f64() < self.dependency.hits * if is_flushed { self.warmth } else { 1.0 };
        let (takes, status) = match trouble {
            _ if is_hit => (AT_ONCE, StatusCode::OK),
            Trouble::TurnsAway if since < 0.0 => (AT_ONCE, StatusCode::UNAUTHORIZED),
            Trouble::Sheds(status) if self.busy.len() >= workers => (AT_ONCE, status),
            _ if !during.contains(&now) => (self.serve(now), StatusCode::OK),
            Trouble::Fails(share) if chance < share => {
                (self.serve(now), StatusCode::SERVICE_UNAVAILABLE)
            }
            Trouble::Flaps(down, every) if since % every < down => {
                (AT_ONCE, StatusCode::SERVICE_UNAVAILABLE)
            }
            Trouble::Delays(times) => (times * self.serve(now), StatusCode::OK),
            Trouble::Throttles => (AT_ONCE, StatusCode::TOO_MANY_REQUESTS),
            Trouble::Lags(share, by) if chance < share => {
                (self.serve(now) + by * (0.5 + self.random.f64()), StatusCode::OK)
            }
            Trouble::Hangs(share) if chance < share => (FOR_EVER, StatusCode::OK),
            Trouble::Replica(_, ailment) if is_at_first_replica => match ailment {
                Ailment::Fails => (AT_ONCE, StatusCode::INTERNAL_SERVER_ERROR),
                Ailment::Flaky(share) if self.random.f64() < share => {
                    (AT_ONCE, StatusCode::INTERNAL_SERVER_ERROR)
                }
                Ailment::Flaky(_) => (self.serve(now), StatusCode::OK),
                Ailment::Throttles(_) => (AT_ONCE, StatusCode::TOO_MANY_REQUESTS),
                Ailment::Hangs => (FOR_EVER, StatusCode::OK),
                Ailment::Slow(times) => (times * self.serve(now), StatusCode::OK),
            },
            _ => (self.serve(now), StatusCode::OK),
        };
        let attempt =
            Attempt { arrived: now, takes, status, is_at_first_replica, is_hit, is_stream };
        self.attempts.push(attempt);
        attempt
    }

    /// The seconds of the wait that a 429 asks for.
    pub fn retry_after(&self, now: f64) -> Option<usize> {
        match self.dependency.trouble {
            Trouble::Replica(_, Ailment::Throttles(seconds)) => Some(seconds),
            Trouble::Throttles => Some((self.dependency.during.end - now).ceil() as usize),
            _ => None,
        }
    }

    /// Says that the caller was still there for the answer.
    pub fn delivered(&mut self, attempt: Attempt) {
        if let Trouble::Flushed(fills_in) = self.dependency.trouble
            && attempt.arrived >= self.dependency.during.start
            && !attempt.is_hit
        {
            self.warmth += (1.0 - self.warmth) / (fills_in * self.dependency.capacity()).max(1.0);
        }
    }

    /// Gives the call to a worker, and returns how long it will take.
    fn serve(&mut self, now: f64) -> f64 {
        let Dependency { trouble, workers, ref during, .. } = self.dependency;
        let work = self.dependency.work(&mut self.random) * self.dependency.slowdown(now);
        let crowding = (self.busy.len() + 1) as f64 / workers as f64;
        let mut end = match trouble {
            Trouble::Crowds(power) => now + (work * crowding.max(1.0).powf(power)).min(FOR_EVER),
            _ if crowding <= 1.0 => now + work,
            _ => {
                let begins = self.busy.pop().map_or(now, |Reverse(free)| free as f64 / 1e9);
                let queued = (begins - now) / (10.0 * self.dependency.mean).max(1.0);
                let jam = if matches!(trouble, Trouble::Jams(_)) { queued.min(3.0) } else { 0.0 };
                begins + work * (1.0 + jam)
            }
        };
        let (pause, every) = match trouble {
            Trouble::Pauses(pause, every) => (pause, every),
            Trouble::Jams(pause) => (pause, FOR_EVER),
            _ => (0.0, FOR_EVER),
        };
        if during.contains(&end) {
            end += (pause - (end - during.start) % every).max(0.0);
        }
        let free = end + work * (self.dependency.occupancy - 1.0);
        self.busy.push(Reverse((free * 1e9) as u64));
        end - now
    }
}
