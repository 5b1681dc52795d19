//! Finds the key that signs the audit log, and that every other secret is derived from.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::auth::new_key;
use crate::store::{StateFolder, Store};

/// The key itself, where replicas have no file to share.
pub(crate) const STORED_KEY: &str = "audit_key";
/// Something derived from it, by which replicas know that they have the same one.
const KEY_PROOF: &str = "audit_key_proof";
const ANOTHER_KEY: &str = "`audit.key_file` does not hold the key that this store was written with";
const SHORTEST_KEY: usize = 16;

/// That of `key_file`, or else the store's, or else one that is made on first use.
pub(super) async fn find(
    store: &dyn Store,
    state: &StateFolder,
    key_file: Option<&Path>,
) -> Result<Vec<u8>> {
    let own = state.audit_key();
    fs::create_dir_all(own.with_file_name(""))?;
    if let Some(path) = key_file {
        let (key, stored) = (read(path)?, store.setting(STORED_KEY, None).await?);
        ensure!(stored.is_none_or(|stored| stored.as_bytes() == key), ANOTHER_KEY);
        return Ok(key);
    }
    // In this order, since a replica that starts at the same time stores its key before its proof.
    let has_proof = store.setting(KEY_PROOF, None).await?.is_some();
    let proposed = (store.is_shared() && !has_proof).then(new_key).transpose()?;
    match store.setting(STORED_KEY, proposed).await? {
        Some(key) => Ok(key.into()),
        None if has_proof => bail!("this store was written with `audit.key_file`; give that file"),
        None if own.exists() => read(&own),
        None => make(&own)
            .with_context(|| format!("cannot write {}", own.display()))
            .and_then(|()| read(&own)),
    }
}

/// Refuses a key that is not that of the other replicas. One that is now in a file leaves the store.
pub(super) async fn agree(store: &dyn Store, proof: String, is_from_file: bool) -> Result<()> {
    let agreed = store.setting(KEY_PROOF, store.is_shared().then(|| proof.clone())).await?;
    ensure!(agreed.as_ref().is_none_or(|agreed| *agreed == proof), ANOTHER_KEY);
    if is_from_file && agreed.is_some() {
        store.remove_setting(STORED_KEY).await?;
    }
    Ok(())
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let key = fs::read(path)?.trim_ascii().to_vec();
        ensure!(key.len() >= SHORTEST_KEY, "it is shorter than {SHORTEST_KEY} bytes");
        Ok(key)
    };
    read().with_context(|| format!("cannot read the audit log's key, {}", path.display()))
}

/// The file appears whole, readable by its owner alone. Of two processes, the first one's stays.
fn make(path: &Path) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    writeln!(file, "{}", new_key()?)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => {
            Err(failure.error.into())
        }
        _ => Ok(()),
    }
}
