//! What the journal carries to the store.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use usher_store::KvEntry;

use crate::record::{Outcome, Record};

/// As long as the result of a keyed request is kept.
const DAMAGED_ENTRY_LIFETIME: Duration = Duration::from_hours(24);

/// One line of the journal. It is written with a borrowed record.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry<R = Box<Record>> {
    Attempt(R),
    Choice(Choice),
    #[serde(rename = "note")]
    Kv(KvEntry),
}

impl Entry {
    /// The record, if this tells how an attempt really ended.
    pub(crate) fn ending(&self) -> Option<&Record> {
        match self {
            Self::Attempt(record) if record.outcome != Outcome::Interrupted => Some(record),
            _ => None,
        }
    }

    /// If a damaged line still shows its key, an entry for that key whose value cannot be decoded.
    /// Without it, a keyed request would run again.
    pub(crate) fn in_place_of_damaged(line: &[u8]) -> Option<Self> {
        let rest = line.strip_prefix(br#"{"note":{"key":""#)?;
        let key = str::from_utf8(rest.split(|byte| *byte == b'"').next()?).ok()?;
        Some(Self::Kv(KvEntry::new(key.to_owned(), &"damaged", DAMAGED_ENTRY_LIFETIME)))
    }
}

/// A routing choice that the request's text alone could not repeat.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choice {
    /// A hash of what the choice was made for.
    pub key: String,
    /// `agent` or `agent/skill`.
    pub target: String,
    pub at_ms: i64,
}
