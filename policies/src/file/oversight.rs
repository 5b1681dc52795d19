//! The sections about what is kept, and who is told.

use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;
use usher_router_config::OneOrMany;

use crate::backend::AgentUrl;
use crate::{Age, Percent};

/// Keeping the text of requests and replies.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct RecordingSection {
    /// The default is false.
    pub enabled: bool,
    /// How long the text is kept. The default is 7d.
    pub retention: Option<Age>,
}

/// The record of single calls.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LedgerSection {
    /// How long single calls and requests are kept. The default is 90d. Totals are kept for good.
    pub retention: Option<Age>,
}

/// The log of admin actions and refusals.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditSection {
    /// How long entries are kept. The default is 90d.
    pub retention: Option<Age>,
    /// The file, relative to this one, whose content keys the chain. The default is one that Usher
    /// makes beside the store. A change needs a restart.
    pub key_file: Option<String>,
}

/// An OpenTelemetry collector that takes traces as OTLP over HTTP. A change needs a restart.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TelemetrySection {
    /// Its base URL, such as http://127.0.0.1:4318.
    pub url: AgentUrl,
    /// Headers to send to it. Their values are treated as secrets.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, String>")]
    pub headers: IndexMap<String, SecretString>,
    /// The share of new traces to keep. The default is 100%. A caller's own choice is followed.
    pub sample: Option<Percent>,
}

/// A webhook that is told when a budget passes a threshold.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AlertsSection {
    /// Where to post.
    pub url: AgentUrl,
    /// The key that signs each post.
    #[schemars(with = "Option<String>")]
    pub secret: Option<SecretString>,
    /// The shares of a budget at which to post. The default is 80% and 95%.
    pub at: Option<OneOrMany<Percent>>,
}
