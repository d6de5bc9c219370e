//! One HTTP call: whether it may go again, and who has caused a failure.

use std::any::{Any, TypeId};
use std::hash::Hasher;
use std::marker::PhantomData;
use std::ops::Range;
use std::task::{Context, Poll};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;

use super::observer::{BodyObserver, STALL};
use super::payload::Payload;
use super::{HttpRequest, HttpResponse, caller, propagate};
use crate::engine::rules::{OwnResponse, Rules};
use crate::engine::{
    AnyProtocol, BodyFailed, Deadline, Facts, Guards, Protocol, Unidentified, classify,
};
use crate::errors::verdict::{Effect, Marks, Overlap, Repeat, Resend, Verdict};
use crate::errors::{FaultView, GiveUp};
use crate::options::{Charge, Endpoint, Per, Priority};
use crate::protocol::redirect::{RedirectFlag, RedirectStopped};
use crate::protocol::{AttemptCount, Replay};
use crate::telemetry::{Side, Warning};
use crate::util::time::Moment;

/// A body in memory that is longer than this may not have left yet when the connection breaks.
pub(super) const SOCKET_BUFFER: u64 = 64 * 1024;

pub struct HttpCall<Req: HttpRequest, Res> {
    pub(super) head: Option<Req::Head>,
    /// Whether attempts get a copy, so that the head stays.
    pub(super) keep_head: bool,
    pub(super) payload: Payload<Req::Body>,
    pub(super) side: Side,
    pub(super) repeat: Repeat,
    pub(super) overlap: Overlap,
    pub(super) effect: Effect,
    pub(super) has_key: bool,
    /// Whether a `grpc-status` in the answer counts. It does for gRPC-Web too.
    pub(super) expects_grpc_status: bool,
    pub(super) is_grpc: bool,
    /// The deadline that the request's own headers ask for.
    pub(super) deadline: Deadline,
    pub(super) priority: Option<Priority>,
    pub(super) charge: Charge,
    pub(super) propagates: bool,
    pub(super) faults_are_errors: bool,
    /// Whether the response goes back to a remote caller.
    pub(super) answers_caller: bool,
    /// Whether that caller is told not to retry.
    pub(super) is_exhausted: bool,
    pub(super) extras: Option<Box<Extras>>,
    /// Whether the body is known to be longer than a socket's buffer.
    #[cfg_attr(not(feature = "hyper"), expect(dead_code))]
    pub(super) has_long_body: bool,
    pub(super) for_cache: super::caching::CacheFacts,

    pub(super) response: PhantomData<fn() -> Res>,
}

/// The state that few calls need. It is boxed to keep every call's future small.
#[derive(Default)]
pub(super) struct Extras {
    /// The rate limit headers for the response to a give-up.
    pub(super) quota_headers: Option<HeaderMap>,
    /// Only a client's request that may be a write is watched for redirects.
    pub(super) redirected: Option<RedirectFlag>,
    /// The endpoints that have put a prefix before the request's path.
    pub(super) prefixed: smallvec::SmallVec<[Endpoint; 1]>,
    /// The caches of other policies that a write under `by_route` has to invalidate.
    pub(super) route_caches: Option<Box<crate::engine::caching::RouteCaches>>,
}

impl Extras {
    pub(super) fn watching(flag: RedirectFlag) -> Box<Self> {
        Box::new(Self { redirected: Some(flag), ..Self::default() })
    }
}

impl<Req: HttpRequest, Res> HttpCall<Req, Res> {
    #[inline]
    pub(super) fn may_go_again(&self, rules: &Rules) -> bool {
        may_go_again(self.side, self.repeat, rules)
    }
}

/// Whether the policy may ever send a request a second time.
#[inline]
pub(super) fn may_go_again(side: Side, repeat: Repeat, rules: &Rules) -> bool {
    // A client's request that never ran may go again, whatever its method.
    let least = if side == Side::Route { Repeat::Repeatable } else { Repeat::Unsafe };
    rules.needs.replay && repeat >= least
}

impl<Req: HttpRequest, Res: HttpResponse> HttpCall<Req, Res> {
    pub fn answer(&self, give_up: GiveUp) -> Res::Output {
        let mut response = if self.is_grpc { give_up.grpc_status() } else { give_up.problem() };
        if self.is_exhausted {
            propagate::forbid_retries(response.headers_mut());
        }
        if let Some(headers) = self.extras.as_ref().and_then(|extras| extras.quota_headers.as_ref())
        {
            response.headers_mut().extend(HeaderMap::clone(headers));
        }
        Res::own(response.map(|text| text.map_err(|never| match never {}).boxed_unsync()))
    }

