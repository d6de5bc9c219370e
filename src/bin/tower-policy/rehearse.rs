//! `tower-policy rehearse`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tower_policy::rehearse::{Rehearsal, SavedStatus, Traffic, html, parse_duration};
use tower_policy::{BoxError, Config};

use crate::print;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Arguments {
    /// A .toml, .json or .yaml file.
    file: PathBuf,
    /// The policy to rehearse [default: every one]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// A saved answer of /status, for each policy's rate and latency.
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Calls a second, from 0.01 to 5000 [default: 100]
    #[arg(long)]
    rate: Option<f64>,
    /// The median latency, such as 80ms [default: 100ms]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    latency: Option<Duration>,
    /// The latency that one call in a hundred exceeds [default: three times the median]
    #[arg(long, value_parser = parse_duration, allow_hyphen_values = true)]
    p99: Option<Duration>,
    /// Calls a second that the dependency can serve, up to 10000 [default: twice the rate]
    #[arg(long)]
    capacity: Option<f64>,
    /// Draws other arrivals and latencies. One seed always gives one result.
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Prints the result, or the error, as JSON.
    #[arg(long)]
    pub json: bool,
    /// Also writes a page with charts to this file.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Ends with status 1 if a policy does harm.
    #[arg(long)]
    deny_harm: bool,
}

/// The policies to rehearse, and a sentence for each one that is left out.
struct Plan {
    policies: Vec<(String, Traffic)>,
    skipped: Vec<String>,
}

impl Arguments {
    /// Returns whether the policies have passed.
    pub fn run(&self) -> Result<bool, BoxError> {
        let config = Config::from_file(&self.file)?;
        let Plan { policies, skipped } = self.plan(&config)?;
        // A status with one policy past a limit is refused before the others have had their turn.
        for (name, traffic) in policies.iter().filter(|_| self.from.is_some()) {
            traffic.check().map_err(|error| format!("policy {name:?}: {error}"))?;
        }
        let mut rehearsals = Vec::new();
        for (number, (name, traffic)) in (1..).zip(&policies) {
            show_progress(&format!(
                "rehearsing {number} of {}: {:.50}",
                policies.len(),
                name.escape_debug().to_string()
            ));
            let rehearsal = config.rehearse(name, *traffic);
            show_progress("");
            let rehearsal = rehearsal?;
            if !self.json {
                print(&format!("{rehearsal}\n"))?;
            }
            rehearsals.push(rehearsal);
        }

        let harms: usize = rehearsals.iter().map(|rehearsal| rehearsal.harms.len()).sum();
        if self.json {
            print(&format!("{:#}\n", json!({ "policies": rehearsals, "skipped": skipped })))?;
        } else {
            skipped.iter().try_for_each(|why| print(&format!("skipped: {why}\n")))?;
            print(&format!("policies: {}, harms: {harms}\n", rehearsals.len()))?;
        }
        self.write_page(&rehearsals)?;
        Ok(harms == 0 || !self.deny_harm)
    }

    fn plan(&self, config: &Config) -> Result<Plan, BoxError> {
        let status = self.from.as_ref().map(SavedStatus::from_file).transpose()?;
        let mut plan = Plan { policies: Vec::new(), skipped: Vec::new() };
        let names: Vec<&str> = match &self.policy {
            Some(name) => vec![name],
            None => config.policies().map(|(name, _)| name).collect(),
        };
        for name in names {
            // A name that the file lacks is left for the rehearsal to refuse.
            let status = status.as_ref().filter(|_| config.policy(name).is_some());
            match status.map_or(Some(Traffic::default()), |status| status.traffic(name)) {
                Some(traffic) => plan.policies.push((name.into(), self.with_flags(traffic))),
                None => plan.skipped.push(format!("the status shows no calls of {name:?}")),
            }
        }
        if self.policy.is_none() {
            let unknown = status
                .iter()
                .flat_map(SavedStatus::policies)
                .filter(|name| config.policy(name).is_none());
            plan.skipped
                .extend(unknown.map(|name| format!("{name:?} has calls, but is not in the file")));
        }
        match (plan.policies.is_empty(), plan.skipped.first()) {
            (false, _) => Ok(plan),
            (true, None) => Err(format!("{} defines no policy", self.file.display()).into()),
            (true, Some(why)) => Err(format!(
                "there is nothing to rehearse: {why}; save /status under traffic, and without `?brief`"
            )
            .into()),
        }
    }

    /// A flag wins over the status.
    fn with_flags(&self, traffic: Traffic) -> Traffic {
        let traffic = self.rate.into_iter().fold(traffic, Traffic::rate);
        let traffic = self.latency.into_iter().fold(traffic, Traffic::latency);
        let traffic = self.p99.into_iter().fold(traffic, Traffic::p99);
        self.capacity.into_iter().fold(traffic, Traffic::capacity).seed(self.seed)
    }

    fn write_page(&self, rehearsals: &[Rehearsal]) -> Result<(), BoxError> {
        let Some(path) = &self.html else { return Ok(()) };
        let written = std::fs::write(path, html(rehearsals));
        Ok(written.map_err(|error| format!("{} cannot be written: {error}", path.display()))?)
    }
}

/// Replaces the terminal's current line.
fn show_progress(line: &str) {
    let mut terminal = std::io::stderr();
    if terminal.is_terminal() {
        _ = write!(terminal, "\r\x1b[K{line}");
    }
}
