//! The chain: each entry is signed together with the signature of the one before it.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::str::FromStr;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::Sha256;
use usher_store::StateFolder;

#[derive(Clone)]
pub struct AuditEntry {
    pub seq: i64,
    pub at_ms: i64,
    pub actor: Option<String>,
    pub action: String,
    /// A JSON object.
    pub detail: String,
    pub previous: String,
    pub(crate) mac: String,
}

impl AuditEntry {
    pub fn head(&self) -> Head {
        Head { seq: self.seq, mac: self.mac.clone() }
    }
}

/// An entry's number and signature, which vouch for all entries up to it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Head {
    pub seq: i64,
    pub(crate) mac: String,
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seq, self.mac)
    }
}

impl FromStr for Head {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read =
            |(seq, mac): (&str, &str)| Some(Self { seq: seq.parse().ok()?, mac: mac.to_owned() });
        text.trim()
            .split_once(':')
            .and_then(read)
            .ok_or("expected a head as the log gives it, such as 12:3fa9…")
    }
}

/// The key, and the latest head, which is kept outside the store.
pub(super) struct Chain {
    key: Hmac<Sha256>,
    head_file: PathBuf,
}

impl Chain {
    pub(super) fn new(key: &[u8], state: &StateFolder) -> anyhow::Result<Self> {
        Ok(Self { key: Hmac::new_from_slice(key)?, head_file: state.audit_head() })
    }

    /// JSON keeps the parts apart, and the first says what the signature is for.
    pub(super) fn sign(&self, parts: &serde_json::Value) -> String {
        hex::encode(self.key.clone().chain_update(parts.to_string()).finalize().into_bytes())
    }

    /// A value by which two keys can be compared without revealing either.
    pub(super) fn proof(&self) -> String {
        self.sign(&json!(["proof"]))
    }

    pub(super) fn mac_of(&self, entry: &AuditEntry) -> String {
        let AuditEntry { seq, at_ms, actor, action, detail, previous, .. } = entry;
        self.sign(&json!(["entry", seq, at_ms, actor, action, detail, previous]))
    }

    /// The head that was last saved, unless the file is missing or not ours. This blocks.
    pub(super) fn saved_head(&self) -> Option<Head> {
        let file = File::open(&self.head_file).ok()?;
        file.lock_shared().ok()?;
        self.read_head(&file)
    }

    fn read_head(&self, file: &File) -> Option<Head> {
        let text = io::read_to_string(file.take(1024)).ok()?;
        let (head, signature) = text.trim().split_once(' ')?;
        (signature == self.sign(&json!(["head", head]))).then(|| head.parse().ok())?
    }

    /// Signed, since every older head can be read in the store. This blocks.
    pub(super) fn save_head(&self, head: &Head) -> io::Result<()> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&self.head_file)?;
        // A command and the gateway may both be adding entries.
        file.lock()?;
        if self.read_head(&file).is_none_or(|saved| saved.seq < head.seq) {
            let line = format!("{head} {}\n", self.sign(&json!(["head", head.to_string()])));
            file.write_all_at(line.as_bytes(), 0)?;
            file.set_len(line.len() as u64)?;
            file.sync_data()?;
        }
        Ok(())
    }
}
