//! The headers that one agent gets, and the secrets among them.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use secrecy::{ExposeSecret, SecretString};
use usher_protocol::Secrets;

use super::AgentUrl;

/// Headers that frame a message or belong to one hop, which only the HTTP client may set.
const FRAMING_HEADERS: [&str; 12] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Headers in which a caller may send a credential.
pub const CREDENTIAL_HEADERS: [&str; 5] =
    ["api-key", "authorization", "cookie", "proxy-authorization", "x-api-key"];

/// The key of an agent's section that is at fault, and the cause.
pub type Fault = (&'static str, String);

/// The headers that one endpoint is sent, and the secrets among them.
#[derive(Debug, Default)]
pub struct AgentCredentials {
    headers: HeaderMap,
    /// The names of the caller's headers that it is sent.
    pub forwarded: Vec<HeaderName>,
    /// What must be blanked out of its errors.
    pub secrets: Secrets,
}

impl PartialEq for AgentCredentials {
    fn eq(&self, other: &Self) -> bool {
        (&self.headers, &self.forwarded) == (&other.headers, &other.forwarded)
    }
}

impl AgentCredentials {
    pub(crate) fn new(
        url: &AgentUrl,
        key: Option<&SecretString>,
        more: &IndexMap<String, SecretString>,
        forwarded: &[String],
    ) -> Result<Self, Fault> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::USER_AGENT, HeaderValue::from_static("usher"));
        let mut secret_value = |key, text: &str| {
            secrets.add(text);
            let mut value = HeaderValue::from_str(text)
                .map_err(|_| (key, "a header cannot hold a line break".to_owned()))?;
            value.set_sensitive(true);
            Ok(value)
        };
        if let Some(key) = key {
            let bearer = format!("Bearer {}", key.expose_secret().trim());
            headers.insert(header::AUTHORIZATION, secret_value("key", &bearer)?);
        }
        for (name, value) in more {
            let value = secret_value("headers", value.expose_secret().trim())?;
            headers.insert(settable_header(name).map_err(|cause| ("headers", cause))?, value);
        }
        for (_, value) in url.expose().query_pairs() {
            secrets.add(&value);
        }
        let as_sent = url.expose().query().unwrap_or_default().split('&');
        as_sent.filter_map(|pair| pair.split_once('=')).for_each(|(_, value)| secrets.add(value));

        let forwardable = |name: &String| match settable_header(name)? {
            name if CREDENTIAL_HEADERS.contains(&name.as_str()) => {
                Err(format!("`{name}` holds the caller's credential, which never goes to an agent"))
            }
            name => Ok(name),
        };
        let forwarded: Result<_, _> = forwarded.iter().map(forwardable).collect();
        let forwarded = forwarded.map_err(|cause| ("forward_headers", cause))?;
        Ok(Self { headers, forwarded, secrets })
    }

    /// The names of all the headers that it may be sent.
    pub fn header_names(&self) -> Vec<&str> {
        self.headers.keys().chain(&self.forwarded).map(HeaderName::as_str).collect()
    }

    /// The agent's own headers, and those of the caller that the policy lets through.
    pub fn headers(&self, from_caller: &HeaderMap) -> HeaderMap {
        let mut headers = self.headers.clone();
        for name in self.forwarded.iter().filter(|name| !self.headers.contains_key(*name)) {
            for value in from_caller.get_all(name) {
                headers.append(name, value.clone());
            }
        }
        headers
    }
}

pub(crate) fn settable_header(name: &str) -> Result<HeaderName, String> {
    let name = HeaderName::try_from(name).map_err(|_| "this is not a header name".to_owned())?;
    if FRAMING_HEADERS.contains(&name.as_str()) {
        return Err(format!("`{name}` is set by Usher itself"));
    }
    Ok(name)
}
