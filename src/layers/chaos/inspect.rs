//! `check` warns that chaos is on.

use super::Chaos;
use crate::layers::inspect::{Finding, FindingKind, Inspect};
use crate::layers::table::PolicyOptions;

impl Inspect for Chaos {
    fn findings(options: &PolicyOptions) -> impl IntoIterator<Item = Option<Finding>> {
        [FindingKind::ChaosOn.with(chaos(options))]
    }
}

fn chaos(options: &PolicyOptions) -> Option<String> {
    let chaos = options.chaos.as_ref()?;
    Some(format!(
        "chaos is on, with a fault rate of {} and a latency rate of {}",
        chaos.fault_rate, chaos.latency_rate
    ))
}
