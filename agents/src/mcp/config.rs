//! The `mcp` section of an agent's policy.

use std::num::NonZeroU32;

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use crate::http::AgentUrl;

/// An MCP server. It needs one of `url` and `command`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpConfig {
    /// Where it serves streamable HTTP, usually ending in `/mcp`.
    pub url: Option<AgentUrl>,
    /// A program and its arguments, to run in the policy's folder and speak to over stdio.
    #[schemars(with = "Option<Vec<String>>")]
    pub command: Option<Vec<SecretString>>,
    /// The program's environment, besides `PATH`, `HOME`, `LANG` and `TMPDIR`.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub env: IndexMap<String, SecretString>,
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
    /// The tools that anyone may use, where `*` stands for any text. The default is all.
    #[serde(default, deserialize_with = "crate::blank_means_none")]
    pub tools: Option<Vec<String>>,
    /// The server's versions that may be used, such as `>=1.2, <2`.
    pub versions: Option<String>,
    /// Who shares a session with it, or a copy of its `command`.
    #[serde(default)]
    pub sessions: SessionScope,
    /// The most sessions at once. The default is 32 for a `command`, and 1,000 for a `url`.
    pub max_sessions: Option<NonZeroU32>,
    /// How long a session lasts after its last call. The default is 30min.
    pub session_idle: Option<String>,
}

/// Who shares a session with an MCP server, and so any state that the server keeps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SessionScope {
    /// Each end user of each caller has one.
    #[default]
    User,
    /// The end users of one caller share one.
    Caller,
    /// Everyone shares one.
    Shared,
}
