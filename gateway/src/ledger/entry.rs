//! What the journal carries to the store.

use serde::{Deserialize, Serialize};

use super::{Outcome, Record};
use crate::notes::Note;

/// One line of the journal. It is written with a borrowed record.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry<R = Box<Record>> {
    Attempt(R),
    Choice(Choice),
    Note(Note),
}

impl Entry {
    /// The record, if this tells how an attempt really ended.
    pub(super) fn ending(&self) -> Option<&Record> {
        match self {
            Self::Attempt(record) if record.outcome != Outcome::Interrupted => Some(record),
            _ => None,
        }
    }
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
