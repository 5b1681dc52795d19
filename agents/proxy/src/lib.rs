//! Chooses the proxy for each of Usher's outbound calls, from the usual environment variables.

use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::Matcher;
use url::{Host, Url};

static FROM_ENVIRONMENT: LazyLock<Proxies> =
    LazyLock::new(|| Proxies::new(|name| std::env::var(name).ok()));

/// The proxy through which `url` is reached, with its credentials, or `None` to connect directly.
pub fn proxy_for(url: &Url) -> Option<Url> {
    FROM_ENVIRONMENT.choose(url).cloned()
}

struct Proxies {
    http: Option<Url>,
    https: Option<Url>,
    /// Matches every host that `NO_PROXY` leaves.
    proxied: Matcher,
}

impl Proxies {
    fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let given = |name: &str| {
            let values = [name.to_uppercase(), name.to_owned()].map(|name| variable(&name));
            values.into_iter().flatten().find(|value| !value.trim().is_empty())
        };
        let exceptions = given("no_proxy").unwrap_or_default();
        let proxy = |name| {
            let text =
                given(name).or_else(|| given("all_proxy")).filter(|_| exceptions.trim() != "*")?;
            let scheme = if text.contains("://") { "" } else { "http://" };
            Url::parse(&format!("{scheme}{}", text.trim())).ok()
        };
        Self {
            http: proxy("http_proxy"),
            https: proxy("https_proxy"),
            proxied: Matcher::builder().all("http://any").no(exceptions.clone()).build(),
        }
    }

    fn choose(&self, url: &Url) -> Option<&Url> {
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http }.as_ref()?;
        // A proxy's loopback is another machine's.
        let is_loopback = match url.host()? {
            Host::Domain(name) => name == "localhost" || name.ends_with(".localhost"),
            Host::Ipv4(address) => address.is_loopback(),
            Host::Ipv6(address) => address.is_loopback(),
        };
        let origin = url.origin().ascii_serialization().parse().ok()?;
        (!is_loopback && self.proxied.intercept(&origin).is_some()).then_some(proxy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_and_the_exceptions_are_reached_directly() {
        let variables =
            [("https_proxy", "me:word@proxy:3128"), ("NO_PROXY", ".corp.test, 10.0.0.0/8")];
        let proxies =
            Proxies::new(|name| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned()));
        let proxy_of = |url: &str| proxies.choose(&url.parse().unwrap()).map(Url::as_str);
        assert_eq!(proxy_of("https://api.test/v1"), Some("http://me:word@proxy:3128/"));
        for url in [
            "http://api.test",
            "https://a.corp.test",
            "https://10.1.2.3",
            "https://localhost",
            "https://[::1]",
        ] {
            assert_eq!(proxy_of(url), None, "{url}");
        }
    }
}
