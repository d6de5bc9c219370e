//! Errors that no rule knows, in a call that runs SQL.

use std::io::ErrorKind;

use super::drivers::{Driver, driver_of};
use crate::engine::rules::Rules;
use crate::errors::FaultView;
use crate::errors::verdict::{Resend, Verdict};
use crate::telemetry::Warning;

/// The cause of every fault that has no code because there is no connection.
pub const CONNECTION: &str = "connection";

/// Most errors of a database are its answer to a wrong statement. To take them for faults would
/// repeat writes, and would let one duplicate key open the circuit.
pub fn unknown_sql_error(fault: &FaultView<'_>, type_name: &str, rules: &Rules) -> Verdict {
    if let Some(Driver { release, feature }) = driver_of(type_name) {
        let message = format_args!(
            "the codes in a `{type_name}` cannot be read, so only its I/O errors are faults, and \
             the rest pass through. Turn on tower-policy's feature {feature} and use {release}; or \
             define `classify`"
        );
        rules.identity.warn_once(Warning::UnknownError, message);
    }
    if let Some(error) = fault.io_errors().next() {
        let lost = Verdict::fault().resend(Resend::IfIdempotent).cause(CONNECTION);
        return if is_of_a_file(error.kind()) { lost.neutral() } else { lost };
    }
    if let Some(verdict) = rules.verdict_of_predicates(fault) {
        return verdict;
    }
    let message = format_args!(
        "no error of a known driver is among the sources of a `{type_name}`, so it passes through, \
         neither retried nor counted. If it can be the database's, turn on the driver's feature and \
         mark its error `#[from]` or `#[source]`, not `#[error(transparent)]`; or define `classify`"
    );
    rules.identity.warn_once(Warning::UnknownError, message);
    Verdict::pass()
}

/// A closure may read files too, and their errors say nothing against the database.
pub fn is_of_a_file(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, NotFound | AlreadyExists | IsADirectory | NotADirectory)
        || matches!(kind, PermissionDenied | ReadOnlyFilesystem | StorageFull)
}
