//! What holds for a whole policy, whichever strategies it has.

mod budget;
mod builder;
mod fallbacks;
mod hosts;
mod predicates;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

pub use budget::{Budget, BudgetOptions};
pub use builder::Builder;
pub use fallbacks::{BoxFallback, FallbackFuture, OwnResponse};
use http::{HeaderMap, StatusCode};
pub use predicates::IntoPredicate;

use crate::engine::{Drain, Needs, Threads};
use crate::errors::verdict::{Resend, Verdict};
use crate::errors::{FaultView, Kind, Opener, Unwrapped};
use crate::options::{HttpOptions, Priority, SqlOptions};
use crate::store::Fleet;
use crate::telemetry::{Hooks, Identity, OperationId, Reporter, Warning};
use predicates::Predicates;

type Classifier = Arc<dyn Fn(&FaultView<'_>) -> Option<Verdict> + Send + Sync>;
type ValueClassifier = Arc<dyn Fn(&dyn Any) -> Option<Option<Verdict>> + Send + Sync>;

/// The builder method that has added a classifier of values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// It overrules the built-in rules.
    ClassifyValue,
    /// It is asked only about a value that is no fault so far.
    FaultIf,
}
type HeadClassifier = Arc<dyn Fn(StatusCode, &HeaderMap) -> Option<Verdict> + Send + Sync>;

/// The part of a policy that a file cannot carry.
#[derive(Clone, Default)]
pub struct Code {
    /// An error that one of these accepts is a fault for all strategies, so the engine holds them.
    pub retry_if: Predicates,
    pub break_if: Predicates,
    pub fallback_if: Predicates,
    classifiers: Vec<Classifier>,
    openers: Vec<Opener>,
    value_classifiers: Vec<(Method, ValueClassifier)>,
    pub head_classifiers: Vec<HeadClassifier>,
    pub fallbacks: Vec<BoxFallback>,
    /// Code that only one strategy runs. That strategy finds it by its type.
    by_type: Vec<(Arc<dyn Any + Send + Sync>, Inherit)>,
    hooks: Hooks,
}

/// Whether a policy that extends this one gets a piece of its code.
#[derive(Clone, Copy, PartialEq)]
pub enum Inherit {
    Yes,
    No,
}

impl Code {
    /// Stores a strategy's code, in place of any of the same type.
    pub fn set<T: Any + Send + Sync>(&mut self, code: T, inherit: Inherit) {
        self.by_type.retain(|(known, _)| !known.is::<T>());
        self.by_type.push((Arc::new(code), inherit));
    }

    /// Returns the policy's own code of this type, or else that of its nearest ancestor.
    pub fn get<T: Any + Clone>(&self) -> Option<T> {
        self.by_type.iter().find_map(|(code, _)| code.downcast_ref()).cloned()
    }

    /// Adds what a policy inherits from one that it extends. Its own predicates of each kind
    /// replace the parent's, and its own classifiers come first.
    pub fn inherit(&mut self, parent: &Self) {
        self.retry_if.inherit(&parent.retry_if);
        self.break_if.inherit(&parent.break_if);
        self.fallback_if.inherit(&parent.fallback_if);
        self.classifiers.extend_from_slice(&parent.classifiers);
        self.openers.extend_from_slice(&parent.openers);
        self.value_classifiers.extend_from_slice(&parent.value_classifiers);
        self.head_classifiers.extend_from_slice(&parent.head_classifiers);
        let inherited = parent.by_type.iter().filter(|(_, inherit)| *inherit == Inherit::Yes);
        self.by_type.extend(inherited.cloned());
    }

    /// Whether a fallback may ask for the request's head after the request has been sent.
    #[inline]
    pub fn wants_head(&self) -> bool {
        self.fallbacks.iter().any(|fallback| fallback.wants_head)
    }
}

/// What a policy's calls draw on. It outlives every change of the policy's settings.
#[derive(Clone, Default)]
pub struct Resources {
    pub threads: Arc<Threads>,
    /// The registry's signal that the process is shutting down.
    pub drain: Arc<Drain>,
    /// How many bytes the policy's replay buffers hold.
    pub replay_bytes: Arc<AtomicU64>,
    pub hosts: Arc<hosts::Hosts>,
    pub cache: Arc<CacheSlot>,
}

/// Lets a write that began before a reload find the cache that the policy has now.
#[derive(Default)]
pub struct CacheSlot {
    /// Whether `index` may be alive. This is written only while `index` is locked.
    pub is_used: std::sync::atomic::AtomicBool,
    pub index: parking_lot::Mutex<Option<std::sync::Weak<dyn Any + Send + Sync>>>,
}

