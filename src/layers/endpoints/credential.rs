//! Finds the credential in a request's headers, by which a server tells whose quota it uses.

use std::hash::Hasher;

use http::header::{AUTHORIZATION, COOKIE};
use http::{HeaderMap, HeaderName};

use super::{EndpointsOptions, WeightedUrl};

/// Vendors name their headers freely, as in `x-api-key`, `Ocp-Apim-Subscription-Key` and `X-Vault-Token`.
fn is_credential(name: &HeaderName) -> bool {
    const NEW_EACH_TIME: [&str; 4] = ["idempotency", "websocket", "csrf", "xsrf"];

    let text = name.as_str();
    let seems_secret = text.ends_with("key") || text.ends_with("token");
    name == AUTHORIZATION || (seems_secret && !NEW_EACH_TIME.iter().any(|word| text.contains(word)))
}

/// The headers in which endpoints send keys of their own. It is empty unless every endpoint has one.
/// Providers name that header differently, and a request's own value in it is not their credential.
pub struct OwnCredentials(Vec<HeaderName>);

impl OwnCredentials {
    pub fn of(options: &EndpointsOptions) -> Self {
        let mut all = Vec::new();
        for WeightedUrl { url, .. } in options.all() {
            let basic = url.authorization.as_ref().map(|_| AUTHORIZATION);
            let own: Vec<_> =
                url.headers.keys().cloned().chain(basic).filter(is_credential).collect();
            if own.is_empty() {
                return Self(Vec::new());
            }
            for name in own {
                if !all.contains(&name) {
                    all.push(name);
                }
            }
        }
        Self(all)
    }

    /// Feeds `hasher` with the request's credential. Its cookies count only if there is no other.
    pub fn feed(&self, headers: &HeaderMap, hasher: &mut impl Hasher) {
        let mut has_one = !self.0.is_empty();
        for (name, value) in headers {
            if is_credential(name) && !self.0.contains(name) {
                // In a signed request the key comes first, and the signature after a comma.
                hasher
                    .write(value.as_bytes().split(|byte| *byte == b',').next().unwrap_or_default());
                has_one = true;
            }
        }
        if !has_one {
            headers.get_all(COOKIE).iter().for_each(|cookie| hasher.write(cookie.as_bytes()));
        }
    }
}
