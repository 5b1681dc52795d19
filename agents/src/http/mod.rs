//! HTTP to agents, on pooled connections, with every wait bounded.

pub mod tls;

mod client;
mod credentials;
mod endpoint;
mod idle;
mod response;
mod tls_fault;

use std::time::Duration;

use tokio::time::Instant;

pub(crate) use client::POOL_IDLE_TIME;
pub use client::{Client, Connection, NoTrustRoots};
pub use credentials::{CREDENTIAL_HEADERS, Fault};
pub(crate) use credentials::{Credentials, RETRY_HEADERS};
pub use endpoint::{AgentUrl, Endpoint};
pub use response::Response;
pub(crate) use tls_fault::certificate_fault;

use crate::buffer::{Buffer, BufferLimits, BufferPool};
use crate::{AgentError, Wait};

/// The most that a request which does no work may take. A package runner needs much of it to start.
const BRIEF: Duration = Duration::from_secs(30);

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

impl Timeouts {
    /// The same bound on every phase.
    pub fn all(wait: Duration) -> Self {
        Self { connect: wait, first_byte: wait, idle: wait, total: wait }
    }

    /// When the wait for more of an answer ends, and which of these bounds that is.
    pub(crate) fn next(&self, started: Instant, has_begun: bool) -> (Instant, Wait, Duration) {
        let phase = match has_begun {
            true => (Instant::now() + self.idle, Wait::Idle, self.idle),
            false => (started + self.first_byte, Wait::FirstByte, self.first_byte),
        };
        let end = started + self.total;
        if end < phase.0 { (end, Wait::Total, self.total) } else { phase }
    }
}

/// What a request to an agent draws on, and its bounds.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    /// The connections.
    pub client: &'a Client,
    /// The agent's own certificates, if it has any.
    pub tls: Option<&'a tls::ClientTls>,
    /// How long each phase may take.
    pub timeouts: Timeouts,
    /// Counts what answers hold.
    pub buffers: &'a BufferPool,
    /// How much they may hold.
    pub limits: BufferLimits,
}

impl<'a> Line<'a> {
    /// Takes a pooled connection to `endpoint`, or opens one.
    pub async fn connect(self, endpoint: &'a Endpoint) -> Result<Connection<'a>, AgentError> {
        self.client.connect_with(endpoint, self.tls, self.timeouts).await
    }

    /// Room for one answer.
    pub fn buffer(&self) -> Buffer {
        self.buffers.buffer(self.limits)
    }

    pub(crate) fn briefly(self) -> Self {
        Self {
            timeouts: Timeouts { total: self.timeouts.total.min(BRIEF), ..self.timeouts },
            ..self
        }
    }
}
