//! The files behind a policy.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The files that a policy was read from, as they were then.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    stamps: Vec<(PathBuf, Option<[i64; 6]>)>,
    contents: Arc<Contents>,
    /// Whether reads are served from `contents` before the disk.
    is_replay: bool,
}

#[derive(Debug, Clone, Default)]
struct Contents {
    files: HashMap<PathBuf, SecretString>,
    folders: HashMap<PathBuf, Vec<PathBuf>>,
    /// The files that are local to this replica, and so are not shared with the others.
    local: HashSet<PathBuf>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.stamps == other.stamps
    }
}

impl Eq for Inputs {}

impl Inputs {
    /// Inputs that serve each file as it was first read, even if it has changed since.
    pub(crate) fn replay(&self) -> Self {
        Self { stamps: Vec::new(), contents: Arc::clone(&self.contents), is_replay: true }
    }

    /// The same files as they are now. Symbolic links are followed afresh, so an editor's rename
    /// and a swapped link both show as a change.
    pub fn now(&self) -> Self {
        let stamps = self.stamps.iter().map(|(path, _)| (path.clone(), stamp(path))).collect();
        Self { stamps, ..Self::default() }
    }

    /// Adds a file as it is now.
    pub fn note(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), stamp(path)));
    }

    /// Adds the files of `other`, so that a change to any of them shows too.
    pub fn watch(&mut self, other: &Self) {
        let known = self.stamps.clone();
        self.stamps.extend(other.stamps.iter().filter(|stamp| !known.contains(stamp)).cloned());
    }

    /// The text of each file that replicas share, by its path relative to `folder`.
    pub(crate) fn shared_files(&self, folder: &Path) -> BTreeMap<PathBuf, String> {
        let Contents { files, local, .. } = &*self.contents;
        let shared = files.iter().filter(|(path, _)| !local.contains(*path));
        shared
            .map(|(path, text)| (relative(path, folder), text.expose_secret().to_owned()))
            .collect()
    }

    /// The entries of each folder that was listed, with all paths relative to `folder`.
    pub(crate) fn listings(&self, folder: &Path) -> BTreeMap<PathBuf, Vec<PathBuf>> {
        let listing = |(path, entries): (&PathBuf, &Vec<PathBuf>)| {
            (relative(path, folder), entries.iter().map(|entry| relative(entry, folder)).collect())
        };
        self.contents.folders.iter().map(listing).collect()
    }

    /// Serves these files and listings, whose paths are relative to `folder`, in place of the disk.
    pub(crate) fn preload(
        &mut self,
        files: &BTreeMap<PathBuf, String>,
        listings: &BTreeMap<PathBuf, Vec<PathBuf>>,
        folder: &Path,
    ) {
        let contents = Arc::make_mut(&mut self.contents);
        let resolve = |path: &PathBuf| folder.join(path);
        contents
            .files
            .extend(files.iter().map(|(path, text)| (resolve(path), text.as_str().into())));
        let listing =
            |(path, entries): (_, &Vec<_>)| (resolve(path), entries.iter().map(resolve).collect());
        contents.folders.extend(listings.iter().map(listing));
        self.is_replay = true;
    }

    /// Reads a file that is local to this replica.
    pub(crate) fn read_local(&mut self, path: &Path) -> io::Result<String> {
        Arc::make_mut(&mut self.contents).local.insert(path.to_owned());
        self.read(path)
    }

    /// A folder's entries, in order. Adding or removing one changes the folder's own stamp.
    pub(crate) fn list(&mut self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        if let Some(entries) = self.contents.folders.get(folder).filter(|_| self.is_replay) {
            return Ok(entries.clone());
        }
        self.note(folder);
        let mut entries =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        Arc::make_mut(&mut self.contents).folders.insert(folder.to_owned(), entries.clone());
        Ok(entries)
    }

    pub(crate) fn is_folder(&self, path: &Path) -> bool {
        if self.is_replay { self.contents.folders.contains_key(path) } else { path.is_dir() }
    }

    pub(crate) fn read(&mut self, path: &Path) -> io::Result<String> {
        if let Some(text) = self.contents.files.get(path).filter(|_| self.is_replay) {
            return Ok(text.expose_secret().to_owned());
        }
        self.note(path);
        let text = io::read_to_string(File::open(path)?.take(MAX_FILE_BYTES + 1))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 64 MiB"));
        }
        Arc::make_mut(&mut self.contents).files.insert(path.to_owned(), text.as_str().into());
        Ok(text)
    }
}

fn relative(path: &Path, folder: &Path) -> PathBuf {
    path.strip_prefix(folder).unwrap_or(path).to_owned()
}

fn stamp(path: &Path) -> Option<[i64; 6]> {
    let file = fs::metadata(path).ok()?;
    Some([
        file.ino() as i64,
        file.len() as i64,
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ])
}
