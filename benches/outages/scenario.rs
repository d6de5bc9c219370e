//! A dependency, the traffic that it gets, and what a policy must make of the two.

use fastrand::Rng;
use http::Method;
use tower_policy::rehearse::simulator::{Dependency, Shape, Trouble};

use super::measure::Bound;

/// More workers than any scenario has calls.
const PLENTY: usize = 1_000_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub dependency: Dependency,
    /// Calls a second, outside the trouble and during it.
    pub rates: [f64; 2],
    /// Whether callers wait for each answer before they call again.
    pub is_closed: bool,
    /// Each has a registry of its own.
    pub clients: usize,
    pub extra: Extra,
    pub place: Place,
    pub method: Method,
    /// Whether endpoints are balanced by weight, and not by latency.
    pub is_weighted: bool,
    /// This share of the calls is from a tenant who is over its quota, and gets a 429 at once.
    pub over_quota: f64,
    /// Callers leave after this long, and say nothing of it beforehand.
    pub leaves_after: f64,
    pub seconds: f64,
    pub bounds: Vec<Bound>,
}

/// Where the policy stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Client,
    /// The dependency is a route's handler, and the preset is `server`.
    Route,
    /// So many services, each a route that calls a client, stand between the client and the
    /// dependency. All have `http.propagate`.
    Chain(usize),
}

/// What else the first client does when the trouble begins.
#[derive(Clone, Copy, Debug)]
pub enum Extra {
    Nothing,
    FansOut(usize),
    /// So many workers call in a loop until the trouble ends.
    Batch(usize),
    OpensStreams(usize),
    /// It opens so many streams over the time of the trouble.
    GathersStreams(usize),
    /// It makes so many calls at once to a path that is a 500 at every replica.
    CallsBrokenPath(usize),
    /// So many callers begin within `ramp` seconds, and each call takes from `least` to `most`.
    Slow {
        callers: usize,
        ramp: f64,
        least: f64,
        most: f64,
        is_upload: bool,
    },
}

impl Scenario {
    /// How long an attempt may take: the preset's 10 s, unless the work needs more.
    pub fn patience(&self) -> f64 {
        (20.0 * self.dependency.slowest()).max(10.0).ceil()
    }

    /// The time for a whole call.
    pub fn timeout(&self) -> f64 {
        3.0 * self.patience()
    }

    /// Adds quick hits to the calls, until they are this share of all.
    pub fn with_hits(mut self, hits: f64) -> Self {
        self.dependency.hits = hits;
        self.rates = self.rates.map(|rate| rate / (1.0 - hits));
        self
    }

    pub fn with(mut self, trouble: Trouble) -> Self {
        self.dependency.trouble = trouble;
        self
    }

    pub fn bound(mut self, bounds: &[Bound]) -> Self {
        self.bounds = bounds.to_vec();
        self
    }

    /// Has the trouble last so long, and leaves the time after it as it was.
    pub fn lasting(mut self, seconds: f64) -> Self {
        let during = &mut self.dependency.during;
        self.seconds += during.start + seconds - during.end;
        during.end = during.start + seconds;
        self
    }

    /// Leaves out the calm time before the trouble.
    pub fn at_once(mut self) -> Self {
        let during = &mut self.dependency.during;
        self.seconds -= during.start;
        *during = 0.0..during.end - during.start;
        self
    }
}

/// Where a scenario gets its sizes: at random, or the typical one of each.
pub struct Sizes {
    seed: u64,
    random: Option<Rng>,
}

impl Sizes {
    pub fn drawn(seed: u64) -> Self {
        let random = Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Self { seed, random: Some(random) }
    }

    pub fn typical(seed: u64) -> Self {
        Self { seed, random: None }
    }

    /// Drawn evenly on a logarithmic scale.
    pub fn size(&mut self, least: f64, typical: f64, most: f64) -> f64 {
        self.random.as_mut().map_or(typical, |random| least * (most / least).powf(random.f64()))
    }

    pub fn count(&mut self, least: u16, typical: u16, most: u16) -> usize {
        self.size(least.into(), typical.into(), most.into()).round() as usize
    }

    /// The first is the typical one.
    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.as_mut().map_or(0, |random| random.usize(..choices.len()))]
    }

    fn shape(&mut self) -> Shape {
        let log_normal = Shape::LogNormal(self.size(0.2, 0.5, 1.0));
        let mixed = Shape::Mixed(self.size(0.05, 0.2, 0.5), self.size(3.0, 5.0, 10.0));
        self.one_of(&[log_normal, log_normal, Shape::Constant, Shape::Exponential, mixed])
    }

    /// A dependency with room for any traffic, whose mean latency is within these.
    pub fn roomy(&mut self, [least, typical, most]: [f64; 3]) -> Scenario {
        let mean = self.size(least, typical, most);
        let rate = self.size(1.0, 200.0, 2_000.0).min(500.0 / mean);
        let mut scenario = self.scenario(mean, PLENTY, [rate; 2]);
        scenario.is_closed = self.one_of(&[false, false, true]);
        let clients = self.count(1, 1, 20);
        scenario.clients = self.one_of(&[1, clients]);
        scenario
    }

    /// A dependency at part of its capacity, that gets this multiple of it during the trouble.
    pub fn pressed(&mut self, times: f64) -> Scenario {
        let capacity = self.size(5.0, 1_000.0, 2_000.0 / times.min(2.0));
        self.with_capacity(capacity, times)
    }

    /// The same for a smaller dependency, which leaves room for more calls.
    pub fn small(&mut self, times: f64) -> Scenario {
        let capacity = self.size(20.0, 250.0, 500.0);
        self.with_capacity(capacity, times)
    }

    fn with_capacity(&mut self, capacity: f64, times: f64) -> Scenario {
        let workers = self.count(4, 50, 200).max((capacity * 0.002) as usize);
        let calm = self.size(0.2, 0.5, 0.7);
        self.scenario(workers as f64 / capacity, workers, [calm * capacity, times * capacity])
    }

    /// The trouble lasts for a minute, 100 latencies and 3,000 calls, whichever is longest.
    fn scenario(&mut self, mean: f64, workers: usize, rates: [f64; 2]) -> Scenario {
        let span = (3_000.0 / rates[1]).max(100.0 * mean).max(60.0);
        let start = span * self.size(0.1, 1.0 / 6.0, 0.5);
        let (shape, during) = (self.shape(), start..start + span);
        Scenario {
            seed: self.seed,
            seconds: during.end + span / 3.0,
            dependency: Dependency {
                mean,
                shape,
                workers,
                occupancy: 1.0,
                hits: 0.0,
                trouble: Trouble::None,
                during,
            },
            rates,
            is_closed: false,
            clients: 1,
            extra: Extra::Nothing,
            place: Place::Client,
            method: Method::GET,
            is_weighted: false,
            over_quota: 0.0,
            leaves_after: 1e6,
            bounds: Vec::new(),
        }
    }
}
