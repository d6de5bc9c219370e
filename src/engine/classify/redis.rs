//! The errors of the redis crate.

use std::error::Error;
use std::io;
use std::sync::Arc;

use redis::{ErrorKind, RedisError, ServerError, ServerErrorKind};

use super::CONNECTION;
use super::drivers::is_refusal;
use crate::engine::rules::Rules;
use crate::errors::FaultView;
use crate::errors::verdict::{Resend, Verdict};

pub fn classify(fault: &FaultView<'_>, _: &Rules) -> Option<Verdict> {
    // A wrapper with `#[error(transparent)]` shows only the sources of a `RedisError`.
    let verdict = if let Some(reply) = fault.error::<ServerError>() {
        of_reply(reply)
    } else if let Some(error) = io_error(fault) {
        if is_refusal(error.kind()) { unreachable() } else { lost() }
    } else {
        without_source(fault.error()?)
    };
    // In a call that runs SQL, a cause marks a fault as the database's own. An error of the user's
    // may come from a closure that has run a statement before it turned to Redis.
    let is_bare = fault.downcast_ref::<RedisError>().is_some();
    Some(if is_bare { verdict } else { Verdict { cause: None, ..verdict } })
}

/// redis shares an I/O error between the commands that were waiting on the connection.
fn io_error<'a>(fault: &FaultView<'a>) -> Option<&'a io::Error> {
    fault.error::<Arc<dyn Error + Send + Sync>>()?.downcast_ref()
}

fn unreachable() -> Verdict {
    Verdict::fault().resend(Resend::Always).cause(CONNECTION)
}

/// The command may have run. redis gives the same broken pipe for a connection that closed before
/// the command and after it, and the same timeout for connecting and for an answer.
fn lost() -> Verdict {
    Verdict::fault().resend(Resend::IfIdempotent).cause(CONNECTION)
}

fn of_reply(reply: &ServerError) -> Verdict {
    let verdict = match reply.code() {
        // The server sends these in place of running the command.
        "LOADING" | "CLUSTERDOWN" | "MASTERDOWN" => Verdict::fault(),
        "TRYAGAIN" => Verdict::fault().neutral(),
        // These may also end a script that has already done something.
        "BUSY" | "READONLY" => Verdict::fault().resend(Resend::IfIdempotent),
        // Only writes are refused, and an open circuit would stop the reads too.
        "OOM" | "MISCONF" | "NOREPLICAS" => Verdict::fault().neutral().resend(Resend::IfIdempotent),
        _ => Verdict::pass(),
    };
    verdict.cause(reply.code().to_owned())
}

fn without_source(error: &RedisError) -> Verdict {
    if let Some(replies) = error.clone().into_server_errors() {
        let first_fault = replies.iter().map(|(_, reply)| of_reply(reply)).find(|it| it.fault);
        return match first_fault {
            None => Verdict::pass().cause("pipeline"),
            // A transaction that is aborted runs none of its commands.
            Some(fault) if error.kind() == ServerErrorKind::ExecAbort.into() => {
                fault.resend(Resend::IfRepeatable)
            }
            // The other commands of a pipeline have run.
            Some(fault) => fault.resend(Resend::IfIdempotent),
        };
    }
    match error.kind() {
        ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::NoValidReplicasFoundBySentinel => {
            unreachable()
        }
        ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => lost(),
        _ => Verdict::pass().cause("driver"),
    }
}
