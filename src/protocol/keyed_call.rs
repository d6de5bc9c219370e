//! A closure whose value is cached under a key of the user's.

use std::any::{Any, TypeId};
use std::hash::Hasher;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;

use crate::engine::caching::{CacheRequest, CacheResponse, Caching, Replayed, Stale};
use crate::engine::rules::Rules;
use crate::engine::{Guards, Protocol, Unidentified};
use crate::errors::verdict::{Effect, Marks, Overlap, Repeat, Verdict};
use crate::options::{Charge, Per, Priority};
use crate::util::time::Moment;

/// The value of a [cached call](crate::Policy::cached). It dereferences to the value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cached<T> {
    /// What the closure returned, now or earlier, or what a fallback did.
    pub value: T,
    /// Set if the value is past its `ttl`.
    pub stale: Option<Stale>,
}

impl<T> Deref for Cached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

pub struct KeyedCall<T> {
    pub key: Arc<str>,
    pub marks: Marks,
    /// How many bytes a value holds on the heap.
    pub heap_size: fn(&T) -> usize,
}

/// What a value holds on the heap, if it is text or bytes.
pub fn known_heap_size<T: 'static>(value: &T) -> usize {
    let value: &dyn Any = value;
    let sizes = [
        value.downcast_ref().map(String::len),
        value.downcast_ref().map(Vec::<u8>::len),
        value.downcast_ref().map(Bytes::len),
    ];
    sizes.into_iter().flatten().sum()
}

impl<T: Clone + Send + Sync + 'static> Protocol for KeyedCall<T> {
    type Reply = T;
    type Output = Cached<T>;
    type Caching = ValueCaching;

    fn accept(value: T) -> Cached<T> {
        Cached { value, stale: None }
    }

    fn classify(&self, _: &T, _: u32, _: &Rules) -> Option<Verdict> {
        None
    }

    fn repeat(&self) -> Repeat {
        self.marks.repeat()
    }

    fn overlap(&self) -> Overlap {
        self.marks.overlap()
    }

    #[inline]
    fn effect(&self) -> Effect {
        self.marks.effect()
    }

    fn is_transaction(&self) -> bool {
        self.marks.is_transaction
    }

    fn priority(&self) -> Option<Priority> {
        self.marks.priority
    }

    fn faults_are_errors(&self) -> bool {
        self.marks.faults_are_errors
    }

    fn charge(&self) -> Charge {
        self.marks.charge.clone()
    }

    fn headers<'o>(&self, _: &'o Cached<T>) -> Option<&'o HeaderMap> {
        None
    }

    fn identify(&self, _: &Per, _: &Rules, _: &mut dyn Hasher) -> Result<(), Unidentified> {
        Err(Unidentified::Unfit)
    }

    fn streams(&self, _: &Cached<T>) -> bool {
        false
    }

    fn attach(&self, _: &mut Option<Cached<T>>, _: Guards, _: Range<Moment>) {}
}

pub enum ValueCaching {}

impl<T: Clone + Send + Sync + 'static> Caching<KeyedCall<T>> for ValueCaching {
    fn cache_request(call: &KeyedCall<T>) -> Option<CacheRequest<'_>> {
        Some(CacheRequest::Value { key: &call.key, kind: TypeId::of::<T>() })
    }

    fn cache_response<'o>(call: &KeyedCall<T>, output: &'o Cached<T>) -> Option<CacheResponse<'o>> {
        let size = size_of::<T>().saturating_add((call.heap_size)(&output.value));
        Some(CacheResponse::Value { copy: Arc::new(output.value.clone()), size: size as u64 })
    }

    fn replay(_: &KeyedCall<T>, kept: Replayed<'_>, stale: Option<Stale>) -> Option<Cached<T>> {
        let Replayed::Value(value) = kept else { return None };
        Some(Cached { value: value.downcast_ref::<T>()?.clone(), stale })
    }

    fn fork(call: &mut KeyedCall<T>, priority: Priority) -> KeyedCall<T> {
        let marks = Marks { priority: Some(priority), ..call.marks.clone() };
        KeyedCall { key: call.key.clone(), marks, heap_size: call.heap_size }
    }
}
