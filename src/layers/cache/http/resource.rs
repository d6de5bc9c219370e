//! The names by which writes and purges find what is kept for a URL.
//!
//! Several URLs may share a name, since that only invalidates more than is needed. So a route's
//! name has no host, and percent-escapes are decoded.

use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;

use super::super::key::Kind;
use crate::engine::caching::{HttpCacheRequest, Recipient, Url};

pub fn name_of(request: &HttpCacheRequest<'_>) -> Vec<u8> {
    name_beside(request, request.url)
}

/// The name of a URL at the origin of `request`.
fn name_beside(request: &HttpCacheRequest<'_>, url: Url<'_>) -> Vec<u8> {
    match request.recipient {
        Recipient::Route { .. } => name(Url { scheme: "", authority: "", ..url }),
        Recipient::Client { .. } => name(Url { path: url.path, query: url.query, ..request.url }),
    }
}

pub fn name(url: Url<'_>) -> Vec<u8> {
    let mut name = vec![Kind::Client as u8];
    name.extend(origin(url.scheme, url.authority).bytes());
    name.extend(percent_decode_str(url.path));
    if let Some(query) = url.query {
        name.push(b'?');
        name.extend(percent_decode_str(query));
    }
    name
}

fn origin(scheme: &str, authority: &str) -> String {
    let host = authority.rsplit('@').next().unwrap_or_default();
    let usual = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
    format!("{scheme}:{}", host.strip_suffix(usual).unwrap_or(host)).to_ascii_lowercase()
}

/// The resources at its own origin that the response to a write names.
pub fn also_changed(request: &HttpCacheRequest<'_>, response: &HeaderMap) -> Vec<Vec<u8>> {
    let host = request.headers.get(HOST).and_then(|host| host.to_str().ok());
    let is_same_origin = |url: Url<'_>| {
        let own = match request.url.scheme {
            "" => origin(url.scheme, host.unwrap_or_default()),
            scheme => origin(scheme, request.url.authority),
        };
        url.scheme.is_empty() || origin(url.scheme, url.authority) == own
    };
    let named = [LOCATION, CONTENT_LOCATION].map(|name| response.get(name)?.to_str().ok());
    let uris = named.into_iter().flatten().filter_map(|named| resolve(request.url.path, named));
    uris.filter(|uri| is_same_origin(uri.into()))
        .map(|uri| name_beside(request, (&uri).into()))
        .collect()
}

fn resolve(base: &str, reference: &str) -> Option<Uri> {
    let is_absolute =
        reference.split('/').next().is_some_and(|first| first.is_empty() || first.ends_with(':'));
    let folder = if is_absolute { "" } else { &base[..=base.rfind('/')?] };
    format!("{folder}{reference}").parse().ok()
}
