//! I/O errors, for a user's classifier.

use std::io::{self, ErrorKind};

use super::unknown::{CONNECTION, is_of_a_file};
use crate::errors::FaultView;
use crate::errors::verdict::{Resend, Verdict};

impl Verdict {
    /// The verdict on an I/O error inside the error of an SDK or a driver.
    ///
    /// A refused connection never ran, so any call may go again. After any other trouble with a
    /// connection the call may have run, so it goes again only if it is
    /// [idempotent](crate::Policy::idempotent). A missing file or a bad argument is no fault.
    ///
    /// ```
    /// # use std::io;
    /// # use tower_policy::{Registry, Verdict};
    /// Registry::new().define("mail", |policy| {
    ///     policy.classify(|error: &io::Error| Some(Verdict::from_io(error)))
    /// })?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    pub fn from_io(error: &io::Error) -> Self {
        let resend = match error.kind() {
            ErrorKind::ConnectionRefused | ErrorKind::AddrNotAvailable => Resend::Always,
            kind if kind == ErrorKind::InvalidInput || is_of_a_file(kind) => return Self::pass(),
            _ => Resend::IfIdempotent,
        };
        super::excuse(Self::fault().resend(resend).cause(CONNECTION), &FaultView::of(error))
    }
}
