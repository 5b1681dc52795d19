//! Finds the key that signs the audit log, and that every other secret is derived from.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use usher_store::{StateFolder, Store, new_key};

use super::Audit;

/// The key itself, in a store that an earlier release made for replicas with no `audit.key_file`.
pub const STORED_KEY: &str = "audit_key";
/// Something derived from it, by which replicas know that they have the same one.
pub(super) const KEY_PROOF: &str = "audit_key_proof";
pub const NEEDS_FILE: &str = "a PostgreSQL store needs `audit.key_file`, with the same key \
    on every replica. For a new store, make one with `(umask 077 && usher keys generate > audit.key)`";
const ANOTHER_KEY: &str = "`audit.key_file` does not hold the key that this store was written with";
const HOW_TO_MOVE: &str = "`usher audit move-key` moves the store's key to a file";
const SHORTEST_KEY: usize = 16;

/// The key in `key_file`, or else the one in the store. With neither, SQLite gets one on first use.
pub(super) async fn find(
    store: &Store,
    state: &StateFolder,
    key_file: Option<&Path>,
) -> Result<Vec<u8>> {
    let own = state.audit_key();
    fs::create_dir_all(own.with_file_name(""))?;
    match (key_file, store.setting(STORED_KEY, None).await?) {
        (Some(path), None) => read(path),
        (Some(path), Some(stored)) => {
            let key = read(path).context(HOW_TO_MOVE)?;
            ensure!(key == stored.as_bytes(), "{ANOTHER_KEY}; {HOW_TO_MOVE}");
            Ok(key)
        }
        (None, Some(stored)) => {
            tracing::warn!("the audit key is in the database that it protects; {HOW_TO_MOVE}");
            Ok(stored.into())
        }
        (None, None) => {
            let has_proof = store.setting(KEY_PROOF, None).await?.is_some();
            ensure!(!has_proof, "this store's key is in a file; name it in `audit.key_file`");
            ensure!(!store.is_shared(), NEEDS_FILE);
            if !own.exists() {
                write_new(&own, &new_key()?)?;
            }
            read(&own)
        }
    }
}

/// Writes the key that the store holds to `path`, and only then takes it out of the store.
pub async fn move_out(store: Arc<Store>, state: &StateFolder, path: &Path) -> Result<Audit> {
    let key = store.setting(STORED_KEY, None).await?.context("the store does not hold its key")?;
    write_new(path, &key)?;
    ensure!(read(path)? == key.as_bytes(), "{} exists, and holds another key", path.display());
    let audit = Audit::open(Arc::clone(&store), state, Some(path)).await?;
    let (name, proof) = audit.key_proof();
    store.setting(name, Some(proof)).await?;
    store.remove_setting(STORED_KEY).await?;
    Ok(audit)
}

/// Refuses a key that differs from the other replicas'. If it is now in a file, the store's copy is
/// deleted.
pub(super) async fn agree(store: &Store, proof: String, is_from_file: bool) -> Result<()> {
    let agreed = store.setting(KEY_PROOF, store.is_shared().then(|| proof.clone())).await?;
    ensure!(agreed.as_ref().is_none_or(|agreed| *agreed == proof), ANOTHER_KEY);
    if is_from_file && agreed.is_some() {
        store.remove_setting(STORED_KEY).await?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let read = || {
        let key = fs::read(path)?.trim_ascii().to_vec();
        ensure!(key.len() >= SHORTEST_KEY, "it is shorter than {SHORTEST_KEY} bytes");
        Ok(key)
    };
    read().with_context(|| format!("cannot read the audit log's key, {}", path.display()))
}

/// The file appears whole, readable by its owner alone. One that exists already stays.
fn write_new(path: &Path, key: &str) -> Result<()> {
    let write = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        writeln!(file, "{key}")?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => {
                Err(failure.error)
            }
            _ => fs::File::open(folder)?.sync_all(),
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
