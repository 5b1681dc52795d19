//! The ways in which a call to an agent fails.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use crate::rpc::RpcError;

/// Why a call to an agent gave no complete answer. No variant holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    /// The request never got to the agent.
    #[error("could not be reached: {0}")]
    Unreachable(String),
    /// The agent took too long.
    #[error("{0} within {1:?}")]
    TimedOut(Wait, Duration),
    /// The agent answered with an error status.
    #[error("answered with status {}", .0.status.as_u16())]
    Refused(Box<Refusal>),
    /// The agent accepted the request and then reported an error in its answer.
    #[error("reported an error: {0}")]
    Reported(String),
    /// The connection ended before the protocol's end marker.
    #[error("closed the connection before its answer was complete")]
    Cut,
    /// The answer broke the protocol, or a limit on its size.
    #[error("sent an answer that cannot be used: {0}")]
    Unusable(String),
    /// The agent answered with a JSON-RPC error.
    #[error("answered with error {}: {}", .0.code, .0.message)]
    Rpc(Box<RpcError>),
    /// The agent is not one that the policy allows.
    #[error("is not used: its version `{version}` is outside `{allowed}`")]
    Unsupported {
        /// The one that it reports.
        version: String,
        /// The policy's range.
        allowed: String,
    },
}

impl AgentError {
    /// Whether the request provably never got to the agent.
    pub fn is_unsent(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_) | Self::TimedOut(Wait::Connect, _) | Self::Unsupported { .. }
        )
    }

    /// Whether this speaks against the endpoint, and not against the one request.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Refused(refusal) => {
                refusal.status.is_server_error() && refusal.status != StatusCode::LOOP_DETECTED
            }
            _ => !matches!(self, Self::Reported(_) | Self::Rpc(_)),
        }
    }

    /// The cause, without the agent's own words, which may quote a request.
    pub fn for_log(&self) -> String {
        match self {
            Self::Reported(_) => "reported an error".to_owned(),
            Self::Rpc(error) => format!("answered with error {}", error.code),
            _ => self.to_string(),
        }
    }
}

/// An agent's own error reply.
#[derive(Debug)]
pub struct Refusal {
    /// The status that the agent chose.
    pub status: StatusCode,
    /// Those of its headers that say whether and when to try again.
    pub retry_headers: HeaderMap,
    /// The reply as an OpenAI error object, with the agent's credentials blanked out.
    pub body: Bytes,
}

/// What a call was waiting for when it timed out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Name lookup, the TCP connection or the TLS handshake.
    Connect,
    /// The start of the answer.
    FirstByte,
    /// More of an answer that had started.
    Idle,
    /// The end of the answer.
    Total,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "did not accept a connection",
            Self::FirstByte => "did not start its answer",
            Self::Idle => "sent nothing more",
            Self::Total => "did not finish its answer",
        })
    }
}
