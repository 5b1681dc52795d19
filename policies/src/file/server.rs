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
    /// The most memory that all requests may take together, decoded or not. Answers may take as
    /// much again. The default is 512MiB, or less in a small container, and at least `max_body`.
    pub max_buffered: Option<ByteCount>,
    /// The most open connections from callers. The default is 10000, or less in a small container.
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

/// When an agent's endpoint is taken out, and how often agents are looked at.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthSection {
    /// The failures in a row after which an endpoint rests, or is taken out. The default is 3.
    pub failures: Option<NonZeroU32>,
    /// How often an endpoint that is out is probed, and how long one rests. The default is 30s.
    pub probe_every: Option<Wait>,
    /// How often an A2A card or an MCP server's lists are read again, and any other idle endpoint is connected to. The default is 30s.
    pub refresh_every: Option<Wait>,
}

/// What Usher's A2A card says of it.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CardSection {
    /// The default is Usher.
    pub name: Option<String>,
    /// What its agents are for, in a sentence that anyone may read.
    pub description: Option<String>,
    /// Set to false for a card that has only the fields of A2A 1.0, as its schema requires. Clients of
    /// 0.3 cannot read that.
    pub legacy_fields: Option<bool>,
}
