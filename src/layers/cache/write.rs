//! Invalidates a URL's entries after a request with an unsafe method.

use std::sync::Arc;

use smallvec::SmallVec;

use super::http::resource::also_changed;
use super::index::Index;
use crate::engine::caching::{CacheRequest, CacheResponse};
use crate::engine::{Stack, StepContext};
use crate::errors::outcome::Outcome;

/// A write in flight. If it ends without a response it may have been applied, so dropping it makes
/// the URL's entries stale.
pub struct Write {
    indexes: SmallVec<[Arc<Index>; 1]>,
    name: Vec<u8>,
    is_in_doubt: bool,
}

impl Write {
    pub fn begin<Set: Stack>(
        indexes: impl IntoIterator<Item = Arc<Index>>,
        name: Vec<u8>,
        call: &mut StepContext<'_, Set>,
    ) -> Self {
        // The response's `Location` is relative to the request's URL.
        call.protocol_mut().keep_request();
        Self { indexes: indexes.into_iter().collect(), name, is_in_doubt: true }
    }

    fn invalidate(&self, name: &[u8]) {
        for index in &self.indexes {
            index.invalidate(name);
        }
    }

    pub fn end<Set: Stack>(mut self, outcome: &Outcome, call: &StepContext<'_, Set>) {
        let may_have_run = call.history.attempts.saturating_sub(call.history.never_ran);
        self.is_in_doubt = may_have_run > 0;
        let Some(CacheResponse::Http(response)) = call.request.cache_response(outcome) else {
            return;
        };
        // A client that follows a 303 may end anywhere, and the write was made.
        if response.status.as_u16() >= 400 && !response.was_redirected {
            // A proxy gives these two when it has had no answer itself.
            self.is_in_doubt = may_have_run > 1 || matches!(response.status.as_u16(), 502 | 504);
            return;
        }
        self.is_in_doubt = false;
        self.invalidate(&self.name);
        if let Some(CacheRequest::Http(request)) = call.protocol().cache_request() {
            for name in also_changed(&request, response.headers) {
                self.invalidate(&name);
            }
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if self.is_in_doubt {
            for index in &self.indexes {
                index.doubt(&self.name);
            }
        }
    }
}
