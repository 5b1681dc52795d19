//! An agent's `a2a` section.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_protocol::Protocol;

use super::{BackendSection, Location};
use crate::backend::{AgentCredentials, AgentUrl, BackendConfig, Fault};

/// An agent that speaks A2A 1.0 or 0.3, over JSON-RPC.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct A2aConfig {
    /// Its base URL, or the URL of its card.
    pub url: AgentUrl,
    /// Sent as a bearer token.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// More headers to send. Their values are treated as secrets.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The caller's headers to pass on. No others are, and credentials cannot be listed.
    #[serde(default)]
    pub forward_headers: Vec<String>,
}

impl BackendSection for A2aConfig {
    fn protocol(&self) -> Protocol {
        Protocol::A2a
    }

    fn url(&self) -> Option<&AgentUrl> {
        Some(&self.url)
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let url = at.url.unwrap_or(&self.url);
        let credentials =
            AgentCredentials::new(url, self.key.as_ref(), &self.headers, &self.forward_headers)?;
        Ok((BackendConfig::A2a(url.clone()), credentials))
    }
}
