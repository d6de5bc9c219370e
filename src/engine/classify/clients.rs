//! The errors of HTTP clients.

use std::error::Error;

use crate::engine::rules::Rules;
use crate::errors::verdict::{Resend, Verdict};
use crate::errors::{self, FaultView};
use crate::telemetry::Warning;

#[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
pub fn reqwest(fault: &FaultView<'_>, rules: &Rules) -> Option<Verdict> {
    crate::util::each_reqwest!({
        if let Some(error) = fault.error::<reqwest::Error>() {
            if let Some(status) = error.status() {
                return Some(super::status::of_client(status, rules.http.lists(status)));
            }
            // `decode` stands both for JSON that does not parse and for a body that was cut off.
            let in_transit = error.is_timeout() || fault.error::<hyper::Error>().is_some();
            return Some(if error.is_connect() {
                never_connected(error, rules)
            } else if in_transit || error.is_request() || error.is_body() {
                after_sending(fault)
            } else {
                Verdict::pass()
            });
        }
    });
    None
}

pub fn hyper_util(fault: &FaultView<'_>, rules: &Rules) -> Option<Verdict> {
    let error = fault.error::<hyper_util::client::legacy::Error>()?;
    Some(if error.is_connect() {
        never_connected(error, rules)
    } else if error.source().is_some() {
        after_sending(fault)
    } else {
        // The client rejected the request itself, such as a URI without a host.
        Verdict::pass()
    })
}

fn never_connected(error: &(dyn Error + 'static), rules: &Rules) -> Verdict {
    // reqwest without TLS uses this connector of hyper-util's too. It has no test for this kind.
    if errors::sources(error).any(|cause| cause.to_string() == "invalid URL, scheme is not http") {
        let message = format_args!(
            "this client has no TLS, so it cannot call an https URL; turn on reqwest's feature \
             `rustls` or `native-tls`, or give hyper-util a connector with TLS"
        );
        rules.identity.warn_once(Warning::NoTls, message);
        return Verdict::pass();
    }
    Verdict::fault().resend(Resend::Always)
}

/// The verdict on an error that came once there was a connection.
pub fn after_sending(fault: &FaultView<'_>) -> Verdict {
    let hyper = fault.error::<hyper::Error>();
    if hyper.is_some_and(hyper::Error::is_canceled) || fault.error().is_some_and(was_turned_away) {
        return Verdict::fault().neutral().resend(Resend::Always);
    }
    match hyper {
        Some(error) if error.is_user() => Verdict::pass(),
        // A server may hang up on an upload that it does not want. hyper has no test for this kind.
        Some(error) if error.to_string() == "error writing a body to connection" => {
            Verdict::fault().neutral()
        }
        _ => Verdict::fault(),
    }
}

/// Whether an HTTP/2 server has promised that it did not process the stream (RFC 9113, 8.7). h2
/// gives a server's GOAWAY only to the streams above its last id.
fn was_turned_away(error: &h2::Error) -> bool {
    error.is_remote() && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}

/// Whether a connection that was there has broken, as against a timeout or a refusal.
pub fn connection_broke(fault: &FaultView<'_>) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};

    fault.error().is_some_and(hyper::Error::is_incomplete_message)
        || fault.error().is_some_and(h2::Error::is_reset)
        || fault
            .io_errors()
            .any(|io| matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset))
}
