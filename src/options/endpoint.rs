//! The URL of an endpoint, and the endpoint that an attempt is given.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use http::header::{AUTHORIZATION, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use serde::{Deserialize, Serialize};

use super::{ParseError, as_text};

const LONGEST: usize = 2048;
const MOST_HEADERS: usize = 64;

/// Where an endpoint is, such as `https://a.example/v1` or `postgres://app:secret@db-1/shop`. It is
/// shown, logged and serialized without its credentials and its query.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EndpointUrl {
    written: String,
    name: Arc<str>,
    pub(crate) scheme: Scheme,
    /// In lower case, and without credentials or the scheme's usual port.
    pub(crate) authority: Authority,
    pub(crate) authorization: Option<HeaderValue>,
    /// What goes before each request's path. It is empty, or begins with `/` and does not end in one.
    pub(crate) prefix: Box<str>,
    /// What is sent to this endpoint alone. Every value is marked as sensitive.
    pub(crate) headers: HeaderMap,
    #[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
    pub(crate) for_reqwest: url::Url,
}

impl EndpointUrl {
    pub(crate) fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub(crate) fn is_http(&self) -> bool {
        usual_port(self.scheme.as_str()).is_some()
    }

    /// An IPv6 address comes without its brackets.
    pub(crate) fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub(crate) fn port(&self) -> Option<u16> {
        self.authority.port_u16().or(usual_port(self.scheme.as_str()))
    }

    /// No error quotes the name or the value, since a key may have been pasted into either.
    pub(crate) fn add_header(&mut self, name: &str, value: &str) -> Result<(), ParseError> {
        const NO_NAME: ParseError =
            ParseError("a header's name may have only letters, digits and signs such as `-`");
        const NO_VALUE: ParseError =
            ParseError("a header's value must be one line of printable ASCII, and not empty");

        let (name, value) = (HeaderName::from_str(name.trim()).map_err(|_| NO_NAME)?, value.trim());
        refuse_if(value.is_empty() || !value.is_ascii(), NO_VALUE.0)?;
        let mut value = HeaderValue::from_str(value).map_err(|_| NO_VALUE)?;
        value.set_sensitive(true);
        refuse_if(
            [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name),
            "the client sets this header for each request; leave it out",
        )?;
        refuse_if(
            name == AUTHORIZATION && self.authorization.is_some(),
            "the URL's user and password are sent as this header; keep one of the two",
        )?;
        refuse_if(self.headers.len() >= MOST_HEADERS, "an endpoint may have at most 64 headers")?;
        self.headers.insert(name, value);
        Ok(())
    }

    pub(crate) fn has_credentials_of(&self, other: &Self) -> bool {
        self.authorization == other.authorization && self.headers == other.headers
    }

    /// Whether there is something to look up.
    pub(crate) fn has_a_name(&self) -> bool {
        self.host().parse::<IpAddr>().is_err()
    }
}

fn refuse_if(is_wrong: bool, cure: &'static str) -> Result<(), ParseError> {
    if is_wrong { Err(ParseError(cure)) } else { Ok(()) }
}

pub fn usual_port(scheme: &str) -> Option<u16> {
    match scheme {
        "http" => Some(80),
        "https" => Some(443),
        _ => None,
    }
}

impl FromStr for EndpointUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const NO_URL: ParseError = ParseError("expected a URL such as https://a.example:8443");

        let written = text.trim();
        refuse_if(written.len() > LONGEST, "a URL may have at most 2,048 bytes")?;
        let uri: Uri = written.parse().map_err(|_| NO_URL)?;
        let (scheme, whole) = uri.scheme_str().zip(uri.authority()).ok_or(NO_URL)?;
        // A `/` or `?` in a password would end the authority, and the rest would be shown.
        let is_cut = written.matches('@').count() > whole.as_str().matches('@').count();
        refuse_if(
            is_cut,
            "percent-encode any `/`, `?` or `#` in a password, and an `@` after the host",
        )?;
        let (credentials, place) = whole.as_str().rsplit_once('@').unzip();
        let has_port = place.unwrap_or(whole.as_str()) != whole.host();
        let port = whole.port_u16().filter(|port| *port > 0);
        refuse_if(has_port && port.is_none(), "the port must be a number from 1 to 65535")?;
        refuse_if(whole.host().is_empty(), NO_URL.0)?;

        let scheme: Scheme = scheme.to_ascii_lowercase().parse().map_err(|_| NO_URL)?;
        let path = uri.path().trim_end_matches('/');
        let is_http = usual_port(scheme.as_str()).is_some();
        refuse_if(
            is_http && (uri.query().is_some() || written.contains('#')),
            "each request keeps its own query, so end the URL after the path; a key goes in `headers`",
        )?;

        let port = port.filter(|port| Some(*port) != usual_port(scheme.as_str()));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let authority = format!("{}{port}", whole.host().to_ascii_lowercase());
        let name = format!("{scheme}://{authority}{path}");
        Ok(Self {
            written: written.into(),
            #[cfg(any(feature = "reqwest", feature = "reqwest-012"))]
            for_reqwest: name.parse().map_err(|_| NO_URL)?,
            name: name.into(),
            scheme,
            authority: authority.parse().map_err(|_| NO_URL)?,
            authorization: credentials.and_then(basic),
            prefix: path.into(),
            headers: HeaderMap::new(),
        })
    }
}

fn basic(credentials: &str) -> Option<HeaderValue> {
    let colon = if credentials.contains(':') { "" } else { ":" };
    let plain = percent_encoding::percent_decode_str(credentials).chain(colon.bytes());
    let encoded = base64::prelude::BASE64_STANDARD.encode(plain.collect::<Vec<_>>());
    let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// All else follows from the text and the headers.
impl PartialEq for EndpointUrl {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written && self.headers == other.headers
    }
}

impl Eq for EndpointUrl {}

impl Hash for EndpointUrl {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}

impl fmt::Display for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl fmt::Debug for EndpointUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

as_text!(EndpointUrl);

/// One of a policy's endpoints: a URL, and under `resolve_every` one of its addresses.
///
/// It displays as its name, which has no credentials. It is cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub(crate) url: Arc<EndpointUrl>,
    pub(crate) address: Option<SocketAddr>,
}

impl Endpoint {
    /// The URL as it is configured, with any password. Use it to connect, and not in a log.
    pub fn url(&self) -> &str {
        &self.url.written
    }

    /// The endpoint's own `headers`. An HTTP request gets them with no code, and a closure reads
    /// them here. Their values are marked as sensitive, so `Debug` hides them.
    pub fn headers(&self) -> &HeaderMap {
        &self.url.headers
    }

    /// The URL's host.
    pub fn host(&self) -> &str {
        self.url.host()
    }

    pub(crate) fn name(&self) -> EndpointName {
        EndpointName { url: self.url.name.clone(), address: self.address }
    }

    /// Whether a URL alone can lead here. A certificate is for the name, and not for an address.
    pub(crate) fn is_reached_by_url(&self) -> bool {
        self.address.is_none() || self.url.scheme != Scheme::HTTPS
    }

    /// The address that a look-up gave.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }
}

/// Identifies an endpoint without its credentials, for state that may outlast its URL.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EndpointName {
    pub url: Arc<str>,
    pub address: Option<SocketAddr>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

impl fmt::Display for EndpointName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)?;
        self.address.map_or(Ok(()), |address| write!(f, " at {address}"))
    }
}

crate::util::debug::debug_as_display!(Endpoint);
