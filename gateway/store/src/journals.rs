//! Where a store's journals are, and which process has each.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use usher_policies::Storage;

use crate::folder::{StateFolder, try_lock};
use crate::store::Store;

/// How many processes may share one folder.
const MAX_JOURNALS: usize = 256;

/// The path of the first journal. The others have a number after it.
#[derive(Clone)]
pub struct Journals(PathBuf);

/// The lock on one journal. The locked file beside it names the process whose records it holds.
pub struct JournalPlace {
    pub folder: PathBuf,
    owner: File,
}

impl Journals {
    /// A folder that is not a SQLite file's own may serve several stores. A journal's name then
    /// includes its store's id, so that no store is charged another's calls.
    pub async fn of(store: &Store, storage: &Storage) -> Result<Self> {
        let mut name = "journal".to_owned();
        if storage.state.is_some() {
            let id = store.setting("store_id", Some(format!("{:016x}", getrandom::u64()?))).await?;
            name = format!("{name}-{}", id.unwrap_or_default());
        }
        Ok(Self(StateFolder::of(storage).0.join(name)))
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let numbered = |number| {
            let mut path = self.0.clone().into_os_string();
            path.push(format!("-{number}"));
            path.into()
        };
        [self.0.clone()].into_iter().chain((2..=MAX_JOURNALS).map(numbered))
    }

    /// Locks the first journal that no running process holds.
    pub fn take_free(&self) -> Result<JournalPlace> {
        let free = self.folders().find_map(|folder| JournalPlace::try_take(folder).transpose());
        free.with_context(|| format!("{MAX_JOURNALS} processes are using {}", self.0.display()))?
    }

    /// Locks every existing journal that no running process holds.
    pub fn take_left(&self) -> Result<Vec<JournalPlace>> {
        let existing = self.folders().take_while(|folder| folder.is_dir());
        existing.filter_map(|folder| JournalPlace::try_take(folder).transpose()).collect()
    }
}

impl JournalPlace {
    fn try_take(folder: PathBuf) -> Result<Option<Self>> {
        let take = || {
            fs::create_dir_all(&folder)?;
            let mut options = File::options();
            options.read(true).write(true).create(true).truncate(false);
            try_lock(options.open(folder.with_extension("owner"))?)
        };
        let owner =
            take().with_context(|| format!("cannot open the journal in {}", folder.display()))?;
        Ok(owner.map(|owner| Self { folder, owner }))
    }

    /// The id of the process that used it last, unless that has been retired.
    pub fn owner(&self) -> io::Result<String> {
        let mut id = [0; 64];
        let length = self.owner.read_at(&mut id, 0)?;
        Ok(String::from_utf8_lossy(&id[..length]).into_owned())
    }

    pub fn set_owner(&self, id: &str) -> io::Result<()> {
        self.owner.set_len(0)?;
        self.owner.write_all_at(id.as_bytes(), 0)
    }
}
