use std::error::Error;
use std::sync::Arc;

use http::StatusCode;

use crate::errors::FaultView;

/// Says yes or no to a fault that it fits, and returns `None` for any other.
type Predicate = Arc<dyn Fn(&FaultView<'_>) -> Option<bool> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Predicates(Vec<Predicate>);

impl Predicates {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add<M>(&mut self, predicate: impl IntoPredicate<M>) {
        self.0.push(Arc::new(move |fault| predicate.ask(fault)));
    }

    pub fn inherit(&mut self, parent: &Self) {
        if self.0.is_empty() {
            self.clone_from(parent);
        }
    }

    pub fn accepts(&self, fault: &FaultView<'_>) -> bool {
        self.0.iter().any(|predicate| predicate(fault) == Some(true))
    }

    /// Returns true if there are no predicates or one accepts the fault, and `None` if none fits it.
    pub fn ask(&self, fault: &FaultView<'_>) -> Option<bool> {
        if self.0.is_empty() {
            return Some(true);
        }
        self.0.iter().filter_map(|predicate| predicate(fault)).max()
    }
}

/// A closure that says yes or no to a fault. Its argument, whose type must be written out, says
/// which faults it fits:
///
/// | Argument | Fits |
/// |---|---|
/// | `&E`, where `E: Error` | that error, also inside a `BoxError` and among its sources |
/// | [`StatusCode`] | a failed HTTP response |
/// | `&`[`FaultView`] | every fault |
#[diagnostic::on_unimplemented(
    message = "this closure is not a predicate",
    note = "write the argument's type: `|error: &MyError|`, `|status: StatusCode|` or `|fault: &FaultView|`",
    note = "for an error type that is no `std::error::Error`, take a `&FaultView` and call `downcast_ref`"
)]
pub trait IntoPredicate<M>: sealed::Ask<M> {}

impl<M, F: sealed::Ask<M>> IntoPredicate<M> for F {}

mod sealed {
    use super::{Error, FaultView, StatusCode};

    pub trait Ask<M>: Send + Sync + 'static {
        fn ask(&self, fault: &FaultView<'_>) -> Option<bool>;
    }

    pub struct OnError<E>(E);
    pub struct OnStatus;
    pub struct OnFault;

    impl<E: Error + 'static, F: Fn(&E) -> bool + Send + Sync + 'static> Ask<OnError<E>> for F {
        fn ask(&self, fault: &FaultView<'_>) -> Option<bool> {
            fault.error().map(self)
        }
    }

    impl<F: Fn(StatusCode) -> bool + Send + Sync + 'static> Ask<OnStatus> for F {
        fn ask(&self, fault: &FaultView<'_>) -> Option<bool> {
            fault.status().map(self)
        }
    }

    impl<F: Fn(&FaultView<'_>) -> bool + Send + Sync + 'static> Ask<OnFault> for F {
        fn ask(&self, fault: &FaultView<'_>) -> Option<bool> {
            Some(self(fault))
        }
    }
}
