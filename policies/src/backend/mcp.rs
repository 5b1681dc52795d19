//! How an MCP server is reached, and who shares a session with it.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use semver::VersionReq;
use serde::Deserialize;
use usher_protocol::mcp::Patterns;

use super::AgentUrl;

/// An MCP server.
#[derive(Debug, PartialEq)]
pub struct McpServer {
    /// Where it is.
    pub transport: McpTransport,
    /// The tools that anyone may use.
    pub tools: Patterns,
    /// Its versions that may be used.
    pub versions: Option<VersionReq>,
    /// Who shares a session with it.
    pub scope: SessionScope,
    /// The most sessions at once.
    pub max_sessions: usize,
    /// How long a session lasts after its last call.
    pub session_idle: Duration,
}

/// Where an MCP server is.
#[derive(Debug, PartialEq)]
pub enum McpTransport {
    /// Streamable HTTP.
    Http(AgentUrl),
    /// A child process, over stdio.
    Child(Program),
}

/// A program to run.
#[derive(Debug)]
pub struct Program {
    /// Its name and its arguments.
    pub words: Vec<SecretString>,
    /// Its own variables.
    pub env: Vec<(String, SecretString)>,
    /// Where it runs.
    pub folder: PathBuf,
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        fn exposed(program: &Program) -> (Vec<&str>, Vec<(&String, &str)>) {
            let env = program.env.iter().map(|(name, value)| (name, value.expose_secret()));
            (program.words.iter().map(ExposeSecret::expose_secret).collect(), env.collect())
        }
        self.folder == other.folder && exposed(self) == exposed(other)
    }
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
