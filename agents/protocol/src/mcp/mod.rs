//! MCP's results, and the names that callers see.

mod codec;
mod names;

pub use codec::{check_result, read_result, write_result};
pub use names::{Patterns, public_name};

/// The key of a request's `_meta` that says what its client can be asked for.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// The key of a request's `_meta` that asks for log messages.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
