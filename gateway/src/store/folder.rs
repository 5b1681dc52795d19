//! The folder beside the database: the journal, cached vectors and cards, the audit log's key, and the lock.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// `<storage>.state`.
#[derive(Debug, Clone)]
pub(crate) struct StateFolder(PathBuf);

/// The right to write the journal and to keep budgets in memory. It ends with the process,
/// however that ends.
pub(crate) struct Ownership {
    _lock: File,
}

impl StateFolder {
    pub(crate) fn beside(storage: &Path) -> Self {
        // Two names for one database must lead to one lock.
        let mut path =
            storage.canonicalize().unwrap_or_else(|_| storage.to_owned()).into_os_string();
        path.push(".state");
        Self(path.into())
    }

    pub(crate) fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    pub(crate) fn vectors(&self) -> PathBuf {
        self.0.join("vectors")
    }

    pub(crate) fn offers(&self) -> PathBuf {
        self.0.join("offers")
    }

    pub(crate) fn audit_key(&self) -> PathBuf {
        self.0.join("audit.key")
    }

    pub(crate) fn audit_head(&self) -> PathBuf {
        self.0.join("audit.head")
    }

    /// `None` if another process owns the store.
    pub(crate) fn try_own(&self) -> anyhow::Result<Option<Ownership>> {
        let cannot_lock = || format!("cannot lock {}", self.0.display());
        fs::create_dir_all(&self.0).with_context(cannot_lock)?;
        let folder = File::open(&self.0).with_context(cannot_lock)?;
        match folder.try_lock() {
            Ok(()) => Ok(Some(Ownership { _lock: folder })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_lock),
        }
    }
}
