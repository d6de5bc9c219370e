//! Whatever callers, answers, writes and reloads are drawn, nobody gets a body that was made for
//! another request, or one from before a write that had finished when they asked.
//!
//! `SIMULATED_CALLS` makes the run longer.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use http::request::Parts;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower_policy::Stale;
use tower_policy::layers::Per;

use super::prelude::*;
use crate::support::templates::{setting, table};

const CALLS: u64 = 300;
const URLS: [&str; 4] = ["http://a/x", "http://a/x?", "http://a/x?q=1", "http://b/x"];
const HEADERS: [(&str, &[&str]); 5] = [
    ("authorization", &["Bearer ann", "Bearer bob"]),
    ("cookie", &["id=1", "id=1\nid=2", "id=2\nid=1", "id=1id=2"]),
    ("x-unheard-of", &["", "1"]),
    ("x-noise", &["1", "2"]),
    ("traceparent", &["1", "2"]),
];
const TERMS: [&str; 14] = [
    "",
    "",
    "cache-control: max-age=1",
    "cache-control: max-age=60",
    "cache-control: Max-Age=0, Stale-If-Error=60",
    "cache-control: max-age=0, stale-while-revalidate=60",
    "cache-control: no-cache",
    "cache-control: private, max-age=60",
    "cache-control: max-age=60, No-Store",
    "set-cookie: id=3",
    "vary: *",
    "vary: Cookie, X-Noise",
    "vary: traceparent",
    "content-type: text/event-stream",
];
const CACHE: &str = "cache = { ttl = '(0|200ms|1m)', stale_if_error = '(0|1m)', stale_while_revalidate = '(0|0|1m)'(|, soft_timeout = '20ms')(|, ignore_headers = ['X-Noise'])(||, max_size = '8KiB')(|||, enabled = false) }";
const OTHERS: [&str; 7] = [
    "timeout = { timeout = '(50ms|2s)', timeout_type = '(optimistic|pessimistic)', include_body = (true|false) }",
    "retry = { max_retries = 2, base_delay = '10ms' }",
    "hedging.delay = '20ms'",
    "bulkhead = { max_concurrency = (2|50), max_queued_actions = (0|9) }",
    "circuit_breaker = { failure_threshold = 3, break_duration = '50ms' }",
    "rate_limiter = { max_requests = 30, window = '1s', max_wait = '(0|50ms)' }",
    "http.propagate = true",
];

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
struct Tenant(u8);

/// Which call a request is of.
#[derive(Clone, Copy)]
struct Number(usize);

/// A response of the dependency's. Its body is its place in the list of these.
struct Made {
    call: usize,
    request: Parts,
    version: u64,
    terms: &'static str,
    breaks: bool,
}

#[derive(Default)]
struct World {
    made: Mutex<Vec<Made>>,
    /// For each URL: its version, and the latest that a caller has seen written.
    versions: [AtomicU64; 4],
    seen_written: [AtomicU64; 4],
    /// Whether each configuration so far ignores `x-noise`.
    ignores_noise: Mutex<Vec<bool>>,
    shared: AtomicU64,
    stale: AtomicU64,
}

fn place(request: &Parts) -> usize {
    let asked = request.uri.to_string();
    URLS.iter().position(|url| asked == *url).unwrap()
}

fn span(random: &mut Rng) -> f64 {
    random.choice([0.0, 0.0, 0.001, 0.01, 0.01, 0.03, 0.1, 3.0]).unwrap()
}

impl World {
    async fn answer(
        self: Arc<Self>,
        request: Parts,
        faults: f64,
    ) -> Result<Response<Body>, BoxError> {
        let (random, url) = (&mut Rng::new(), place(&request));
        wait(span(random)).await;
        if random.f64() < faults {
            return match random.bool() {
                true => Err("it is down".into()),
                false => Ok(Response::builder().status(503).body(Body::empty())?),
            };
        }
        let is_write = !request.method.is_safe();
        let version = self.versions[url].fetch_add(is_write.into(), SeqCst) + u64::from(is_write);
        let terms = TERMS[if random.bool() { url + 1 } else { random.usize(..TERMS.len()) }];
        let mut response = Response::builder().header("etag", format!("\"{version}\""));
        for (name, value) in terms.lines().filter_map(|line| line.split_once(": ")) {
            response = response.header(name, value);
        }
        let is_known =
            request.headers.get("if-none-match") == response.headers_ref().unwrap().get("etag");
        let (call, breaks) = (request.extensions.get::<Number>().unwrap().0, random.u8(..10) == 0);
        let number = {
            let mut made = self.made.lock();
            made.push(Made { call, request, version, terms, breaks });
            made.len() - 1
        };
        wait(span(random)).await;
        if is_known {
            return Ok(response.status(304).body(Body::empty())?);
        }
        let ((feed, body), pause) = (Feed::new(), span(random));
        feed.data(number.to_string());
        tokio::spawn(async move {
            wait(pause).await;
            if breaks { feed.fail() } else { _ = feed.data(".") }
        });
        Ok(response.header("x-version", version).body(body)?)
    }

