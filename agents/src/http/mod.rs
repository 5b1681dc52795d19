//! HTTP to agents, on pooled connections, with every wait bounded.

mod client;
mod endpoint;
mod response;

use std::time::Duration;

pub use client::{Client, Connection, NoTrustRoots};
pub use endpoint::{AgentUrl, Endpoint};
pub use response::Response;

/// How long each phase of a call may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// Name lookup, the TCP connection and the TLS handshake.
    pub connect: Duration,
    /// From the start of the request to the first byte of the answer's body.
    pub first_byte: Duration,
    /// Between two pieces of the answer.
    pub idle: Duration,
    /// From the start of the request to the end of the answer.
    pub total: Duration,
}
