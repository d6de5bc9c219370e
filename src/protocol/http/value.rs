//! The value of an opaque call, which is treated as a response if it is reqwest's. Whether it is
//! one is known at compile time.

#![cfg_attr(not(any(feature = "reqwest", feature = "reqwest-012")), allow(unused))]

use std::any::{Any, type_name};
use std::ops::Range;

use http::{Extensions, HeaderMap, StatusCode};

use super::HttpResponse;
use super::observer::BodyObserver;
use crate::engine::rules::Rules;
use crate::engine::{Guards, Protocol, classify};
use crate::errors::verdict::Verdict;
use crate::protocol::AttemptCount;
use crate::protocol::opaque::Opaque;
use crate::telemetry::{Side, Warning};
use crate::util::each_reqwest;
use crate::util::time::Moment;

/// Returns `$read` of `$value` if that is a response, and `None` otherwise.
macro_rules! if_response {
    ($value:ident, $read:expr) => {{
        each_reqwest!({
            if let Some(response) = ($value as &dyn Any).downcast_ref::<reqwest::Response>() {
                return $read(response);
            }
        });
        Default::default()
    }};
}

#[inline]
fn head<T: 'static>(value: &T) -> Option<(StatusCode, &HeaderMap, &Extensions)> {
    if_response!(value, |response| Some(HttpResponse::head(response)))
}

impl<T: 'static, R: 'static> Protocol for Opaque<T, R> {
    type Reply = T;
    type Output = T;

    #[inline]
    fn accept(reply: T) -> T {
        reply
    }

    #[inline]
    fn classify(&self, reply: &T, _: u32, rules: &Rules) -> Option<Verdict> {
        let Some((status, headers, extensions)) = head(reply) else {
            let name = type_name::<T>();
            if name.starts_with("reqwest::") && name.ends_with("::Response") {
                warn_of_unknown_response(name, rules);
            }
            return None;
        };
        classify::response(status, headers, extensions, Side::Client, rules)
    }

    fn note_attempts(output: &mut T, count: u32) {
        each_reqwest!({
            if let Some(response) = (output as &mut dyn Any).downcast_mut::<reqwest::Response>() {
                response.extensions_mut().insert(AttemptCount(count));
            }
        });
    }

    fn headers<'o>(&self, output: &'o T) -> Option<&'o HeaderMap> {
        head(output).map(|(_, headers, _)| headers)
    }

    #[inline]
    fn streams(&self, output: &T) -> bool {
        if_response!(output, <reqwest::Response as HttpResponse>::streams)
    }

    #[inline]
    fn content_length(&self, output: &T) -> Option<u64> {
        if_response!(output, <reqwest::Response as HttpResponse>::content_length)
    }

    #[allow(clippy::needless_return, reason = "another version of reqwest may follow")]
    fn attach(&self, output: &mut Option<T>, guards: Guards, ran: Range<Moment>) {
        each_reqwest!({
            if let Some(response) = (output as &mut dyn Any).downcast_mut() {
                let observer = BodyObserver::new(guards, ran, None, false);
                return reqwest::Response::attach(response, observer);
            }
        });
    }
}

#[cold]
fn warn_of_unknown_response(type_name: &str, rules: &Rules) {
    if rules.classifies_values() {
        return;
    }
    let message = format_args!(
        "the status of a `{type_name}` is not read, so a 503 counts as a success. For reqwest's \
         async client, turn on the feature `reqwest` for 0.13 or `reqwest-012` for 0.12. For any \
         other, define `classify_value` with `Verdict::from_status`"
    );
    rules.identity.warn_once(Warning::UnknownResponse, message);
}