    fn judge(&self, call: usize, own: &Parts, since: (u64, usize), body: &str) {
        let (least_version, configuration) = since;
        let made = &self.made.lock()[body.strip_suffix('.').unwrap().parse::<usize>().unwrap()];
        assert!(
            !made.breaks && made.version >= least_version,
            "call {call} got an old or broken body"
        );
        if made.call == call {
            return;
        }
        self.shared.fetch_add(1, SeqCst);
        let theirs = &made.request;
        assert_eq!(
            (&theirs.method, theirs.uri.to_string()),
            (&http::Method::GET, own.uri.to_string())
        );
        assert_eq!(theirs.extensions.get::<Tenant>(), own.extensions.get());
        for (name, _) in HEADERS {
            let is_ignored = name == "traceparent"
                || (name == "x-noise" && self.ignores_noise.lock()[configuration]);
            let is_same = theirs.headers.get_all(name).iter().eq(own.headers.get_all(name));
            assert!(
                is_same || (is_ignored && !made.terms.to_lowercase().contains(name)),
                "call {call}: {name}"
            );
        }
        for never in ["No-Store", "set-cookie", "*", "event-stream"] {
            assert!(!made.terms.contains(never), "call {call} got {}", made.terms);
        }
    }
}

fn draw_request(random: &mut Rng, call: usize, variety: f64) -> Parts {
    let method = if random.u8(..12) == 0 {
        random.choice(["POST", "PUT", "DELETE"]).unwrap()
    } else {
        "GET"
    };
    let mut request = Request::builder().method(method).uri(random.choice(URLS).unwrap());
    for (name, values) in HEADERS {
        if random.f64() < variety {
            for line in random.choice(values).unwrap().split('\n') {
                request = request.header(name, line);
            }
        }
    }
    let tenant = Tenant((random.f64() < variety).into());
    request.extension(Number(call)).extension(tenant).body(()).unwrap().into_parts().0
}

async fn play(seed: u64) -> Arc<World> {
    let (random, world) = (&mut Rng::with_seed(seed), Arc::new(World::default()));
    let (faults, variety) =
        (random.choice([0.0, 0.1, 0.6]).unwrap(), random.choice([0.05, 0.3]).unwrap());
    let registry = Registry::new();
    let per_tenant = |head: &Parts| head.extensions.get::<Tenant>().copied();
    let reload = |random: &mut Rng| {
        let others = OTHERS.map(|template| table(random, template)).join("\n");
        let cache =
            std::iter::repeat_with(|| table(random, CACHE)).find(|it| !it.is_empty()).unwrap();
        world.ignores_noise.lock().push(cache.contains("X-Noise"));
        registry.apply(config(&format!("{cache}\n{others}"))).unwrap();
    };
    reload(random);
    let name_tenants = move |options: &mut tower_policy::PolicyOptions| {
        options.cache.iter_mut().for_each(|cache| cache.per = Some(Per::key(per_tenant)));
    };
    registry.define("p", move |policy| policy.options(name_tenants)).unwrap();
    let dependency = world.clone();
    let client = registry.layer("p").layer(service_fn(move |request: Request<Body>| {
        dependency.clone().answer(request.into_parts().0, faults)
    }));

    let mut callers = JoinSet::new();
    for call in 0..CALLS as usize {
        wait(random.choice([0.0, 0.0, 0.001, 0.02]).unwrap()).await;
        if random.u8(..60) == 0 {
            reload(random);
        }
        let (own, world) = (draw_request(random, call, variety), world.clone());
        let patience = secs(if random.u8(..5) == 0 { span(random) } else { 3_600.0 });
        let (reads_after, url) = (span(random), place(&own));
        let since = (world.seen_written[url].load(SeqCst), world.ignores_noise.lock().len() - 1);
        let sent = client.send(Request::from_parts(own.clone(), Body::empty()));
        let read = async move {
            let response = sent.await.ok().filter(|response| response.status() == 200)?;
            if !own.method.is_safe() {
                let version = response.headers()["x-version"].to_str().unwrap().parse().unwrap();
                world.seen_written[url].fetch_max(version, SeqCst);
            }
            world.stale.fetch_add(response.extensions().get::<Stale>().is_some().into(), SeqCst);
            wait(reads_after).await;
            let body = response.into_body().collect().await.ok()?.to_bytes();
            world.judge(call, &own, since, str::from_utf8(&body).unwrap());
            Some(())
        };
        callers.spawn(async move {
            let has_ended = timeout(patience, read).await.is_ok();
            assert!(has_ended || patience < secs(3_600.0), "call {call} never ended");
        });
    }
    callers.join_all().await;

    wait(3_600.0).await;
    registry.policy("p").purge_all();
    let status = registry.snapshot().policies.remove(0);
    assert!(status.cache.is_none_or(|cache| (cache.entries, cache.bytes) == (0, 0)));
    assert!(status.bulkhead.is_none_or(|bulkhead| (bulkhead.running, bulkhead.queued) == (0, 0)));
    world
}

#[test]
fn nobody_gets_a_body_made_for_another_request_or_from_before_a_write() {
    let calls = setting("SIMULATED_CALLS", 45_000);
    let (mut shared, mut stale) = (0, 0);
    for seed in 0..calls / CALLS {
        fastrand::seed(seed);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let run = std::panic::AssertUnwindSafe(|| runtime.block_on(play(seed)));
        let world = std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed}"));
        shared += world.shared.load(SeqCst);
        stale += world.stale.load(SeqCst);
    }
    assert!(shared > calls / 20 && stale > calls / 500, "too few to judge: {shared}, {stale}");
}
