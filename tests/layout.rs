//! Each part of `src` imports only the parts below it, and the manual's links hold in rustdoc.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

use std::fs;
use std::path::{Path, PathBuf};

const PARTS: [&str; 12] = [
    "rehearse",
    "frontend",
    "registry",
    "config",
    "layers",
    "protocol",
    "engine",
    "store",
    "telemetry",
    "errors",
    "options",
    "util",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")].into_iter().filter(|file| file == path).collect(),
    }
}

#[test]
fn no_part_imports_one_above_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut upwards = Vec::new();
    for file in sources(&root) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        if matches!(top, "lib.rs" | "manual" | "bin") {
            continue;
        }
        let level = PARTS.iter().position(|part| *part == top.trim_end_matches(".rs"));
        let above = &PARTS[..level.unwrap_or_else(|| panic!("{top} has no place in the order"))];
        let text = fs::read_to_string(&file).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
            if above.iter().any(|part| line.contains(&format!("crate::{part}"))) {
                upwards.push(format!("{}: {line}", file.display()));
            }
        }
    }
    assert_eq!(upwards, [""; 0]);
}

/// The modules of `layers` that hold a strategy.
fn strategies() -> Vec<String> {
    let folders = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/layers")).unwrap();
    let folders = folders.map(|entry| entry.unwrap().path());
    let names = folders.filter(|folder| folder.join("inspect.rs").exists());
    names.map(|folder| folder.file_name().unwrap().to_str().unwrap().into()).collect()
}

#[test]
fn check_and_the_snapshot_import_no_strategy() {
    let (root, strategies) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), strategies());
    assert!(strategies.len() >= 10, "{strategies:?}");
    let parts = ["config", "registry/snapshot.rs", "registry/snapshot", "registry/status.rs"];
    for file in parts.iter().flat_map(|part| sources(&root.join(part))) {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        for (_, path) in code.filter_map(|line| line.split_once("crate::layers::")) {
            let is_shared =
                ["builder::", "inspect::", "table::"].iter().any(|it| path.starts_with(it));
            assert!(is_shared, "{} imports {path}", file.display());
        }
    }
}

#[test]
fn the_circuit_that_strategies_share_imports_none_of_them() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    assert!(!root.join("engine/circuit").exists());
    for file in sources(&root.join("layers/circuit")) {
        let text = fs::read_to_string(&file).unwrap();
        for strategy in strategies() {
            assert!(!text.contains(&format!("layers::{strategy}::")), "{}", file.display());
        }
    }
}

/// The lines of code, without comments, of the files under `src/{part}`.
fn code_in(part: &str) -> Vec<(PathBuf, String)> {
    let files = sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(part));
    let lines = files.into_iter().flat_map(|file| {
        let text = fs::read_to_string(&file).unwrap();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.map(|line| (file.clone(), line.to_owned())).collect::<Vec<_>>()
    });
    lines.collect()
}

#[test]
fn a_strategy_imports_no_other() {
    for strategy in strategies() {
        for (file, line) in code_in(&format!("layers/{strategy}")) {
            let others = strategies().into_iter().filter(|other| *other != strategy);
            for other in others {
                assert!(!line.contains(&format!("layers::{other}::")), "{file:?}: {line}");
            }
        }
    }
}

/// A step that named these would be compiled again for each of the user's closures.
#[test]
fn no_strategy_knows_the_types_of_a_call() {
    for (file, line) in code_in("layers") {
        assert!(!line.contains("Invoker") && !line.contains("Protocol"), "{file:?}: {line}");
    }
}

#[test]
fn the_feature_of_the_cache_gates_only_its_folder_and_public_names() {
    let gates = code_in("").into_iter().filter(|(_, line)| line.contains("feature = \"cache\""));
    let public =
        ["lib.rs", "layers/mod.rs", "inspect/status.rs", "execute/mod.rs", "manual/mod.rs"];
    for (file, _) in gates {
        let is_own = file.parent().is_some_and(|folder| folder.ends_with("layers/cache"));
        assert!(is_own || public.iter().any(|name| file.ends_with(name)), "{file:?}");
    }
}

#[test]
fn each_link_between_pages_of_the_manual_also_leads_somewhere_in_rustdoc() {
    let labels = |text: &str| -> Vec<String> {
        let definitions = text.lines().filter_map(|line| line.strip_prefix('[')?.split_once("]: "));
        definitions.map(|(label, _)| label.into()).collect()
    };
    let known = labels(include_str!("../src/manual/links.md"));
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        for label in labels(&fs::read_to_string(page.unwrap().path()).unwrap_or_default()) {
            assert!(known.contains(&label), "add {label} to src/manual/links.md");
        }
    }
}
