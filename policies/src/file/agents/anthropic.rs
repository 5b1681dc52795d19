//! An agent's `anthropic` section.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_protocol::anthropic::{Messages, VERSION, VERSION_HEADER};
use usher_protocol::{CapField, Protocol};

use super::{BackendSection, Location};
use crate::backend::{AgentCredentials, AgentUrl, BackendConfig, Fault, ModelServer};

const PATH: &str = "/v1/messages";
/// The API takes no request without a cap. This is lowered for a model that refuses it.
const USUAL_CAP: u64 = 64_000;

/// An agent that speaks Anthropic's Messages API.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnthropicConfig {
    /// The base URL, such as `https://api.anthropic.com`.
    pub url: AgentUrl,
    /// The model to ask for, unless the caller names one of the agent's `models`.
    pub model: Option<String>,
    /// Sent as `x-api-key`.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// More headers to send. Their values are treated as secrets.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The caller's headers to pass on. Only `anthropic-beta` is passed on unasked.
    #[serde(default)]
    pub forward_headers: Vec<String>,
}

impl BackendSection for AnthropicConfig {
    fn protocol(&self) -> Protocol {
        Protocol::Anthropic
    }

    fn url(&self) -> Option<&AgentUrl> {
        Some(&self.url)
    }

    fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let given = at.url.unwrap_or(&self.url);
        let path = given.expose().path().trim_end_matches('/');
        // People also write the base as they would for OpenAI, with its version.
        let base = path.strip_suffix(PATH).or(path.strip_suffix("/v1")).unwrap_or(path);

        let key = self.key.clone().map(|key| ("x-api-key".to_owned(), key));
        let version = (VERSION_HEADER.to_owned(), VERSION.into());
        let headers = key.into_iter().chain([version]).chain(self.headers.clone()).collect();
        let credentials = AgentCredentials::new(given, None, &headers, &self.forward_headers)?;
        let server = ModelServer {
            api: &Messages,
            url: given.with_path(&format!("{base}{PATH}")),
            models_url: given.with_path(&format!("{base}/v1/models")),
            embeddings_url: None,
            cap_field: Some(CapField::MaxTokens),
            required_cap: Some(USUAL_CAP),
            stream_usage: true,
        };
        Ok((BackendConfig::Model(server), credentials))
    }
}
