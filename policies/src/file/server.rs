//! The sections about the gateway process itself.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ByteCount, Wait};

/// How much the gateway holds at once.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CapacitySection {
    /// The largest request, whole answer or stream event. The default is 32MiB.
    pub max_body: Option<ByteCount>,
    /// The most that all request bodies may take together. The default is 512MiB, or
    /// `max_body` if that is more.
    pub max_buffered: Option<ByteCount>,
    /// The most open connections from callers. The default is 10000.
    pub max_connections: Option<NonZeroU32>,
}

/// How long the gateway waits.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeoutsSection {
    /// For a connection to an agent. The default is 5s.
    pub connect: Option<Wait>,
    /// For the first byte of an agent's answer. The default is 5min.
    pub first_byte: Option<Wait>,
    /// Between two pieces of an agent's answer. The default is 2min.
    pub idle: Option<Wait>,
    /// For the whole of an agent's answer. The default is 1h.
    pub total: Option<Wait>,
    /// For a caller to send its request, or to take a piece of the answer. The default is 30s.
    pub caller: Option<Wait>,
    /// Before a comment is sent on a quiet stream. The default is 15s.
    pub keep_alive: Option<Wait>,
    /// For calls in flight after SIGTERM. The default is 30s.
    pub drain: Option<Wait>,
}

/// One agent's exceptions to the gateway's `timeouts`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentTimeouts {
    /// For a connection.
    pub connect: Option<Wait>,
    /// For the first byte of the answer.
    pub first_byte: Option<Wait>,
    /// Between two pieces of the answer.
    pub idle: Option<Wait>,
    /// For the whole answer.
    pub total: Option<Wait>,
}
