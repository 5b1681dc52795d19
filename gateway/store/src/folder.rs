//! A process's local folder: journals, cached vectors and cards, the audit log's key, and locks.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use usher_policies::Storage;

#[derive(Debug, Clone)]
pub struct StateFolder(pub(crate) PathBuf);

/// The lock that lets a process keep a SQLite store's budgets in memory. It is released when the
/// last process that has this file open ends, however it ends.
pub struct Ownership(pub File);

pub(crate) fn try_lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Ownership {
    /// `None` if another process owns the store. The file must exist.
    pub fn try_take(sqlite: &Path) -> Result<Option<Self>> {
        let StateFolder(folder) = StateFolder::beside(sqlite);
        let locked = fs::create_dir_all(&folder).and_then(|()| try_lock(File::open(&folder)?));
        Ok(locked.with_context(|| format!("cannot lock {}", folder.display()))?.map(Self))
    }

    pub fn is_of(&self, sqlite: &Path) -> bool {
        let [held, wanted] = [self.0.metadata(), fs::metadata(StateFolder::beside(sqlite).0)]
            .map(|file| file.ok().map(|file| (file.dev(), file.ino())));
        held.is_some() && held == wanted
    }
}

/// Writes `path` whole or not at all, and makes its folder if need be.
pub fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}

impl StateFolder {
    pub fn of(storage: &Storage) -> Self {
        storage.state.clone().map_or_else(|| Self::beside(&storage.path), Self)
    }

    /// What each policy file of this machine's replicas last meant.
    pub fn policy_files(&self) -> PathBuf {
        self.0.join("policy-files")
    }

    /// `<sqlite>.state`.
    fn beside(sqlite: &Path) -> Self {
        // Two names for one database must lead to one lock.
        let mut path = sqlite.canonicalize().unwrap_or_else(|_| sqlite.to_owned()).into_os_string();
        path.push(".state");
        Self(path.into())
    }

    pub fn vectors(&self) -> PathBuf {
        self.0.join("vectors")
    }

    pub fn offers(&self) -> PathBuf {
        self.0.join("offers")
    }

    pub fn catalogues(&self) -> PathBuf {
        self.0.join("catalogues")
    }

    /// Where a restore to PostgreSQL works, and keeps the store that it replaces.
    pub fn restores(&self) -> PathBuf {
        self.0.join("restores")
    }

    pub fn audit_key(&self) -> PathBuf {
        self.0.join("audit.key")
    }

    pub fn audit_head(&self) -> PathBuf {
        self.0.join("audit.head")
    }
}
