//! The results as Markdown.

use std::ops::Range;

use tower_policy::rehearse::simulator::in_parallel;

use super::kinds::{Kind, draw};
use super::measure::Bound;
use super::scenario::Sizes;
use super::trial::Contender;

const TYPICAL_SEEDS: Range<u64> = 0..3;

type Results = Vec<(Bound, f64)>;

/// Each kind at its typical size.
pub fn typical(kinds: &[Kind], contenders: &[(&str, Contender)]) {
    print_head(&["Kind", "Bound"], contenders, &[]);
    for kind in kinds {
        let results = in_parallel(contenders, |(_, contender)| {
            let judge = |seed| (kind.make)(&mut Sizes::typical(seed)).judge(*contender);
            TYPICAL_SEEDS.flat_map(judge).collect::<Results>()
        });
        for bound in (kind.make)(&mut Sizes::typical(0)).bounds {
            let cells: Vec<_> = results.iter().map(|all| worst(bound, all)).collect();
            println!("| {} | {bound} | {} |", kind.name, cells.join(" | "));
        }
    }
}

/// How many draws of each kind meet all their bounds. For the last contender, also how many meet
/// the first bound, which matters most, and the worst values.
pub fn draws(kinds: &[Kind], seeds: Range<u64>, contenders: &[(&str, Contender)]) {
    let draws: Vec<_> = seeds.map(|seed| draw(kinds, seed)).collect();
    let results = in_parallel(&draws, |(_, scenario)| {
        contenders.iter().map(|(_, contender)| scenario.judge(*contender)).collect::<Vec<_>>()
    });
    let print_row = |name: &str, runs: &[&Vec<Results>], worst: &str| {
        let is_met = |(bound, value): &(Bound, f64)| bound.margin(*value) >= 0.0;
        let met = |at: usize| runs.iter().filter(|run| run[at].iter().all(is_met)).count();
        let cells: Vec<_> = (0..contenders.len()).map(|at| met(at).to_string()).collect();
        let first = runs.iter().filter(|run| is_met(&run[contenders.len() - 1][0])).count();
        println!("| {name} | {} | {} | {first} | {worst} |", runs.len(), cells.join(" | "));
    };
    let runs = || draws.iter().map(|(kind, _)| *kind).zip(&results);

    print_head(&["Kind", "Draws"], contenders, &["Its first bound", "Worst"]);
    for fellows in kinds.chunk_by(|a, b| a.family == b.family) {
        let family = fellows[0].family;
        for kind in fellows {
            let runs: Vec<_> =
                runs().filter(|run| run.0.name == kind.name).map(|run| run.1).collect();
            let ours: Results =
                runs.iter().filter_map(|run| run.last()).flatten().copied().collect();
            let cell = |bound: Bound| format!("{} {}", bound.measure().name(), worst(bound, &ours));
            let cells: Vec<_> =
                (kind.make)(&mut Sizes::typical(0)).bounds.into_iter().map(cell).collect();
            print_row(kind.name, &runs, &cells.join(", "));
        }
        let runs: Vec<_> = runs().filter(|run| run.0.family == family).map(|run| run.1).collect();
        print_row(&format!("**{family:?}**"), &runs, "");
    }
}

fn print_head(before: &[&str], contenders: &[(&str, Contender)], after: &[&str]) {
    let names: Vec<_> = contenders.iter().map(|(name, _)| *name).collect();
    let columns = [before, &names, after].concat();
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// A value that misses the bound is in italics.
fn worst(bound: Bound, results: &Results) -> String {
    let values = results.iter().filter(|(of, _)| of.measure() == bound.measure()).map(|it| it.1);
    match values.min_by(|a, b| bound.margin(*a).total_cmp(&bound.margin(*b))) {
        Some(value) if bound.margin(value) < 0.0 => format!("*{value:.3}*"),
        Some(value) => format!("{value:.3}"),
        None => "none".into(),
    }
}
