//! The URL of an endpoint, and the endpoint that an attempt is given.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Uri};
use serde::{Deserialize, Serialize};

use super::{ParseError, as_text};

const LONGEST: usize = 2048;

/// Where an endpoint is, such as `https://a.example` or `postgres://app:secret@db-1/shop`. It is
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

    /// Whether there is something to look up.
    pub(crate) fn has_a_name(&self) -> bool {
        self.host().parse::<IpAddr>().is_err()
    }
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
        let refuse_if =
            |is_wrong: bool, cure| if is_wrong { Err(ParseError(cure)) } else { Ok(()) };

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
        let has_more = !path.is_empty() || uri.query().is_some() || written.contains('#');
        let cure = "each request keeps its own path and query, so end the URL after the port";
        refuse_if(has_more && usual_port(scheme.as_str()).is_some(), cure)?;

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

/// All else follows from the text.
impl PartialEq for EndpointUrl {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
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
