//! Settings for retention, tracing and budget alerts.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use secrecy::SecretString;

use crate::Percent;
use crate::backend::AgentUrl;

/// How long each kind of record is kept.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// Single calls and requests.
    pub ledger: Duration,
    /// Recorded text, also once recording is off.
    pub text: Duration,
    /// The audit log.
    pub audit: Duration,
}

/// An OpenTelemetry collector.
#[derive(Clone, PartialEq)]
pub struct Collector {
    /// Where traces are posted.
    pub url: AgentUrl,
    /// Headers to send, which may hold a key.
    pub headers: HashMap<String, String>,
    /// The share of new traces to keep.
    pub sample: Percent,
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Collector({})", self.url)
    }
}

/// A webhook for budget thresholds.
#[derive(Debug)]
pub struct Alerts {
    /// Where to post.
    pub url: AgentUrl,
    /// The key that signs each post.
    pub secret: Option<SecretString>,
    /// The shares of a budget at which to post.
    pub thresholds: Vec<Percent>,
}
