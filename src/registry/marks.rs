//! The marks that a `Policy`, a `PolicyLayer` and a `PolicyService` all take.

/// Writes the methods inside an `impl` that has `with_source`. With `&` they borrow `self`, as a
/// handle or a service is marked anew for each call.
macro_rules! marks {
    ($($borrow:tt)?) => {
        /// Makes its calls this operation, in place of their route or host. An operation has its
        /// own circuit and its own metrics.
        #[must_use]
        pub fn operation($($borrow)? self, operation: &str) -> Self {
            self.with_source(|policy| policy.with_operation(operation))
        }

        /// Lets its calls be retried and hedged even when they may have taken effect, as a POST
        /// may, or a statement whose connection broke: `client.idempotent().send(request)`.
        #[must_use]
        pub fn idempotent($($borrow)? self) -> Self {
            self.with_source(|policy| policy.marked(|marks| marks.is_idempotent = true))
        }

        /// Makes an `Err` of every fault. Otherwise a 503 that was not retried, or a value that
        /// `fault_if` refused, comes back as `Ok`. A 404 is no fault, and stays `Ok`.
        #[must_use]
        pub fn faults_as_errors($($borrow)? self) -> Self {
            self.with_source(|policy| policy.marked(|marks| marks.faults_are_errors = true))
        }

        /// Gives its calls this priority, in place of the policy's.
        #[must_use]
        pub fn priority($($borrow)? self, priority: $crate::options::Priority) -> Self {
            self.with_source(|policy| policy.marked(|marks| marks.priority = Some(priority)))
        }

        /// Puts its calls on this plan of the rate limiter's. It allocates nothing.
        #[must_use]
        pub fn plan($($borrow)? self, name: &str) -> Self {
            let plan = $crate::options::Plan::named(name);
            self.with_source(|policy| policy.marked(|marks| marks.charge.plan = Some(plan)))
        }

        /// Has each of its calls take this much from the rate limiter's `max_cost` windows: a number,
        /// or for a single call an [estimate](crate::Cost::estimate).
        #[must_use]
        pub fn cost($($borrow)? self, cost: impl Into<$crate::options::Cost>) -> Self {
            self.with_source(|policy| policy.marked(|marks| marks.charge.cost = Some(cost.into())))
        }
    };
}
pub(crate) use marks;