    fn upload_failed(&self) -> bool {
        self.payload.buffer().is_some_and(|buffer| buffer.failed.is_set())
    }

    /// Whether the connection broke while the request's body was still going out. A server may
    /// hang up on an upload that it does not want, so one caller could bring that about.
    #[cfg(feature = "hyper")]
    fn broke_while_uploading(&self, error: &FaultView<'_>) -> bool {
        // On a server, hyper's error is that of the caller's connection.
        if self.side == Side::Route && self.payload.is_unwatched() {
            return error.error::<hyper::Error>().is_some();
        }
        // A server that closes a connection with data unread resets it.
        let was_reset =
            error.io_errors().any(|io| io.kind() == std::io::ErrorKind::ConnectionReset);
        match self.payload.buffer().map(|buffer| buffer.progress()) {
            Some((1.., false)) => classify::connection_broke(error),
            Some((length, true)) => was_reset && length > SOCKET_BUFFER,
            _ => was_reset && self.has_long_body,
        }
    }

    #[cfg(not(feature = "hyper"))]
    fn broke_while_uploading(&self, _: &FaultView<'_>) -> bool {
        false
    }
}

impl<Req: HttpRequest, Res: HttpResponse> Protocol for HttpCall<Req, Res> {
    type Reply = Res;
    type Output = Res::Output;
    #[inline]
    fn accept(reply: Res) -> Res::Output {
        reply.accept()
    }

    #[inline]
    fn classify(&self, reply: &Res, number: u32, rules: &Rules) -> Option<Verdict> {
        let (status, headers, extensions) = reply.head();
        let verdict = if self.expects_grpc_status && headers.contains_key("grpc-status") {
            classify::grpc_response(headers, extensions, rules)
        } else if self.has_key && number > 0 && status == StatusCode::CONFLICT {
            Some(classify::key_in_flight(headers))
        } else {
            classify::response(status, headers, extensions, self.side, rules)
        };
        // The endpoint has answered, and is not to blame for the 502 that stands for its redirect.
        if verdict.is_some() && extensions.get::<RedirectStopped>().is_some() {
            let why = RedirectStopped::WHY;
            rules.identity.warn_once(Warning::RedirectStopped, format_args!("{why}"));
            return Some(Verdict::pass());
        }
        verdict.or_else(|| self.upload_failed().then(Verdict::pass))
    }

    fn note_attempts(output: &mut Res::Output, count: u32) {
        Res::extensions_of(output).insert(AttemptCount(count));
    }

    fn headers<'o>(&self, output: &'o Res::Output) -> Option<&'o HeaderMap> {
        Some(Res::headers(output))
    }

    fn add_response_headers(&mut self, output: Option<&mut Res::Output>, headers: HeaderMap) {
        if !self.answers_caller {
            return;
        }
        // A response that is cached for others must not show this caller's quota.
        let output = if self.for_cache.is_for_others { None } else { output };
        if let Some(output) = output {
            let (status, own) = (Res::status(output), Res::headers_mut(output));
            // The limiter has merged the response's own values into these, so they replace them.
            if headers.contains_key("x-ratelimit-remaining") {
                own.remove("x-ratelimit-limit");
                own.remove("x-ratelimit-reset");
            }
            for (name, value) in &headers {
                _ = own.try_insert(name, value.clone());
            }
            if status.is_success() {
                return;
            }
        }
        self.extras.get_or_insert_default().quota_headers = Some(headers);
    }

    fn mark_exhausted(&mut self, output: Option<&mut Res::Output>) {
        self.is_exhausted = self.propagates && self.answers_caller;
        if let Some(output) = output
            && self.is_exhausted
        {
            propagate::forbid_retries(Res::headers_mut(output));
        }
    }

    fn was_turned_away(&self, output: &Res::Output) -> bool {
        Res::status(output).is_client_error()
    }

    fn proves_operation(&self, reply: &Res) -> bool {
        let (status, headers, _) = reply.head();
        self.is_grpc
            && status == StatusCode::OK
            && headers.get("grpc-status").is_none_or(|code| code == "0")
    }

    #[inline]
    fn streams(&self, output: &Res::Output) -> bool {
        Res::streams(output)
    }

    #[inline]
    fn content_length(&self, output: &Res::Output) -> Option<u64> {
        Res::content_length(output)
    }

    #[inline(always)]
    fn attach(&self, output: &mut Option<Res::Output>, guards: Guards, ran: Range<Moment>) {
        let (upload, has_deadline) = (self.payload.buffer(), !self.deadline.is_none());
        Res::attach(output, BodyObserver::new(guards, ran, upload, has_deadline));
    }

    fn adopts(value: TypeId) -> bool {
        value == TypeId::of::<Res>() || value == TypeId::of::<OwnResponse>()
    }

    fn adopt(value: Box<dyn Any>) -> Option<Res::Output> {
        match value.downcast::<Res>() {
            Ok(reply) => Some(reply.accept()),
            Err(other) => other.downcast().ok().map(|own| Res::own(*own)),
        }
    }
}

