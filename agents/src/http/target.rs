//! Where an agent listens.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::{Host, Position, Url};
use usher_policies::backend::AgentUrl;

use super::proxy::Proxy;

const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);

/// A URL, and the addresses that its host, or its proxy, last had.
#[derive(Debug)]
pub struct HttpTarget {
    url: AgentUrl,
    proxy: Option<Proxy>,
    resolved: Mutex<Option<(Instant, Arc<[SocketAddr]>)>>,
}

impl HttpTarget {
    /// A target whose host is looked up on first use.
    pub fn new(url: AgentUrl) -> Self {
        Self { proxy: Proxy::for_url(&url), url, resolved: Mutex::new(None) }
    }

    /// Where it is.
    pub fn url(&self) -> &AgentUrl {
        &self.url
    }

    /// The value of the `Host` header.
    pub(crate) fn authority(&self) -> &str {
        &self.url.expose()[Position::BeforeHost..Position::AfterPort]
    }

    pub(crate) fn path_and_query(&self) -> &str {
        &self.url.expose()[Position::BeforePath..Position::AfterQuery]
    }

    /// Its path with `ending` after it, and its query with more `name=value` pairs. Both are encoded.
    pub(crate) fn path_ending_in(&self, ending: &str, pairs: &[String]) -> String {
        let url = self.url.expose();
        let query: Vec<&str> =
            url.query().into_iter().chain(pairs.iter().map(String::as_str)).collect();
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{}{ending}{mark}{}", url.path().trim_end_matches('/'), query.join("&"))
    }

    /// The name that a TLS certificate must bear, if TLS is used.
    pub(super) fn tls_name(&self) -> Option<String> {
        self.has_tls().then(|| host_of(self.url.expose()))
    }

    pub(super) fn has_tls(&self) -> bool {
        self.url.expose().scheme() == "https"
    }

    pub(super) fn proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref()
    }

    /// The address that last worked, unless it is time to look the name up again.
    pub(super) fn fresh_address(&self) -> Option<SocketAddr> {
        let resolved = self.resolved.lock();
        resolved.as_ref().filter(|(at, _)| at.elapsed() < ADDRESS_LIFETIME)?.1.first().copied()
    }

    /// The addresses to try, in order. The last good ones outlive a failed lookup.
    pub(super) async fn addresses(&self) -> io::Result<Arc<[SocketAddr]>> {
        let known = {
            let mut resolved = self.resolved.lock();
            match &mut *resolved {
                Some((at, addresses)) if at.elapsed() < ADDRESS_LIFETIME => {
                    return Ok(Arc::clone(addresses));
                }
                Some((at, addresses)) => {
                    // One request looks the name up again while the others carry on.
                    *at = Instant::now();
                    Some(Arc::clone(addresses))
                }
                None => None,
            }
        };
        let next_hop = self.proxy.as_ref().map_or(self.url.expose(), Proxy::url);
        let port = next_hop.port_or_known_default().unwrap_or(80);
        match tokio::net::lookup_host((host_of(next_hop), port)).await {
            Ok(found) => {
                let mut found: Vec<SocketAddr> = found.collect();
                let working = known.as_ref().and_then(|known| known.first());
                found.sort_by_key(|address| Some(address) != working);
                let found: Arc<[SocketAddr]> = found.into();
                *self.resolved.lock() = Some((Instant::now(), Arc::clone(&found)));
                Ok(found)
            }
            Err(error) => known.ok_or(error),
        }
    }

    /// Tries `address` first from now on.
    pub(super) fn prefer(&self, address: SocketAddr) {
        if let Some((_, addresses)) = &mut *self.resolved.lock() {
            Arc::make_mut(addresses).sort_by_key(|other| *other != address);
        }
    }
}

fn host_of(url: &Url) -> String {
    match url.host() {
        Some(Host::Ipv6(address)) => address.to_string(),
        _ => url.host_str().unwrap_or_default().to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_completed_once_and_the_query_kept() {
        for path in ["/v1", "/v1/", "/v1/chat/completions", "/v1/chat/completions/"] {
            let url: AgentUrl = format!("https://example.test:8443{path}?key=abc").parse().unwrap();
            let endpoint = HttpTarget::new(url.ending_in("/chat/completions"));
            assert_eq!(endpoint.path_and_query(), "/v1/chat/completions?key=abc");
            assert_eq!(format!("{url:?}"), "https://example.test:8443");
        }
    }
}
