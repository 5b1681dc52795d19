//! Where an agent listens.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use url::{Host, Position, Url};

const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);

/// An `http` or `https` URL. It prints as its origin alone, since a path or query may hold a key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct AgentUrl(Url);

impl AgentUrl {
    /// The whole URL, which must not be logged.
    pub fn expose(&self) -> &Url {
        &self.0
    }

    /// This URL with `suffix` at the end of its path, unless it is there already.
    pub fn ending_in(&self, suffix: &str) -> Self {
        let path = self.0.path().trim_end_matches('/');
        let mut url = self.0.clone();
        url.set_path(&format!("{}{suffix}", path.strip_suffix(suffix).unwrap_or(path)));
        Self(url)
    }

    /// This URL with another path.
    pub(crate) fn with_path(&self, path: &str) -> Self {
        let mut url = self.0.clone();
        url.set_path(path);
        Self(url)
    }

    /// Whether this has the path of `other`, but for a final slash.
    pub(crate) fn is_at(&self, other: &Self) -> bool {
        self.0.path().trim_end_matches('/') == other.0.path().trim_end_matches('/')
    }
}

impl FromStr for AgentUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("expected a URL such as http://127.0.0.1:9001/v1")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("a URL cannot hold a user name or password; use `key` or `headers`");
        }
        Ok(Self(url))
    }
}

impl fmt::Display for AgentUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0[..Position::BeforePath])
    }
}

impl fmt::Debug for AgentUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'de> Deserialize<'de> for AgentUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for AgentUrl {
    fn schema_name() -> Cow<'static, str> {
        "Url".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["http://127.0.0.1:9001/v1"]})
    }
}

/// A URL, and the addresses that its host last had.
#[derive(Debug)]
pub struct Endpoint {
    url: AgentUrl,
    resolved: Mutex<Option<(Instant, Arc<[SocketAddr]>)>>,
}

impl Endpoint {
    /// An endpoint whose host is looked up on first use.
    pub fn new(url: AgentUrl) -> Self {
        Self { url, resolved: Mutex::new(None) }
    }

    /// Where it is.
    pub fn url(&self) -> &AgentUrl {
        &self.url
    }

    /// The value of the `Host` header.
    pub(crate) fn authority(&self) -> &str {
        &self.url.0[Position::BeforeHost..Position::AfterPort]
    }

    pub(crate) fn path_and_query(&self) -> &str {
        &self.url.0[Position::BeforePath..Position::AfterQuery]
    }

    /// The name that a TLS certificate must bear, if TLS is used.
    pub(super) fn tls_name(&self) -> Option<String> {
        (self.url.0.scheme() == "https").then(|| self.host())
    }

    fn host(&self) -> String {
        match self.url.0.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            _ => self.url.0.host_str().unwrap_or_default().to_owned(),
        }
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
        let port = self.url.0.port_or_known_default().unwrap_or(80);
        match tokio::net::lookup_host((self.host(), port)).await {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_completed_once_and_the_query_kept() {
        for path in ["/v1", "/v1/", "/v1/chat/completions", "/v1/chat/completions/"] {
            let url: AgentUrl = format!("https://example.test:8443{path}?key=abc").parse().unwrap();
            let endpoint = Endpoint::new(url.ending_in("/chat/completions"));
            assert_eq!(endpoint.path_and_query(), "/v1/chat/completions?key=abc");
            assert_eq!(format!("{url:?}"), "https://example.test:8443");
        }
    }
}
