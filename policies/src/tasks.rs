//! Bounds on background tasks, and where their results may be posted.

use std::str::FromStr;
use std::time::Duration;

use secrecy::SecretString;
use url::{Host, Url};

use crate::units::written_as_text;

/// The `tasks` section.
#[derive(Debug)]
pub struct TaskSettings {
    /// How long a task may wait and work.
    pub deadline: Duration,
    /// How long it may wait for a person.
    pub answer_deadline: Duration,
    /// How long a step waits for an A2A task that an earlier holder of its lock left running.
    pub lock_wait: Duration,
    /// How often a call that failed is made again.
    pub retries: u32,
    /// How long a task is kept after its end.
    pub retention: Duration,
    /// How many may be open.
    pub capacity: TaskCapacity,
    /// Where results may be posted.
    pub callbacks: Option<Callbacks>,
}

/// Bounds on the tasks that have not ended.
#[derive(Debug, Clone, Copy)]
pub struct TaskCapacity {
    /// On their number.
    pub tasks: u32,
    /// On each caller's number.
    pub per_caller: u32,
    /// On the size of their requests.
    pub bytes: u64,
    /// On the size of large requests, with those of tasks that have ended.
    pub stored_bytes: u64,
}

/// Where results may be posted, and how they are signed.
#[derive(Debug)]
pub struct Callbacks {
    pub(crate) hosts: Vec<HostPattern>,
    /// The key that signs each post.
    pub secret: SecretString,
}

impl Callbacks {
    /// Whether a result may be posted to `url`.
    pub fn allows(&self, url: &Url) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(url))
    }
}

/// `[scheme://][*.]host[:port]`.
#[derive(Debug, Clone)]
pub struct HostPattern {
    scheme: Option<String>,
    host: Host,
    /// Whether it means the names under `host`.
    is_wildcard: bool,
    port: Option<u16>,
}

impl HostPattern {
    fn matches(&self, url: &Url) -> bool {
        let is_host = match (&self.host, url.host()) {
            (Host::Domain(parent), Some(Host::Domain(name))) if self.is_wildcard => {
                name.strip_suffix(parent).is_some_and(|label| label.ends_with('.'))
            }
            (host, given) => given.is_some_and(|given| *host == given),
        };
        let is_port = match self.port {
            Some(port) => url.port_or_known_default() == Some(port),
            None => url.port().is_none(),
        };
        is_host
            && is_port
            && matches!(url.scheme(), "http" | "https")
            && self.scheme.as_ref().is_none_or(|scheme| scheme == url.scheme())
    }
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const WRONG: &str = "expected a host with no path, such as hooks.example.com, *.example.com or 10.0.0.5:9000";
        let text = text.trim_end_matches('/').to_lowercase();
        let (scheme, rest) = match text.split_once("://") {
            Some((scheme @ ("http" | "https"), rest)) => (Some(scheme.to_owned()), rest),
            Some(_) => return Err(WRONG),
            None => (None, text.as_str()),
        };
        let (name, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| WRONG)?)),
            None => (rest, None),
        };
        let parent = name.strip_prefix("*.");
        match Host::parse(parent.unwrap_or(name)).map_err(|_| WRONG)? {
            Host::Domain(name) if name.contains('*') => Err(WRONG),
            Host::Ipv4(_) | Host::Ipv6(_) if parent.is_some() => Err(WRONG),
            host => Ok(Self { scheme, host, is_wildcard: parent.is_some(), port }),
        }
    }
}

written_as_text!(HostPattern, {"type": "string", "examples": ["hooks.example.com", "*.example.com"]});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn allows(pattern: &str, url: &str) -> bool {
        pattern.parse::<HostPattern>().unwrap().matches(&url.parse().unwrap())
    }

    #[test]
    fn a_pattern_allows_only_what_it_names() {
        for (pattern, url, is_allowed) in [
            ("Hooks.Example", "https://hooks.example/a?b", true),
            ("hooks.example", "http://HOOKS.example:80/", true),
            ("hooks.example", "https://hooks.example:8443/", false),
            ("hooks.example", "https://hooks.example.other.example/", false),
            ("hooks.example", "https://hooks.example@other.example/", false),
            ("hooks.example", "ftp://hooks.example/", false),
            ("https://hooks.example/", "http://hooks.example/", false),
            ("*.shop.example", "https://a.b.shop.example/", true),
            ("*.shop.example", "https://shop.example/", false),
            ("*.shop.example", "https://workshop.example/", false),
            ("hooks.example:443", "https://hooks.example/", true),
            ("127.0.0.1:9000", "http://127.0.0.1:9001/", false),
            ("[::1]:9000", "http://[::1]:9000/", true),
            ("[::1]", "http://[::1]/", true),
        ] {
            assert_eq!(allows(pattern, url), is_allowed, "{pattern} {url}");
        }
        for wrong in
            ["*", "", "a.example/path", "a.example:x", "ftp://a", "*.10.0.0.1", "a*.example"]
        {
            assert!(wrong.parse::<HostPattern>().is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_name_that_only_ends_like_a_host_is_another(host in "[a-w]{1,8}\\.example", start in "[a-w]{1,4}") {
            let own = format!("https://{host}/");
            let longer = format!("https://{start}{host}/");
            let under = format!("*.{host}");
            prop_assert!(allows(&host, &own) && !allows(&host, &longer) && !allows(&under, &longer));
        }
    }
}
