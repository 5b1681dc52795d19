//! Restores by swapping the database's file.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use usher_ledger::recovery;
use usher_policies::Storage;
use usher_store::{Journals, Ownership, Store};

use super::{IS_RUNNING, Restored, draft_in, open_audit, replaced_suffix};

pub(super) async fn restore(config: &Path, storage: &Storage, backup: &Path) -> Result<Restored> {
    let _ownership = Ownership::try_take(&storage.path)?.context(IS_RUNNING)?;
    // A link to the database stays one.
    let file = storage.path.canonicalize().or_else(|_| std::path::absolute(&storage.path))?;
    let mut draft = draft_in(&file.with_file_name(""), backup).await?;
    let audit = open_audit(&mut draft, storage).await?;
    let replaced = open_replaced(storage).await;
    let report = draft.prepare(config, &audit, replaced.as_ref(), false).await?;
    drop((audit, replaced));

    let (_folder, ready) = draft.into_file().await?;
    let replaced =
        swap(&ready, &file).with_context(|| format!("cannot replace {}", file.display()))?;
    Ok(Restored { report, replaced })
}

/// With its journals folded in, as far as it allows.
async fn open_replaced(storage: &Storage) -> Option<Store> {
    let warn = |error: &anyhow::Error| {
        tracing::warn!(error = format!("{error:#}"), "the store that is being replaced is damaged");
    };
    if !storage.path.is_file() {
        return None;
    }
    let store = Store::open(storage).await.inspect_err(warn).ok()?;
    let settle =
        async { recovery::settle_all(&store, &Journals::of(&store, storage).await?).await };
    drop(settle.await.inspect_err(warn));
    Some(store)
}

/// Puts `ready` at `file`, and returns the new name of the database that was there.
fn swap(ready: &Path, file: &Path) -> io::Result<Option<PathBuf>> {
    let kept = with_suffix(file, &format!(".{}", replaced_suffix()));
    let old = fs::metadata(file).ok();
    if let Some(old) = &old {
        // Root may be restoring for the gateway's user. Any other user owns the new file as it is.
        drop(chown(ready, Some(old.uid()), Some(old.gid())));
        // Unlike a rename, this leaves no moment at which a gateway would start on an empty store.
        fs::hard_link(file, &kept).or_else(|_| fs::copy(file, &kept).map(drop))?;
    }
    // SQLite would apply the old write-ahead log to the new file.
    for suffix in ["-wal", "-shm"] {
        match fs::rename(with_suffix(file, suffix), with_suffix(&kept, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    fs::rename(ready, file)?;
    File::open(file.with_file_name(""))?.sync_all()?;
    Ok(old.map(|_| kept))
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
