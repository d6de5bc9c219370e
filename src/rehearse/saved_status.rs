//! Reads each policy's traffic from a saved answer of `/status`.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::traffic::{LATENCIES, WIDEST_SPREAD};
use super::{RehearsalError, Traffic};
use crate::options::canonical;

const LARGEST: u64 = 64 << 20;

/// A saved answer of the status page's `/status`.
#[derive(Debug, Deserialize)]
#[serde(expecting = "the object that /status answers")]
pub struct SavedStatus {
    policies: Vec<Policy>,
}

#[derive(Debug, Deserialize)]
struct Policy {
    name: String,
    operations: Vec<String>,
    traffic: Vec<Second>,
    last_minute: Latency,
}

#[derive(Debug, Deserialize)]
struct Second {
    calls: u32,
}

#[derive(Debug, Deserialize)]
struct Latency {
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl SavedStatus {
    /// Reads a file of up to 64 MiB.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or is not what `/status` answers.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, RehearsalError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let refusal = |problem| RehearsalError(format!("{}: {problem}", path.display()));
        File::open(path)
            .and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes))
            .map_err(|error| refusal(format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > LARGEST {
            return Err(refusal("larger than the limit of 64 MiB".into()));
        }
        encoding_rs::UTF_8
            .decode(&bytes)
            .0
            .parse()
            .map_err(|RehearsalError(problem)| refusal(problem))
    }

    /// The names of the policies that had calls.
    pub fn policies(&self) -> impl Iterator<Item = &str> {
        self.policies.iter().filter(|policy| policy.traffic().is_some()).map(|it| it.name.as_str())
    }

    /// A policy's rate and latency in the last minute, if it had calls that it let through.
    pub fn traffic(&self, policy: &str) -> Option<Traffic> {
        let name = canonical(policy);
        self.policies.iter().find(|policy| canonical(&policy.name) == name)?.traffic()
    }
}

impl FromStr for SavedStatus {
    type Err = RehearsalError;

    fn from_str(json: &str) -> Result<Self, RehearsalError> {
        serde_json::from_str(json).map_err(|error| {
            RehearsalError(format!("this is not the JSON that /status answers: {error}"))
        })
    }
}

impl Policy {
    fn traffic(&self) -> Option<Traffic> {
        let calls: f64 = self.traffic.iter().map(|second| f64::from(second.calls)).sum();
        if calls == 0.0 {
            return None;
        }
        // A number that is no time at all becomes one that the rehearsal refuses, with its limits.
        let time = |ms: f64| {
            Duration::try_from_secs_f64(ms / 1e3)
                .map_or(Duration::ZERO, |time| time.max(*LATENCIES.start()))
        };
        let median = time(self.last_minute.p50_ms?);
        let p99 = time(self.last_minute.p99_ms?).min(median.saturating_mul(WIDEST_SPREAD));
        let traffic = Traffic::new(calls / self.traffic.len() as f64, median).p99(p99);
        // A route's operation is a method and a path, as in `GET /rates`.
        let is_on_route = self.operations.iter().any(|operation| operation.contains(" /"));
        Some(if is_on_route { traffic.on_route() } else { traffic })
    }
}
