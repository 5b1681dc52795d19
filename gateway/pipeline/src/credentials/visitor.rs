//! What tells one anonymous sender from another.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderValue};
use usher_policies::Visitor;

use crate::headers::{CONVERSATION_HEADERS, SESSION_HEADER};

/// Only [`note_address`] sets this.
const ADDRESS_HEADER: &str = "x-usher-client-address";

/// Records where a request came from. Only a proxy on a private network may name another address.
pub fn note_address(headers: &mut HeaderMap, peer: Option<IpAddr>) {
    let peer = peer.map(|peer| peer.to_canonical());
    let address = peer.filter(is_private).and_then(|_| forwarded_for(headers)).or(peer);
    let remote = address.filter(|address| !address.is_loopback());
    match remote.and_then(|address| HeaderValue::try_from(address.to_string()).ok()) {
        Some(address) => headers.insert(ADDRESS_HEADER, address),
        None => headers.remove(ADDRESS_HEADER),
    };
}

pub(crate) fn visitor(headers: &HeaderMap) -> Visitor {
    let text = |name: &str| {
        let value = headers.get(name).filter(|value| !value.is_empty())?;
        Some(String::from_utf8_lossy(value.as_bytes()).into())
    };
    let session = CONVERSATION_HEADERS.into_iter().chain([SESSION_HEADER]).find_map(text);
    Visitor { address: text(ADDRESS_HEADER), session }
}

fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let first = headers.get("x-forwarded-for")?.to_str().ok()?.split(',').next()?.trim();
    first.parse().ok().or_else(|| Some(first.parse::<SocketAddr>().ok()?.ip()))
}

fn is_private(address: &IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    }
}
