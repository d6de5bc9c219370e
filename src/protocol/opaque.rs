//! A call that is not known to be HTTP: a closure, or a service whose request is cloned.

use std::hash::Hasher;
use std::marker::PhantomData;

use crate::engine::caching::{Cacheable, Caching};
use crate::engine::rules::Rules;
use crate::engine::{AnyProtocol, Attempt, Facts, Unidentified};
use crate::errors::verdict::Marks;
use crate::options::{Charge, Per};
use crate::protocol::{LayerFacts, NOT_REWOUND, Replay};

/// Its `Protocol` is in `http::value`, since what it returns may be a response.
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

impl<T, Request: 'static> AnyProtocol for Opaque<T, Request> {
    fn facts(&self) -> Facts {
        Facts::of(&self.marks)
    }

    fn charge(&self) -> Charge {
        self.marks.charge.clone()
    }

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
