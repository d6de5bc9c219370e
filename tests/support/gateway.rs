//! The example gateway as a process.

use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// An example's program, which `cargo test` builds beside the tests.
pub fn example(name: &str) -> Command {
    let path =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples` first", path.display());
    let mut command = Command::new(path);
    command.kill_on_drop(true);
    command
}

pub struct Gateway {
    pub process: Child,
    pub url: String,
    pub admin: String,
    pub config: PathBuf,
    pub output: Lines<BufReader<ChildStdout>>,
    _folder: TempDir,
}

impl Gateway {
    /// Starts it with this configuration, or as the demo.
    pub async fn start(config: Option<&str>) -> Self {
        Self::start_with(config, |_| {}).await
    }

    pub async fn start_with(config: Option<&str>, prepare: impl FnOnce(&mut Command)) -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("gateway.toml");
        let mut command = example("axum_gateway");
        command
            .args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"])
            .env("RUST_LOG", "off");
        if let Some(config) = config {
            std::fs::write(&path, config).unwrap();
            command.arg("--config").arg(&path);
        }
        prepare(&mut command);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut after = async |prefix| {
            output.next_line().await.unwrap().unwrap().strip_prefix(prefix).unwrap().to_owned()
        };
        let (url, admin) = (after("listening on ").await, after("admin on ").await);
        Self { process, url, admin, config: path, output, _folder: folder }
    }
}

/// A route that passes everything to `upstream`, with `keys` added, and the policy `p`.
pub fn proxy_config(upstream: &str, keys: &str, tables: &str) -> String {
    format!(
        "[[routes]]\npath = '/{{*rest}}'\nupstream = '{upstream}'\n{keys}\n[resilience.policies.p]\n{tables}"
    )
}

/// A size from the kernel's status of a process, such as `VmRSS`.
pub fn kibibytes(process: u32, name: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