impl<Req: HttpRequest, Res: HttpResponse> AnyProtocol for HttpCall<Req, Res> {
    fn facts(&self) -> Facts {
        let Self { deadline, priority, repeat, overlap, effect, side, is_grpc, .. } = *self;
        Facts {
            deadline,
            priority,
            repeat,
            overlap,
            effect,
            side,
            is_grpc,
            is_opaque: false,
            is_cacheable: true,
            has_head: Req::HAS_PARTS,
            reads_body_first: matches!(self.payload, Payload::Rebuilt(_)),
            has_long_upload: self.payload.buffer().is_some_and(|buffer| buffer.has_much_to_come()),
            faults_are_errors: self.faults_are_errors,
            ..Facts::of(&Marks::default())
        }
    }

    fn charge(&self) -> Charge {
        let extensions = self.head.as_ref().and_then(|head| Req::view(head).extensions);
        extensions.map_or_else(|| self.charge.clone(), |extensions| self.charge.under(extensions))
    }

    fn identify(&self, per: &Per, rules: &Rules, key: &mut dyn Hasher) -> Result<(), Unidentified> {
        let head = self.head.as_ref().ok_or(Unidentified::Unfit)?;
        match per {
            Per::Key(function) => return function.feed(head, key).ok_or(Unidentified::Unfit),
            Per::Header(name) => Req::view(head)
                .headers
                .get(name)
                .into_iter()
                .for_each(|value| key.write(value.as_bytes())),
            _ => caller::feed(&Req::view(head), &rules.http.trusted_proxies, key)
                .ok_or(Unidentified::NoPeerAddress)?,
        }
        Ok(())
    }

    #[inline]
    fn host(&self) -> Option<&str> {
        let (_, authority) = Req::authority(self.head.as_ref()?)?;
        authority.rsplit('@').next().filter(|host| !host.is_empty())
    }

    #[inline]
    fn path_and_headers(&self) -> Option<(&str, &HeaderMap)> {
        let view = Req::view(self.head.as_ref()?);
        Some((view.path, view.headers))
    }

    fn keeps_head(&self) -> bool {
        self.keep_head
    }

    fn head(&self) -> Option<Parts> {
        Req::parts(self.head.as_ref()?)
    }

    fn request_headers(&mut self) -> Option<&mut HeaderMap> {
        self.head.as_mut().map(Req::headers_mut)
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BodyFailed>> {
        let Payload::Rebuilt(rebuild) = &mut self.payload else { return Poll::Ready(Ok(())) };
        rebuild.poll_ready(cx)
    }

    fn rewind(&mut self, overlap: bool) -> Result<(), &'static str> {
        self.head.as_ref().ok_or("the request was not kept")?;
        self.payload.rewind(overlap)
    }

    fn amend(&self, mut verdict: Verdict, error: Option<&FaultView<'_>>) -> Verdict {
        let sent_deadline = self.propagates && self.side == Side::Client;
        verdict.echoes_deadline |=
            sent_deadline && verdict.status == Some(StatusCode::GATEWAY_TIMEOUT);
        // The request that never ran may be the one that followed a redirect, and not this one.
        let was_redirected = self.redirect_flag().is_some_and(|flag| flag.is_set());
        if was_redirected && error.is_some() && verdict.resend == Resend::Always {
            verdict.resend = Resend::IfRepeatable;
        }
        let hung_up = error.is_some() || verdict.status == Some(StatusCode::REQUEST_TIMEOUT);
        let stalled = self.payload.buffer().is_some_and(|buffer| buffer.has_stalled_for(STALL));
        let is_callers_doing = self.upload_failed()
            || (hung_up && stalled)
            || error.is_some_and(|error| self.broke_while_uploading(error));
        if is_callers_doing { verdict.neutral() } else { verdict }
    }

    fn waited_for_caller(&self) -> Duration {
        match self.payload.buffer().map(|buffer| buffer.waited()) {
            _ if self.upload_failed() || self.payload.is_unwatched() => Duration::MAX,
            Some((_, true)) => Duration::MAX,
            Some((waited, false)) => waited,
            None => Duration::ZERO,
        }
    }
}
