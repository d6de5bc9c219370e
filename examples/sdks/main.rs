//! The recipes of the manual's page "SDKs and drivers", with the real crates.

#![allow(clippy::unwrap_used, clippy::panic, reason = "tests")]

#[allow(dead_code, reason = "the crate's own tests use the rest")]
#[path = "../../tests/support/observe.rs"]
mod observe;

mod actix;
mod databases;
mod github;
mod kubernetes;
mod mock;
mod openai;
mod other_versions;
mod postgres;
mod promises;
mod redis;
mod reqwest_012;
mod s3;

#[test]
fn each_recipe_of_the_page_is_code_that_these_tests_run() {
    let files = std::fs::read_dir(env!("CARGO_MANIFEST_DIR")).unwrap();
    let code: String =
        files.filter_map(|file| std::fs::read_to_string(file.unwrap().path()).ok()).collect();
    let blocks: Vec<_> =
        include_str!("../../docs/sdks.md").split("```rust,ignore\n").skip(1).collect();
    assert!(blocks.len() >= 4);
    for (recipe, _) in blocks.iter().map(|block| block.split_once("```").unwrap()) {
        assert!(code.contains(recipe), "{recipe}");
    }
}
