//! MCP servers, called through rmcp: over streamable HTTP, or as child processes.

mod agent;
mod call;
mod codec;
mod config;
mod http;
mod lists;
mod names;
mod session;
mod tap;

pub use agent::McpAgent;
pub(crate) use agent::Place;
pub use call::{Call, Question, Step};
pub use codec::{read_result, write_result};
pub use config::McpConfig;
pub use names::{Patterns, public_name};
pub use session::Session;

/// The key of a request's `_meta` that says what its client can be asked for.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// The key of a request's `_meta` that asks for log messages.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
