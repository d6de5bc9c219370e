//! An HTTP call as the cache sees it.

use http::HeaderMap;

use super::call::Extras;
use super::payload::Payload;
use super::{HttpCall, HttpRequest, HttpResponse, caller, propagate};
use crate::engine::Deadline;
use crate::engine::caching::{
    BoxBody, CacheRequest, CacheResponse, Caching, HttpCacheRequest, HttpCacheResponse, Recipient,
    Replayed, RouteCaches, Stale,
};
use crate::errors::verdict::Repeat;
use crate::options::Priority;
use crate::protocol::{LayerFacts, Replay, ServiceId};
use crate::telemetry::Side;

/// What a call notes for the cache while it has the whole request.
#[derive(Clone, Copy)]
pub struct Facts {
    service: ServiceId,
    is_known_client: bool,
    is_write: bool,
    has_body: bool,
    is_bare_client: bool,
    has_endpoint: bool,
    /// Whether the response may be kept for other callers.
    pub is_for_others: bool,
}

impl Facts {
    #[inline]
    pub fn of(request: &impl HttpRequest, layer: &LayerFacts) -> Self {
        Self {
            service: layer.service,
            is_known_client: layer.has_client_error || layer.marks.is_on_route == Some(false),
            is_write: !request.method().is_safe(),
            has_body: request.has_body(),
            is_bare_client: layer.is_bare_client,
            has_endpoint: false,
            is_for_others: false,
        }
    }

    #[inline]
    pub fn note_endpoint(&mut self) {
        self.has_endpoint = true;
    }
}

/// The layers whose caches are fetching a request, so that none of them waits for itself.
#[derive(Clone, Default)]
struct FetchedBy(Vec<u64>);

pub enum HttpCaching {}

impl<Req: HttpRequest, Res: HttpResponse> Caching<HttpCall<Req, Res>> for HttpCaching {
    #[inline]
    fn cache_request(call: &HttpCall<Req, Res>) -> Option<CacheRequest<'_>> {
        let head = call.head.as_ref()?;
        let (view, url) = (Req::view(head), Req::url(head));
        // A server's layer that gives up with an error would otherwise be taken for a client's.
        let came_in = || url.scheme.is_empty() || caller::peer(&view).is_some();
        let is_route = call.side == Side::Route || (!call.for_cache.is_known_client && came_in());
        let ServiceId { layer, instance } = call.for_cache.service;
        let recipient = if is_route {
            if view.extension().is_some_and(|FetchedBy(layers)| layers.contains(&layer)) {
                return None;
            }
            Recipient::Route { layer, template: view.route().unwrap_or_default(), seen: url }
        } else {
            Recipient::Client { instance, is_bare: call.for_cache.is_bare_client }
        };
        #[cfg(feature = "axum")]
        let url = match (recipient, view.extension()) {
            (Recipient::Route { .. }, Some(axum::extract::OriginalUri(whole))) => whole.into(),
            _ => url,
        };
        Some(CacheRequest::Http(HttpCacheRequest {
            method: view.method,
            url,
            headers: view.headers,
            is_more_than_a_head: call.for_cache.has_body || call.repeat == Repeat::Never,
            timeout: Req::timeout(head),
            recipient,
        }))
    }

    fn cache_response<'o>(
        call: &HttpCall<Req, Res>,
        output: &'o Res::Output,
    ) -> Option<CacheResponse<'o>> {
        let (version, extensions, answered) = Res::provenance(output);
        let asked = call.head.as_ref().map(Req::url);
        let was_redirected = asked.zip(answered).is_some_and(|(asked, answered)| {
            let has_moved =
                (asked.scheme, asked.authority) != (answered.scheme, answered.authority);
            (asked.path, asked.query) != (answered.path, answered.query)
                || (has_moved && !call.for_cache.has_endpoint)
        });
        Some(CacheResponse::Http(HttpCacheResponse {
            status: Res::status(output),
            version,
            headers: Res::headers(output),
            is_stale: extensions.get::<Stale>().is_some(),
            was_redirected,
        }))
    }

    #[inline]
    fn replay(
        call: &HttpCall<Req, Res>,
        kept: Replayed<'_>,
        stale: Option<Stale>,
    ) -> Option<Res::Output> {
        let Replayed::Http(mut response) = kept else { return None };
        if let Some(stale) = stale {
            response.extensions_mut().insert(stale);
        }
        Some(Res::replay::<Req>(response, call.head.as_ref()?))
    }

    fn fork(call: &mut HttpCall<Req, Res>, priority: Priority) -> HttpCall<Req, Res> {
        let mut head = call.head.as_ref().map(Req::copy);
        if let (Some(head), true) = (&mut head, call.propagates) {
            // A handler may pass these on, and the first caller's deadline is not everybody's.
            for name in propagate::DEADLINES {
                Req::headers_mut(head).remove(name);
            }
        }
        let spent = Payload::Once { body: None, is_unwatched: false };
        let mut fork = HttpCall {
            head,
            payload: std::mem::replace(&mut call.payload, spent),
            deadline: Deadline::NONE,
            priority: Some(priority),
            charge: call.charge.clone(),
            extras: call.redirect_flag().map(Extras::watching),

            ..*call
        };
        Self::share(&mut fork);
        fork
    }

    fn share(call: &mut HttpCall<Req, Res>) {
        call.for_cache.is_for_others = true;
        if let Some(CacheRequest::Http(HttpCacheRequest {
            recipient: Recipient::Route { layer, .. },
            ..
        })) = Self::cache_request(call)
            && let Some(extensions) = call.head.as_mut().and_then(Req::extensions_of)
        {
            extensions.get_or_insert_default::<FetchedBy>().0.push(layer);
        }
    }

    fn take_response_headers(call: &mut HttpCall<Req, Res>) -> Option<HeaderMap> {
        call.for_cache.is_for_others = false;
        call.extras.as_mut()?.quota_headers.take()
    }

    fn kept_headers(call: &HttpCall<Req, Res>) -> Option<&HeaderMap> {
        call.head.as_ref().map(|head| Req::view(head).headers)
    }

    fn keep_request(call: &mut HttpCall<Req, Res>) -> Option<&mut HeaderMap> {
        call.keep_head = true;
        call.head.as_mut().map(Req::headers_mut)
    }

    fn is_write(call: &HttpCall<Req, Res>) -> bool {
        call.for_cache.is_write
    }

    #[inline]
    fn take_route_caches(call: &mut HttpCall<Req, Res>) -> Option<Box<RouteCaches>> {
        call.extras.as_mut()?.route_caches.take()
    }

    fn headers_mut(output: &mut Res::Output) -> Option<&mut HeaderMap> {
        Some(Res::headers_mut(output))
    }

    fn map_body(output: Res::Output, change: impl FnOnce(BoxBody) -> BoxBody) -> Res::Output {
        Res::map_body(output, change)
    }
}
