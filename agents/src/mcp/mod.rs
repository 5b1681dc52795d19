//! MCP servers, called through rmcp: over streamable HTTP, or as child processes.

mod backend;
mod call;
mod http;
mod lists;
mod post;
mod prepare;
mod request;
mod session;
mod sessions;
mod tap;

pub(crate) use self::backend::McpBackend;
use self::request::ServerMessage;
use self::session::Session;
