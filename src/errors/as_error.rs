//! What the engine asks of a closure's error type.

use std::borrow::Cow;
use std::error::Error;

use http::StatusCode;

/// An error that a closure under a policy may return. The policy searches its sources, so a 404 or
/// a duplicate key inside your own enum is judged as it would be by itself.
///
/// Any [`Error`] has it, and so have [`BoxError`](crate::BoxError), anyhow's error, text, integers,
/// statuses and `()`. The compiler infers `Marker`. For any other type, implement it:
///
/// ```
/// use tower_policy::AsError;
///
/// // There is nothing to see inside, so every one is a fault.
/// struct Unavailable;
/// impl AsError for Unavailable {}
///
/// struct AppError(anyhow::Error);
/// impl AsError for AppError {
///     fn as_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
///         Some(self.0.as_ref())
///     }
/// }
///
/// // A type of another crate needs a marker of yours.
/// struct Mine;
/// impl AsError<Mine> for std::io::ErrorKind {}
/// ```
#[diagnostic::on_unimplemented(
    message = "a policy cannot see what is inside the error type `{Self}`",
    label = "this fails with a `{Self}`",
    note = "implement `std::error::Error` for it, or opt out with `impl tower_policy::AsError for {Self} {{}}`"
)]
pub trait AsError<Marker = ()>: 'static {
    /// The error whose sources are searched, if there is one.
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        None
    }
}

/// [`AsError::as_error`] for one type, without its marker.
pub type ErrorOpener<E> = fn(&E) -> Option<&(dyn Error + 'static)>;

pub enum IsError {}

#[diagnostic::do_not_recommend]
impl<E: Error + 'static> AsError<IsError> for E {
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        Some(self)
    }
}

pub enum HoldsError {}

#[diagnostic::do_not_recommend]
impl<E: AsRef<dyn Error + Send + Sync> + 'static> AsError<HoldsError> for E {
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.as_ref())
    }
}

#[diagnostic::do_not_recommend]
impl AsError for Box<dyn Error> {
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self)
    }
}

#[diagnostic::do_not_recommend]
impl AsError for Box<dyn Error + Send> {
    fn as_error(&self) -> Option<&(dyn Error + 'static)> {
        Some(&**self)
    }
}

// These have no sources, and the orphan rule keeps users from saying so in one line.
macro_rules! without_sources {
    ($($plain:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl AsError for $plain {}
    )*};
}

without_sources!((), String, &'static str, Cow<'static, str>, StatusCode);
without_sources!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

#[diagnostic::do_not_recommend]
impl<Body: 'static> AsError for (StatusCode, Body) {}
