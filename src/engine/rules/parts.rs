//! The parts of the user's code that only some strategies run. Classifiers serve them all.

use super::Code;
use crate::telemetry::Hook;

#[derive(Clone, Copy)]
pub enum CodePart {
    RetryIf,
    BreakIf,
    Fallback,
    BeforeRetry,
    Resolver,
    HealthCheck,
    Hook(Hook),
}

impl Code {
    /// The parts that it has, each with the builder's method that adds it.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, CodePart)> {
        let others = [
            ("retry_if", CodePart::RetryIf, !self.retry_if.is_empty()),
            ("break_if", CodePart::BreakIf, !self.break_if.is_empty()),
            ("fallback", CodePart::Fallback, !self.fallbacks.is_empty()),
            ("fallback_if", CodePart::Fallback, !self.fallback_if.is_empty()),
            ("before_retry", CodePart::BeforeRetry, self.before_retry.is_some()),
            ("resolver", CodePart::Resolver, self.discovery.has_resolver()),
            ("health_check", CodePart::HealthCheck, self.discovery.health_check.is_some()),
        ];
        let given = others.into_iter().filter(|(.., is_given)| *is_given);
        let hooks = self.hooks.kinds().map(|hook| (hook.method(), CodePart::Hook(hook)));
        given.map(|(method, part, _)| (method, part)).chain(hooks)
    }
}
