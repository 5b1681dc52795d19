//! A service whose OpenAPI document makes a tool of each operation.

use std::sync::Arc;

use serde_json::Value;
use usher_protocol::mcp::Patterns;
use usher_protocol::openapi::Service;

use super::{AgentCredentials, AgentUrl};
use crate::yaml::read_document;

/// Where it is, and what it offers.
#[derive(Debug, PartialEq)]
pub struct OpenApiService {
    /// What each operation's path is added to. The document's own `servers` are never used.
    pub url: AgentUrl,
    /// Its document.
    pub spec: Spec,
    /// The operations to offer. By default, those of safe methods.
    pub tools: Patterns,
}

/// An OpenAPI document.
#[derive(Debug, PartialEq)]
pub enum Spec {
    /// A file, which was read with the policy.
    Read(Arc<Service>),
    /// A URL, which is fetched like an agent's card.
    Published(AgentUrl),
}

/// Reads a document in JSON or YAML. An error is the cause.
pub fn read_spec(
    text: &str,
    tools: &Patterns,
    credentials: &AgentCredentials,
) -> Result<Service, String> {
    let text = text.trim_start_matches('\u{feff}');
    let document: Value = match serde_json::from_str(text) {
        Ok(document) => document,
        Err(error) if text.trim_start().starts_with('{') => {
            return Err(format!("this is not JSON: {error}"));
        }
        Err(_) => read_document(text)
            .map_err(|cause| format!("this is neither JSON nor YAML: {cause:.200}"))?,
    };
    Service::read(&document, tools, &credentials.header_names())
}
