//! A call that is not known to be HTTP: a closure, or a service whose request is cloned.

use std::hash::Hasher;
use std::marker::PhantomData;
use std::ops::Range;

use http::HeaderMap;

use crate::engine::caching::{Cacheable, Caching};
use crate::engine::rules::Rules;
use crate::engine::{AnyProtocol, Attempt, Facts, Guards, Protocol, Unidentified};
use crate::errors::verdict::{Marks, Verdict};
use crate::options::{Charge, Per};
use crate::protocol::http::as_response;
use crate::protocol::{LayerFacts, NOT_REWOUND, Replay};
use crate::util::time::Moment;

pub struct Opaque<T, Request = ()> {
    request: Option<Request>,
    /// Whether attempts get a clone, so that the request stays for the next.
    keep: bool,
    marks: Marks,
    reply: PhantomData<fn() -> T>,
}

impl<T> Opaque<T> {
    #[inline]
    pub fn closure(marks: Marks) -> Self {
        Self { request: None, keep: false, marks, reply: PhantomData }
    }
}

impl<T: 'static, Request: 'static> Protocol for Opaque<T, Request> {
    type Reply = T;
    type Output = T;
    #[inline]
    fn accept(reply: T) -> T {
        reply
    }

    #[inline]
    fn classify(&self, reply: &T, _: u32, rules: &Rules) -> Option<Verdict> {
        as_response::classify(reply, rules)
    }

    fn note_attempts(output: &mut T, count: u32) {
        as_response::note_attempts(output, count);
    }

    fn headers<'o>(&self, output: &'o T) -> Option<&'o HeaderMap> {
        as_response::headers(output)
    }

    #[inline]
    fn streams(&self, output: &T) -> bool {
        as_response::streams(output)
    }

    #[inline]
    fn content_length(&self, output: &T) -> Option<u64> {
        as_response::content_length(output)
    }

    fn attach(&self, output: &mut Option<T>, guards: Guards, ran: Range<Moment>) {
        as_response::attach(output, guards, ran);
    }
}

impl<T, Request: 'static> AnyProtocol for Opaque<T, Request> {
    fn facts(&self) -> Facts {
        Facts::of(&self.marks)
    }

    fn charge(&self) -> Charge {
        self.marks.charge.clone()
    }

    #[inline]
    fn identify(&self, per: &Per, _: &Rules, key: &mut dyn Hasher) -> Result<(), Unidentified> {
        match (per, &self.request) {
            (Per::Key(function), Some(request)) => {
                function.feed(request, key).ok_or(Unidentified::Unfit)
            }
            _ => Err(Unidentified::Unfit),
        }
    }
}

impl<T, Request> Cacheable for Opaque<T, Request> {}
impl<T, Request> Caching<T> for Opaque<T, Request> {}

impl<T: Send + 'static, Request: Clone + Send + 'static> Replay for Opaque<T, Request> {
    type Request = Request;

    #[inline]
    fn open(request: Request, rules: &Rules, LayerFacts { marks, .. }: LayerFacts) -> Self {
        Self { request: Some(request), keep: rules.needs.replay, marks, reply: PhantomData }
    }

    #[inline]
    fn next(&mut self, _: Attempt) -> Request {
        let request = if self.keep { self.request.clone() } else { self.request.take() };
        request.unwrap_or_else(|| unreachable!("{NOT_REWOUND}"))
    }
}
