//! Addresses a request to an endpoint.

use std::net::SocketAddr;

use http::header::{AUTHORIZATION, HOST};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri, Version};

use super::HttpRequest;
use crate::options::Endpoint;

#[inline(never)]
pub fn send_to<Req: HttpRequest>(mut endpoint: Endpoint, head: &mut Req::Head) {
    if endpoint.address.is_some() && !Req::may_use_address(head, &endpoint) {
        endpoint.address = None;
    }
    let view = Req::view(head);
    // A `Host` that only repeats the URL goes with it. Any other is the caller's choice.
    let repeats_url = view.headers.get(HOST).zip(Req::authority(head));
    let repeats_url = repeats_url
        .is_some_and(|(host, (_, old))| host.as_bytes().eq_ignore_ascii_case(old.as_bytes()));
    // HTTP/2 has the URL's host as `:authority`, which a `Host` must not contradict.
    let needs_name = endpoint.address.is_some() && view.version != Version::HTTP_2;

    Req::set_destination(head, &endpoint);
    let headers = Req::headers_mut(head);
    if repeats_url {
        headers.remove(HOST);
    }
    if needs_name
        && !headers.contains_key(HOST)
        && let Ok(name) = HeaderValue::from_str(endpoint.url.authority.as_str())
    {
        _ = headers.try_insert(HOST, name);
    }
    if let Some(credentials) = &endpoint.url.authorization {
        _ = headers.try_insert(AUTHORIZATION, credentials.clone());
    }
    for (name, value) in &endpoint.url.headers {
        _ = headers.try_insert(name, value.clone());
    }
}

/// Gives a URI the endpoint's scheme, host, port and prefix.
pub fn replace_in(uri: &mut Uri, Endpoint { url, address }: &Endpoint) {
    let mut parts = std::mem::take(uri).into_parts();
    parts.scheme = Some(url.scheme.clone());
    parts.authority =
        address.as_ref().and_then(authority_of).or_else(|| Some(url.authority.clone()));
    let target = parts.path_and_query.get_or_insert_with(|| PathAndQuery::from_static("/"));
    if !url.prefix.is_empty() && target.path() != "*" {
        parts.path_and_query = prefixed(&url.prefix, target);
    }
    // A target that has become too long leaves a URI with no host, which the client refuses.
    *uri = Uri::from_parts(parts).unwrap_or_default();
}

#[inline(never)]
fn authority_of(address: &SocketAddr) -> Option<Authority> {
    address.to_string().parse().ok()
}

/// Resolves `..` first, or a request could take the endpoint's key to a path outside the prefix.
#[inline(never)]
fn prefixed(prefix: &str, target: &PathAndQuery) -> Option<PathAndQuery> {
    let mut whole = String::from(prefix);
    for segment in target.path().split('/').skip(1) {
        match dots(segment) {
            1 => {}
            2 => whole.truncate(whole.rfind('/').unwrap_or(0).max(prefix.len())),
            _ => whole.extend(["/", segment]),
        }
    }
    if let Some(query) = target.query() {
        whole.extend(["?", query]);
    }
    whole.try_into().ok()
}

/// Returns how many dots a segment is made of, or 0 if it has anything else.
fn dots(segment: &str) -> usize {
    let bytes = percent_encoding::percent_decode_str(segment);
    if bytes.clone().all(|byte| byte == b'.') { bytes.count() } else { 0 }
}
