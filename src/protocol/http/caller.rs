//! Who sent a request, as far as that can be believed.

use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};

use super::view::RequestView;
use crate::options::Network;

/// Feeds `key` with the caller's address, unless the request has no peer.
pub fn feed(request: &RequestView<'_>, trusted: &[Network], key: &mut dyn Hasher) -> Option<()> {
    let mut caller = peer(request)?.ip().to_canonical();
    // Each proxy adds the address that it saw on the right. All to the left of the first that we
    // do not trust is what that one claims.
    let lines = request.headers.get_all("x-forwarded-for").into_iter().rev();
    let entries = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let mut forwarded = entries.filter(|entry| !entry.trim_ascii().is_empty());
    while trusted.iter().any(|network| network.contains(caller))
        && let Some(entry) = forwarded.next()
    {
        let Some(address) = parse(entry) else {
            // A malformed address gets a key that is neither the proxy's nor chosen by the sender.
            key.write(b"junk from");
            break;
        };
        caller = address.to_canonical();
    }
    match caller {
        IpAddr::V4(address) => key.write(&address.octets()),
        // A NAT64 gateway puts all IPv4 callers in one /96 (RFC 6052).
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            key.write(&address.octets()[12..]);
        }
        // One subscriber has a whole /64.
        IpAddr::V6(address) => key.write(&address.octets()[..8]),
    }
    Some(())
}

/// Whether the request comes straight from one of these networks.
pub fn is_trusted(request: &RequestView<'_>, trusted: &[Network]) -> bool {
    let sender = peer(request).map(|peer| peer.ip().to_canonical());
    sender.is_some_and(|sender| trusted.iter().any(|network| network.contains(sender)))
}

pub fn peer(request: &RequestView<'_>) -> Option<SocketAddr> {
    #[cfg(feature = "axum")]
    {
        use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
        let mocked = || request.extension().map(|MockConnectInfo(peer)| *peer);
        if let Some(peer) = request.extension().map(|ConnectInfo(peer)| *peer).or_else(mocked) {
            return Some(peer);
        }
    }
    #[cfg(feature = "grpc")]
    if let Some(connection) = request.extension::<tonic::transport::server::TcpConnectInfo>() {
        return connection.remote_addr();
    }
    request.extension().copied()
}

/// Some proxies add the port, or brackets.
fn parse(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry.trim_ascii()).ok()?;
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    bare.parse().ok().or_else(|| text.parse::<SocketAddr>().ok().map(|address| address.ip()))
}
