//! The `openai` section of an agent's policy.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::request::Field;
use crate::http::AgentUrl;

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

/// The two names of the output cap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CapField {
    /// Known to nearly every compatible server, but refused by OpenAI's reasoning models.
    MaxTokens,
    /// OpenAI's current name, which some compatible servers ignore.
    MaxCompletionTokens,
}

impl CapField {
    pub(super) fn other(self) -> Self {
        if self == Self::MaxTokens { Self::MaxCompletionTokens } else { Self::MaxTokens }
    }

    pub(super) fn field(self) -> Field {
        if self == Self::MaxTokens { Field::MaxTokens } else { Field::MaxCompletionTokens }
    }
}

impl OpenAiConfig {
    /// The name under which it reads a cap, if the policy or its host tells.
    pub(super) fn known_cap_field(&self) -> Option<CapField> {
        let host = self.url.expose().host_str().unwrap_or_default();
        let is_openai = [".openai.com", ".azure.com"].iter().any(|suffix| host.ends_with(suffix));
        self.max_tokens_field.or(is_openai.then_some(CapField::MaxCompletionTokens))
    }
}
