//! An agent's `mcp` section.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use semver::VersionReq;
use serde::Deserialize;
use usher_protocol::Protocol;
use usher_protocol::mcp::Patterns;

use super::{BackendSection, Location};
use crate::Wait;
use crate::backend::{
    AgentCredentials, AgentUrl, BackendConfig, Fault, McpServer, McpTransport, Program,
    SessionScope,
};

const USUAL_MAX_CHILDREN: usize = 32;
const USUAL_MAX_HTTP_SESSIONS: usize = 1000;
const USUAL_SESSION_IDLE: Duration = Duration::from_mins(30);

/// An MCP server. It needs one of `url` and `command`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpConfig {
    /// Where it serves streamable HTTP or HTTP+SSE, usually ending in `/mcp` or `/sse`.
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
    #[serde(default, deserialize_with = "crate::file::blank_means_none")]
    pub tools: Option<Vec<String>>,
    /// Whether Usher refuses arguments that do not match a tool's own schema. By default the server
    /// decides.
    #[serde(default)]
    pub check_arguments: bool,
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

impl BackendSection for McpConfig {
    fn protocol(&self) -> Protocol {
        Protocol::Mcp
    }

    fn url(&self) -> Option<&AgentUrl> {
        self.url.as_ref()
    }

    fn tools(&self) -> Patterns {
        Patterns(self.tools.clone())
    }

    fn checks_arguments(&self) -> bool {
        self.check_arguments
    }

    fn compile(&self, at: Location<'_>) -> Result<(BackendConfig, AgentCredentials), Fault> {
        let idle = self.session_idle.as_deref().map(str::parse::<Wait>).transpose();
        let idle = idle.map_err(|cause| ("session_idle", cause.to_owned()))?;
        let (transport, credentials) = self.transport(at)?;
        let versions = self.versions.as_deref().map(VersionReq::parse).transpose();
        let expected = "expected a range such as `>=1.2, <2`";
        let server = McpServer {
            tools: self.tools(),
            versions: versions.map_err(|_| ("versions", expected.to_owned()))?,
            scope: self.sessions,
            max_sessions: match (self.max_sessions, &transport) {
                (Some(most), _) => most.get() as usize,
                (None, McpTransport::Http(_)) => USUAL_MAX_HTTP_SESSIONS,
                (None, McpTransport::Child(_)) => USUAL_MAX_CHILDREN,
            },
            session_idle: idle.map_or(USUAL_SESSION_IDLE, |wait| wait.0),
            transport,
        };
        Ok((BackendConfig::Mcp(Arc::new(server)), credentials))
    }
}

impl McpConfig {
    fn transport(&self, at: Location<'_>) -> Result<(McpTransport, AgentCredentials), Fault> {
        let fault = |key, cause: &str| Err((key, cause.to_owned()));
        let Self { key, headers, forward_headers, env, .. } = self;
        let has_headers = key.is_some() || !headers.is_empty() || !forward_headers.is_empty();
        match (at.url.or(self.url.as_ref()), &self.command) {
            (Some(_), None) if !env.is_empty() => {
                fault("env", "only a `command` has an environment")
            }
            (Some(url), None) => {
                let credentials =
                    AgentCredentials::new(url, key.as_ref(), headers, forward_headers)?;
                Ok((McpTransport::Http(url.clone()), credentials))
            }
            (None, Some(_)) if has_headers => {
                fault("command", "a `command` takes no key or headers; use `env`")
            }
            (None, Some(words)) if !words.is_empty() => {
                let logins = words.iter().filter_map(|word| {
                    Some(word.expose_secret().split_once("://")?.1.rsplit_once('@')?.0)
                });
                let mut credentials = AgentCredentials::default();
                for secret in env.values().map(ExposeSecret::expose_secret).chain(logins) {
                    credentials.secrets.add(secret);
                }
                let env = env.clone().into_iter().collect();
                let program = Program { words: words.clone(), env, folder: at.folder.to_owned() };
                Ok((McpTransport::Child(program), credentials))
            }
            _ => fault("command", "give exactly one of `url` and `command`"),
        }
    }
}
