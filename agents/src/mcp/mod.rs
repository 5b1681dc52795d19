//! MCP servers, called through rmcp: over streamable HTTP, or as child processes.

mod agent;
mod call;
mod codec;
mod config;
mod http;
mod lists;
mod names;
mod post;
mod session;
mod sessions;
mod tap;

pub(crate) use agent::Place;
pub use agent::{HeldSession, McpAgent, SessionOwner};
pub use call::{Call, Question, Step};
pub use codec::{check_result, read_result, write_result};
pub use config::{McpConfig, SessionScope};
pub use names::{Patterns, public_name};
pub use session::Session;

/// The key of a request's `_meta` that says what its client can be asked for.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// The key of a request's `_meta` that asks for log messages.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
