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
    /// The model to ask for. Without it, the caller's `model` is passed on.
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
    /// The field in which Usher sends an output cap of its own. The default is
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
    pub(super) fn field(self) -> Field {
        if self == Self::MaxTokens { Field::MaxTokens } else { Field::MaxCompletionTokens }
    }
}

impl OpenAiConfig {
    pub(super) fn cap_field(&self) -> CapField {
        let host = self.url.expose().host_str().unwrap_or_default();
        let is_openai = [".openai.com", ".azure.com"].iter().any(|suffix| host.ends_with(suffix));
        let usual = if is_openai { CapField::MaxCompletionTokens } else { CapField::MaxTokens };
        self.max_tokens_field.unwrap_or(usual)
    }
}
