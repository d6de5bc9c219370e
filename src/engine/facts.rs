//! What holds for a whole call.

use super::Deadline;
use super::rules::Rules;
use crate::errors::verdict::{Effect, Marks, Overlap, Repeat};
use crate::options::Priority;
use crate::telemetry::Side;

/// The call's protocol gives the first group, and its invoker the second.
#[derive(Clone, Copy)]
pub struct Facts {
    /// The deadline that the request itself asks for.
    pub deadline: Deadline,
    /// The priority of this very request, or of its handle.
    pub priority: Option<Priority>,
    pub repeat: Repeat,
    pub overlap: Overlap,
    pub effect: Effect,
    pub side: Side,
    /// Whether nothing is known of the request, so that it may be SQL.
    pub is_opaque: bool,
    pub is_grpc: bool,
    pub is_transaction: bool,
    /// Whether the cache can read calls of this type. That is true of a POST too.
    pub is_cacheable: bool,
    /// Whether a fallback can have the request's head.
    pub has_head: bool,
    /// Whether an attempt may have to wait until the request's body is in memory.
    pub reads_body_first: bool,
    /// Whether so much of the caller's upload may be yet to come that no reply is due soon.
    pub has_long_upload: bool,
    /// Whether the caller wants an error in place of a response or value that is a fault.
    pub faults_are_errors: bool,

    pub attempts: Attempts,
    /// Whether the invoker runs a closure, and not a service.
    pub is_closure: bool,
    /// Whether the error type is a SQL driver's own.
    pub has_driver_error: bool,
    /// Whether the caller brings a fallback, which then stands in for the policy's.
    pub has_fallback: bool,
    /// Whether the invoker sends COMMIT itself, and so knows that nothing takes effect before that.
    /// It runs on the pool that it was given, and passes `endpoints` by.
    pub sees_commit: bool,
    /// Whether the call is a part of a transaction that another call owns.
    pub is_joined: bool,
    /// Set if the call stands for a connection that is to stay up.
    pub connection: Option<Connection>,
    /// Whether attempts run in the background under any timeout, not only a pessimistic one.
    pub detaches: bool,
    /// Whether an attempt runs to its end as it is launched.
    pub blocks: bool,
}

/// How a call may be attempted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attempts {
    /// There is no retry, hedge or fallback, since a job's queue or an enclosing transaction decides
    /// what follows a fault.
    One,
    /// Retries, but no hedges.
    InTurn,
    /// Retries and hedges.
    SideBySide,
}

/// Which part of a lasting connection a call stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Connection {
    /// The call makes the connection, and succeeds once that has lasted long enough to be healthy.
    New,
    /// The call only has the error judged that has ended a healthy connection. No strategy applies.
    Lost,
}

impl Facts {
    /// The facts of a call of which nothing is known but what the user has marked.
    #[inline]
    pub fn of(marks: &Marks) -> Self {
        let (repeat, overlap, effect) = match marks.is_idempotent {
            true => (Repeat::Idempotent, Overlap::Safe, Effect::Idempotent),
            false => (Repeat::Repeatable, Overlap::Marked, Effect::Unknown),
        };
        Self {
            deadline: Deadline::NONE,
            priority: marks.priority,
            repeat,
            overlap: if marks.is_transaction { Overlap::Never } else { overlap },
            effect,
            side: Side::Client,
            is_opaque: true,
            is_grpc: false,
            is_transaction: marks.is_transaction,
            is_cacheable: false,
            has_head: false,
            reads_body_first: false,
            has_long_upload: false,
            faults_are_errors: marks.faults_are_errors,
            attempts: Attempts::SideBySide,
            is_closure: false,
            has_driver_error: false,
            has_fallback: false,
            sees_commit: false,
            is_joined: false,
            connection: None,
            detaches: false,
            blocks: false,
        }
    }

    /// Whether the call is known to run SQL, by its error type, its policy or its mark.
    pub fn is_sql(&self, rules: &Rules) -> bool {
        self.is_opaque && (self.has_driver_error || self.is_transaction || rules.sql.is_set())
    }
}
