//! The rules of HTTP caching: RFC 9111, 5861 and 9211.

mod directives;
pub mod request;
pub mod resource;
pub mod response;
pub mod stored;

use http::HeaderMap;
use http::header::AsHeaderName;

/// The members of a header that is a list, over all of its lines.
fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let members = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// Whether a header names the media type of server-sent events.
fn names_event_stream(headers: &HeaderMap, name: impl AsHeaderName) -> bool {
    members(headers, name).any(|member| {
        let media_type = member.split(|byte| *byte == b';').next().unwrap_or_default();
        media_type.trim_ascii().eq_ignore_ascii_case(b"text/event-stream")
    })
}

/// The error for a header that is repeated where it may not be, or breaks its grammar.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

fn single(headers: &HeaderMap, name: impl AsHeaderName) -> Result<Option<&[u8]>, Malformed> {
    let mut lines = headers.get_all(name).into_iter();
    match (lines.next(), lines.next()) {
        (line, None) => Ok(line.map(|line| line.as_bytes().trim_ascii())),
        _ => Err(Malformed),
    }
}

fn date(
    headers: &HeaderMap,
    name: impl AsHeaderName,
) -> Result<Option<std::time::SystemTime>, Malformed> {
    let parse = |text| httpdate::parse_http_date(str::from_utf8(text).ok()?).ok();
    single(headers, name)?.map(|text| parse(text).ok_or(Malformed)).transpose()
}
