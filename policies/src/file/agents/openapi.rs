//! An agent's `openapi` section.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_protocol::Protocol;
use usher_protocol::mcp::Patterns;

use super::{BackendSection, Location};
use crate::backend::{
    AgentCredentials, AgentUrl, BackendConfig, Fault, OpenApiService, Spec, read_spec,
};

/// A service whose operations are offered as tools.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenApiConfig {
    /// Its OpenAPI 3.0 or 3.1 document, in JSON or YAML: a file, relative to the policy, or a URL.
    pub spec: String,
    /// What each operation's path is added to, in place of the document's `servers`.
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
    /// The operations to offer, where `*` stands for any text. The default is each `GET` and `HEAD`.
    #[serde(default, deserialize_with = "crate::file::blank_means_none")]
    pub tools: Option<Vec<String>>,
    /// Whether Usher refuses arguments that do not match the document. By default the service decides.
    #[serde(default)]
    pub check_arguments: bool,
}

impl BackendSection for OpenApiConfig {
    fn protocol(&self) -> Protocol {
        Protocol::OpenApi
    }

    fn url(&self) -> Option<&AgentUrl> {
        Some(&self.url)
    }

    fn tools(&self) -> Patterns {
        Patterns(self.tools.clone())
    }

    fn checks_arguments(&self) -> bool {
        self.check_arguments
    }

    fn file(&self) -> Option<(&'static str, &str)> {
        (!self.spec.contains("://")).then_some(("spec", &self.spec))
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let url = at.url.unwrap_or(&self.url).clone();
        let credentials =
            AgentCredentials::new(&url, self.key.as_ref(), &self.headers, &self.forward_headers)?;
        let tools = self.tools();
        let spec = match at.file {
            Some(text) => read_spec(text, &tools, &credentials).map(Arc::new).map(Spec::Read),
            None => self.spec.parse().map(Spec::Published).map_err(str::to_owned),
        };
        let service = OpenApiService { url, spec: spec.map_err(|cause| ("spec", cause))?, tools };
        Ok((BackendConfig::OpenApi(Arc::new(service)), credentials))
    }
}
