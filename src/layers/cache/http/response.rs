//! Whether a response may be kept or shared, and for how long.

use std::time::{Duration, SystemTime};

use http::header::{
    AGE, AUTHORIZATION, CONTENT_RANGE, CONTENT_TYPE, COOKIE, DATE, EXPIRES, SET_COOKIE, VARY,
};
use http::{HeaderMap, HeaderName, StatusCode};

use super::super::entry::Freshness;
use super::super::key::KeyRules;
use super::directives::{Directives, seconds};
use super::request::Requester;
use super::{Malformed, date, members, names_event_stream, single};
use crate::engine::caching::HttpCacheResponse;

/// Returns `None` if the response may be neither stored nor shared with waiters.
pub fn freshness(
    response: HttpCacheResponse<'_>,
    requester: Requester,
    key_rules: &KeyRules,
) -> Option<Freshness> {
    let HttpCacheResponse { status, headers, .. } = response;
    let directives = Directives::of(headers).ok()?;
    let is_for_anybody =
        directives.public || directives.must_revalidate || directives.s_maxage.is_some();
    let is_unseen = |name: HeaderName| {
        key_rules.ignores(&name)
            || (requester.is_anonymous && (name == AUTHORIZATION || name == COOKIE))
    };
    let varies_unseen = members(headers, VARY)
        .any(|name| name == b"*" || HeaderName::from_bytes(name).ok().is_none_or(is_unseen));
    let is_understood = status.canonical_reason().is_some() || !directives.must_understand;
    if directives.no_store
        || (directives.private && !requester.is_named)
        || (requester.hides_credentials && !requester.is_named && !is_for_anybody)
        || varies_unseen
        || headers.contains_key(SET_COOKIE)
        || names_event_stream(headers, CONTENT_TYPE)
        || matches!(status.as_u16(), ..200 | 206 | 304)
        || (status == StatusCode::RANGE_NOT_SATISFIABLE && headers.contains_key(CONTENT_RANGE))
        || !is_understood
        // The caching headers of the redirect itself are not known.
        || response.was_redirected
    {
        return None;
    }

    let lifetime = lifetime(&directives, headers).ok()?;
    let is_for_waiters_only = match (lifetime, status.as_u16()) {
        (Some(_), _) => false,
        // Storing a nested cache's stale response would make it fresh again.
        (None, _) if response.is_stale => true,
        (None, 200 | 203 | 204 | 300 | 301 | 308) => false,
        // A `ttl` is meant for good results.
        (None, 404 | 405 | 410 | 414 | 501) => true,
        (None, _) => return None,
    };
    let binds_shared_caches = directives.proxy_revalidate || directives.s_maxage.is_some();
    Some(Freshness {
        lifetime,
        age: single(headers, AGE).ok()?.map_or(Ok(Duration::ZERO), seconds).ok()?,
        stale_if_error: directives.stale_if_error,
        stale_while_revalidate: directives.stale_while_revalidate,
        is_never_stale: directives.no_cache || directives.must_revalidate || binds_shared_caches,
        is_for_waiters_only,
        came_stale: response.is_stale,
    })
}

fn lifetime(directives: &Directives, headers: &HeaderMap) -> Result<Option<Duration>, Malformed> {
    if directives.no_cache {
        return Ok(Some(Duration::ZERO));
    }
    let for_shared_caches = if directives.private { None } else { directives.s_maxage };
    if let Some(lifetime) = for_shared_caches.or(directives.max_age) {
        return Ok(Some(lifetime));
    }
    let Some(expires) = date(headers, EXPIRES)? else { return Ok(None) };
    let sent = date(headers, DATE)?.unwrap_or_else(SystemTime::now);
    Ok(Some(expires.duration_since(sent).unwrap_or_default()))
}