pub struct Rules {
    pub resources: Resources,
    pub identity: Arc<Identity>,
    pub code: Code,
    pub http: HttpOptions,
    pub sql: SqlOptions,
    pub priority: Option<Priority>,
    /// The longest that a call can take: its timeout, and its wait for the rate limiter before that.
    pub time_limit: Option<Duration>,
    /// The refusals of strategies that keep a limit or a circuit for each caller.
    pub refusals_per_caller: Vec<Kind>,
    /// Whether neither the configuration nor the code defines this name.
    pub undefined: bool,
    /// Whether this name was defined until a reload removed it.
    pub was_dropped: bool,
    /// Where strategies with `shared = true` keep their state.
    pub fleet: Option<Fleet>,
    /// What the policy's strategies need, all together.
    pub needs: Needs,
}

impl Rules {
    pub fn new(identity: Arc<Identity>, code: Code, http: HttpOptions) -> Self {
        Self {
            resources: Resources::default(),
            identity,
            code,
            http,
            sql: SqlOptions::default(),
            priority: None,
            time_limit: None,
            refusals_per_caller: Vec::new(),
            undefined: false,
            was_dropped: false,
            fleet: None,
            needs: Needs::default(),
        }
    }

    pub fn provide_for(&mut self, needs: Needs) {
        self.identity.operations.expect(&needs.counters);
        self.needs = needs;
    }

    pub fn reporter<'a>(&'a self, operation: &'a OperationId) -> Reporter<'a> {
        Reporter { identity: &self.identity, hooks: &self.code.hooks, operation }
    }

    /// Whether the retry predicates accept a fault. If none fits it, only a layer's status or timeout
    /// is retried: a layer knows whether its request may go again, and a closure may hide a write.
    pub fn retries(&self, fault: &FaultView<'_>, is_closure: bool) -> bool {
        let answer = self.ask(&self.code.retry_if, "retry_if", fault);
        answer.unwrap_or(!is_closure && fault.error.is_none())
    }

    /// Returns a fault if some predicate accepts this error. Only a retry predicate allows a resend.
    pub fn verdict_of_predicates(&self, fault: &FaultView<'_>) -> Option<Verdict> {
        let Code { retry_if, break_if, fallback_if, .. } = &self.code;
        if retry_if.accepts(fault) {
            return Some(Verdict::fault());
        }
        let is_fault = break_if.accepts(fault) || fallback_if.accepts(fault);
        is_fault.then(|| Verdict::fault().resend(Resend::IfIdempotent))
    }

    pub fn breaks(&self, fault: &FaultView<'_>) -> bool {
        self.ask(&self.code.break_if, "break_if", fault).unwrap_or(true)
    }

    pub fn falls_back(&self, fault: &FaultView<'_>) -> bool {
        self.ask(&self.code.fallback_if, "fallback_if", fault).unwrap_or(true)
    }

    fn ask(&self, predicates: &Predicates, which: &str, fault: &FaultView<'_>) -> Option<bool> {
        let answer = predicates.ask(fault);
        if answer.is_none() && fault.error.is_some() {
            let message =
                format_args!("no `{which}` predicate fits the type of this error: {fault}");
            self.identity.warn_once(Warning::UnfitPredicate, message);
        }
        answer
    }

    /// Goes on unwrapping an error that the user has said how to look inside.
    pub fn look_inside<'a>(&self, unwrapped: Unwrapped<'a>) -> Unwrapped<'a> {
        let open = |error| self.code.openers.iter().find_map(|open| open(error));
        match unwrapped.fault.error.and_then(open) {
            None => unwrapped,
            inside => {
                let deeper = FaultView { inside, ..unwrapped.fault }.unwrap_nested();
                Unwrapped { give_up: unwrapped.give_up.or(deeper.give_up), ..deeper }
            }
        }
    }

    /// The verdict of the first classifier that fits the error.
    pub fn classify(&self, fault: &FaultView<'_>) -> Option<Verdict> {
        self.code.classifiers.iter().find_map(|classify| classify(fault))
    }

    /// The first verdict on a value of the classifiers that `method` has added.
    pub fn classify_value(
        &self,
        method: Method,
        value: &dyn Any,
        type_name: &str,
    ) -> Option<Verdict> {
        let mut all = self.code.value_classifiers.iter().filter(|(of, _)| *of == method).peekable();
        all.peek()?;
        let mut answers = all.filter_map(|(_, classify)| classify(value)).peekable();
        if answers.peek().is_none() {
            let name =
                if method == Method::FaultIf { "`fault_if` test" } else { "`classify_value`" };
            let message = format_args!("no {name} takes a `{type_name}`");
            self.identity.warn_once(Warning::UnfitFaultTest, message);
        }
        answers.flatten().next()
    }

    pub fn classifies_values(&self) -> bool {
        !self.code.value_classifiers.is_empty()
    }

    /// Says, once, that nothing defines this policy.
    #[cold]
    pub fn warn_undefined(&self) {
        if self.identity.first_time(Warning::Undefined) {
            tracing::warn!(
                policy = self.identity.name(),
                operations = ?self.identity.operations.names(),
                "this policy is not defined, so it runs as `default`, or unprotected without one"
            );
        }
    }
}
