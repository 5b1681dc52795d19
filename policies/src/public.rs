//! How Usher presents itself to A2A and MCP clients.

use url::{Host, Origin, Url};

/// Top-level names under which nobody can register a domain.
const PRIVATE_SUFFIXES: [&str; 4] = ["localhost", "local", "internal", "svc"];

/// Usher's address and name, as callers know them.
#[derive(Debug, Clone)]
pub struct Public {
    /// The base of every URL that it gives out, with no final slash.
    pub url: Option<String>,
    /// The name on its card.
    pub name: String,
    /// The description on its card.
    pub description: String,
    /// Whether its card also has the fields of A2A 0.3, unless a client asks for 1.0.
    pub has_legacy_fields: bool,
    /// Whether the policy has any `allowed_origins`.
    pub has_cors: bool,
    /// The web pages that may call it.
    pub(crate) origins: Vec<Origin>,
}

impl Public {
    /// Whether the policy lists this `Origin`, so that its pages may read replies.
    pub fn lists_origin(&self, origin: &str) -> bool {
        Url::parse(origin).is_ok_and(|url| self.origins.contains(&url.origin()))
    }

    /// Whether a request with this `Origin` may be served. The `Host` header is no guide, since a
    /// page that rebinds its own name to this address controls that too.
    pub fn allows_origin(&self, origin: &str) -> bool {
        let Ok(url) = Url::parse(origin) else { return false };
        let is_loopback = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        self.origins.contains(&url.origin()) || (is_loopback && self.url.is_none())
    }

    /// Whether this `Host` is one that no stranger's DNS can point here: an address, a private name,
    /// or a name that the policy lists.
    pub fn owns_host(&self, host: &str) -> bool {
        let Ok(url) = Url::parse(&format!("http://{host}")) else { return false };
        let Some(Host::Domain(name)) = url.host() else { return true };
        let name = name.trim_end_matches('.');
        let is_listed = |origin: &Origin| matches!(origin, Origin::Tuple(_, Host::Domain(listed), _) if listed == name);
        name.rsplit_once('.').is_none_or(|(_, suffix)| PRIVATE_SUFFIXES.contains(&suffix))
            || self.origins.iter().any(is_listed)
    }
}
