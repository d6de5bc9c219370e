//! `check` warns that chaos is on.

use super::{Chaos, ChaosOptions};
use crate::layers::inspect::{Finding, FindingKind, Inspect};
use crate::layers::table::PolicyOptions;

impl Inspect for Chaos {
    fn findings(chaos: &ChaosOptions, _: &PolicyOptions, found: &mut Vec<Finding>) {
        found.push(FindingKind::ChaosOn.with(format!(
            "chaos is on, with a fault rate of {} and a latency rate of {}",
            chaos.fault_rate, chaos.latency_rate
        )));
    }
}
