//! An agent's `openai` section.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_protocol::openai::Chat;
use usher_protocol::openai::responses::Responses;
use usher_protocol::{CapField, Protocol};

use super::{BackendSection, Location};
use crate::backend::{AgentCredentials, AgentUrl, BackendConfig, Fault, ModelServer};

const CHAT_PATH: &str = "/chat/completions";
const RESPONSES_PATH: &str = "/responses";
const EMBEDDINGS_PATH: &str = "/embeddings";

/// An agent that speaks one of OpenAI's APIs.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenAiConfig {
    /// The base URL, usually ending in `/v1`.
    pub url: AgentUrl,
    /// The API in which it is asked for answers.
    #[serde(default)]
    pub api: OpenAiApi,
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
    /// Set to false never to ask for a stream's usage. By default Usher asks until the agent refuses.
    pub stream_usage: Option<bool>,
}

/// OpenAI's two APIs for answers.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OpenAiApi {
    /// Chat completions.
    #[default]
    Chat,
    /// Responses.
    Responses,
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
        let given = at.url.unwrap_or(&self.url);
        let path = given.expose().path().trim_end_matches('/');
        // People also paste the whole URL of a request.
        let mut endings = [CHAT_PATH, RESPONSES_PATH, EMBEDDINGS_PATH].into_iter();
        let base = endings.find_map(|ending| path.strip_suffix(ending)).unwrap_or(path);
        let under_base = |ending| given.with_path(&format!("{base}{ending}"));
        let host = given.expose().host_str().unwrap_or_default();
        let is_openai = [".openai.com", ".azure.com"].iter().any(|suffix| host.ends_with(suffix));
        let credentials =
            AgentCredentials::new(given, self.key.as_ref(), &self.headers, &self.forward_headers)?;
        let chat = ModelServer {
            api: &Chat,
            url: under_base(CHAT_PATH),
            models_url: under_base("/models"),
            embeddings_url: Some(under_base(EMBEDDINGS_PATH)),
            cap_field: self.max_tokens_field.or(is_openai.then_some(CapField::MaxCompletionTokens)),
            required_cap: None,
            stream_usage: self.stream_usage.unwrap_or(true),
        };
        let server = match self.api {
            OpenAiApi::Chat => chat,
            OpenAiApi::Responses => ModelServer {
                api: &Responses,
                url: under_base(RESPONSES_PATH),
                cap_field: Some(CapField::MaxOutputTokens),
                ..chat
            },
        };
        Ok((BackendConfig::Model(server), credentials))
    }
}
