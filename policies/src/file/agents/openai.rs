//! An agent's `openai` section.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_protocol::openai::Chat;
use usher_protocol::{CapField, Protocol};

use super::{BackendSection, Location};
use crate::backend::{AgentCredentials, AgentUrl, BackendConfig, Fault, ModelServer};

const PATH: &str = "/chat/completions";

/// An agent that speaks OpenAI chat completions.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenAiConfig {
    /// The base URL, usually ending in `/v1`.
    pub url: AgentUrl,
    /// The model to ask for, unless the caller names one of the agent's `models`.
    pub model: Option<String>,
    /// Sent as a bearer token.
    #[schemars(with = "Option<String>")]
    pub key: Option<SecretString>,
    /// More headers to send, such as Azure's `api-key`. Their values are treated as secrets.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The caller's headers to pass on. No others are, and credentials cannot be listed.
    #[serde(default)]
    pub forward_headers: Vec<String>,
    /// The field in which it reads an output cap. The default is
    /// `max_completion_tokens` for OpenAI's and Azure's hosts, and `max_tokens` elsewhere.
    pub max_tokens_field: Option<CapField>,
    /// Set to false for an agent that refuses `stream_options`. Its streams are then estimated.
    pub stream_usage: Option<bool>,
}

impl BackendSection for OpenAiConfig {
    fn protocol(&self) -> Protocol {
        Protocol::OpenAi
    }

    fn url(&self) -> Option<&AgentUrl> {
        Some(&self.url)
    }

    fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let url = at.url.unwrap_or(&self.url).ending_in(PATH);
        let base = url.expose().path().trim_end_matches(PATH);
        let host = url.expose().host_str().unwrap_or_default();
        let is_openai = [".openai.com", ".azure.com"].iter().any(|suffix| host.ends_with(suffix));
        let credentials =
            AgentCredentials::new(&url, self.key.as_ref(), &self.headers, &self.forward_headers)?;
        let server = ModelServer {
            api: &Chat,
            models_url: url.with_path(&format!("{base}/models")),
            cap_field: self.max_tokens_field.or(is_openai.then_some(CapField::MaxCompletionTokens)),
            required_cap: None,
            stream_usage: self.stream_usage.unwrap_or(true),
            url,
        };
        Ok((BackendConfig::Model(server), credentials))
    }
}
