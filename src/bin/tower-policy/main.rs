//! Checks and rehearses a file of policies before it is deployed.

mod rehearse;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use serde_json::json;
use tower_policy::{BoxError, Config, ConfigError};

/// Tools for tower-policy's configuration.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Prints each policy as it will run, and warns of what is unlikely to be meant.
    ///
    /// RESILIENCE__… variables apply, as they do in a program. The status is 1 if the file is refused.
    Check {
        /// A .toml, .json or .yaml file.
        file: PathBuf,
        /// Prints the report, or the error, as JSON.
        #[arg(long)]
        json: bool,
        /// Ends with status 1 on a warning too.
        #[arg(long)]
        deny_warnings: bool,
    },
    /// Runs policies through simulated outages, and says where they do harm and what helps.
    ///
    /// Harm is serving over two points fewer calls than a bare timeout, or more than doubling the
    /// load on an overloaded dependency. Nothing is sent anywhere.
    Rehearse(rehearse::Arguments),
    /// Prints a JSON Schema of the file, for editors.
    Schema,
}

fn main() -> ExitCode {
    let (is_good, wants_json) = match Command::parse() {
        Command::Schema => (print(&Config::json_schema()).map(|()| true), false),
        Command::Check { file, json, deny_warnings } => (check(&file, json, deny_warnings), json),
        Command::Rehearse(arguments) => (arguments.run(), arguments.json),
    };
    match is_good {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) if wants_json => {
            let config = error.downcast_ref::<ConfigError>();
            let (source, key) =
                (config.map(ConfigError::source_name), config.and_then(ConfigError::key));
            let error = json!({ "message": error.to_string(), "source": source, "key": key });
            _ = print(&format!("{:#}\n", json!({ "error": error })));
        }
        Err(error) => _ = writeln!(std::io::stderr(), "error: {error}"),
    }
    ExitCode::FAILURE
}

/// Returns whether the file has passed.
fn check(file: &Path, json: bool, deny_warnings: bool) -> Result<bool, BoxError> {
    let report = Config::from_file(file)?.check();
    print(&if json { format!("{:#}\n", json!(report)) } else { format!("{report}\n") })?;
    Ok(!deny_warnings || report.warnings().next().is_none())
}

/// `print!` would panic if the reader, such as `head`, has left.
fn print(text: &str) -> Result<(), BoxError> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
