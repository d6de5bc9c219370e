//! Times cases in turn, round after round, so that noise falls on all of them alike.

use std::pin::Pin;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

const ROUNDS: usize = 61;
const CALLS: u32 = 12_800;

type Calls = Pin<Box<dyn Future<Output = ()> + Send>>;

pub struct Case {
    name: String,
    calls: Box<dyn Fn(u32) -> Calls>,
    after_round: Box<dyn Fn()>,
}

/// One call, which says whether it ended as the case expects.
pub trait Call<'a, S: 'a>: Fn(&'a S) -> Self::Future + Copy + Send + 'static {
    type Future: Future<Output = bool> + Send;
}

impl<'a, S: 'a, F, Fut> Call<'a, S> for F
where
    F: Fn(&'a S) -> Fut + Copy + Send + 'static,
    Fut: Future<Output = bool> + Send,
{
    type Future = Fut;
}

impl Case {
    pub fn new<S, F>(name: &str, state: S, call: F) -> Self
    where
        S: Clone + Send + Sync + 'static,
        F: AsyncFn(&S) -> bool + for<'a> Call<'a, S>,
    {
        fn repeat<S: Send + Sync + 'static>(
            state: S,
            call: impl for<'a> Call<'a, S>,
            count: u32,
        ) -> Calls {
            Box::pin(async move {
                for _ in 0..count {
                    assert!(call(&state).await);
                }
            })
        }
        let calls = Box::new(move |count| repeat(state.clone(), call, count));
        Self { name: name.into(), calls, after_round: Box::new(|| {}) }
    }

    pub fn after_each_round(self, work: impl Fn() + 'static) -> Self {
        Self { after_round: Box::new(work), ..self }
    }

    /// Nanoseconds of wall time for each call, with the calls spread over so many tasks.
    fn time(&self, runtime: &Runtime, tasks: u32) -> f64 {
        #[expect(clippy::disallowed_methods, reason = "a benchmark measures real time")]
        let start = Instant::now();
        let running: Vec<_> =
            (0..tasks).map(|_| runtime.spawn((self.calls)(CALLS / tasks))).collect();
        running.into_iter().for_each(|task| runtime.block_on(task).unwrap());
        let took = start.elapsed();
        (self.after_round)();
        took.as_nanos() as f64 / f64::from(CALLS)
    }

    fn allocations(&self) -> f64 {
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on((self.calls)(100));
        allocation_counter::measure(|| runtime.block_on((self.calls)(10_000))).count_total as f64
            / 1e4
    }
}

/// A runtime like a server's, with I/O and another timer running.
fn workers(count: usize) -> Runtime {
    let runtime = Builder::new_multi_thread().worker_threads(count).enable_all().build().unwrap();
    // Without an earlier timer, each timeout that is set would wake the runtime's driver.
    runtime.spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    });
    runtime
}

pub fn alone(cases: Vec<Case>, name: &str, calls: u32) {
    let case = cases.iter().find(|case| case.name == name).expect("the name of a case");
    let runtime = workers(1);
    runtime.block_on(runtime.spawn((case.calls)(calls))).unwrap();
}

/// Prints the median time of a call at 5 calls a second, when caches are cold and handles are old.
pub fn table_of_quiet(title: &str, cases: Vec<Case>) {
    let runtime = workers(1);
    println!("\n| {title} | ns a call |\n|---|---|");
    for case in cases {
        let time = |_| {
            std::thread::sleep(Duration::from_millis(200));
            let call = (case.calls)(1);
            runtime.block_on(async {
                #[expect(clippy::disallowed_methods, reason = "a benchmark measures real time")]
                let start = Instant::now();
                call.await;
                start.elapsed()
            })
        };
        let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
        times.sort();
        println!("| {} | {} |", case.name, times[ROUNDS / 2].as_nanos());
    }
}

/// Prints medians, and their ratios to the first case.
pub fn table(title: &str, cases: Vec<Case>) {
    print(title, cases, false);
}

/// The first case is the work alone. Prints what the others add to it, and the ratio of that to
/// what the second adds.
pub fn table_of_added(title: &str, cases: Vec<Case>) {
    print(title, cases, true);
}

fn print(title: &str, cases: Vec<Case>, subtracts_first: bool) {
    let (one, two) = (workers(1), workers(2));
    let loads = [(&one, 1), (&one, 64), (&two, 2)];
    let round = |_| {
        cases.iter().map(|case| loads.map(|(runtime, tasks)| case.time(runtime, tasks))).collect()
    };
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(round).collect();
    let median = |of: &dyn Fn(&Vec<[f64; 3]>) -> f64| {
        let mut values: Vec<f64> = rounds.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    };
    let reference = usize::from(subtracts_first);
    let added = |round: &Vec<[f64; 3]>, case: usize, load: usize| {
        round[case][load] - if subtracts_first { round[0][load] } else { 0.0 }
    };
    let bare_allocations = if subtracts_first { cases[0].allocations() } else { 0.0 };

    println!("\n| {title} | ns a call | ratio | ratio, 64 tasks | allocations | 2 workers ÷ 1 |");
    println!("|---|---|---|---|---|---|");
    for (at, case) in cases.iter().enumerate().skip(reference) {
        let [ratio, crowd] = [0, 1]
            .map(|load| median(&|round| added(round, at, load) / added(round, reference, load)));
        let time = median(&|round| added(round, at, 0));
        let scaling = median(&|round| round[at][0] / round[at][2]);
        let allocations = case.allocations() - bare_allocations;
        println!(
            "| {} | {time:.0} | {ratio:.2} | {crowd:.2} | {allocations:.2} | {scaling:.2} |",
            case.name
        );
    }
}
