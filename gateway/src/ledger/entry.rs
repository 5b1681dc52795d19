//! What the journal carries to the store.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Outcome, Record};
use crate::notes::Note;

/// As long as the result of a keyed request is kept.
const DAMAGED_NOTE_LIFETIME: Duration = Duration::from_hours(24);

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

    /// For a line that cannot be decoded, but still shows which note it was: a note that cannot be
    /// decoded either. With none, a keyed request would run again.
    pub(super) fn in_place_of_damaged(line: &[u8]) -> Option<Self> {
        let rest = line.strip_prefix(br#"{"note":{"key":""#)?;
        let key = str::from_utf8(rest.split(|byte| *byte == b'"').next()?).ok()?;
        Some(Self::Note(Note::new(key.to_owned(), &"damaged", DAMAGED_NOTE_LIFETIME)))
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
