//! What the journal carries to the store.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Record;

/// One line of the journal. It is written with a borrowed record.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry<R = Box<Record>> {
    Attempt(R),
    Choice(Choice),
    CloseCall(CloseCall),
}

/// A routing choice that the request's text alone could not repeat.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// A hash of what the choice was made for.
    pub(crate) key: String,
    /// `agent` or `agent/skill`.
    pub(crate) target: String,
    pub(crate) at_ms: i64,
}

/// Two skills that fitted one request about equally. The request's text is not kept.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct CloseCall {
    pub(crate) request_id: Arc<str>,
    pub(crate) at_ms: i64,
    pub(crate) caller: Arc<str>,
    pub(crate) stage: String,
    /// Each as `agent/skill`, with its score.
    pub(crate) best: (String, f32),
    pub(crate) next: (String, f32),
}
