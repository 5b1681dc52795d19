//! MCP servers, called through rmcp: over streamable HTTP or HTTP+SSE, or as child processes.

mod backend;
mod call;
mod http;
mod lists;
mod post;
mod process_group;
mod repair;
mod request;
mod session;
mod sessions;
mod sse;
mod tap;

pub(crate) use self::backend::McpBackend;
use self::request::ServerMessage;
use self::session::Session;
