//! The journal: records appended to local files, where they survive `kill -9` and a store outage.
//!
//! It is a sequence of numbered segments. Requests append to the newest; the writer seals it, folds it
//! into the store and deletes it. A segment's number is the ledger position of all its records.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use usher_limiter::LedgerPosition;

use crate::entry::Entry;
use crate::record::Record;

/// How often the journal is folded into the store.
pub const FOLD_INTERVAL: Duration = Duration::from_millis(200);
/// A segment is sealed early at this size, which bounds what one fold holds in memory.
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// With this much waiting for the store, about a million calls, new calls are refused.
const MAX_SEALED_SEGMENTS: usize = 128;

pub(crate) struct Journal {
    folder: PathBuf,
    state: Mutex<State>,
}

struct State {
    newest: Segment,
    sealed: VecDeque<Arc<Segment>>,
    is_failing: bool,
    /// A file for the segment at that position, so that no request waits for one to be created.
    spare: Option<(LedgerPosition, File)>,
}

pub(crate) struct Segment {
    pub(crate) position: LedgerPosition,
    path: PathBuf,
    /// Created by the first append, so an idle gateway writes nothing.
    file: Option<File>,
    length: u64,
    /// Endings that the disk refused. There is at most one for each call that was in flight.
    unwritten: Vec<Record>,
    /// All that the file holds, which spares the writer from parsing it. Only a segment that is
    /// begun while the store keeps up has this.
    copy: Mutex<Option<Vec<Entry>>>,
}

impl Journal {
    /// Opens the journal in `folder`, with whatever an earlier process left there sealed.
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut sealed = Vec::new();
        for entry in fs::read_dir(folder)? {
            let name = entry?.file_name();
            if let Some(position) =
                name.to_str().and_then(|name| name.strip_suffix(".jsonl")?.parse().ok())
            {
                let path = folder.join(name);
                let file = File::open(&path)?;
                let length = file.metadata()?.len();
                sealed.push(Arc::new(Segment {
                    position,
                    path,
                    file: Some(file),
                    length,
                    unwritten: Vec::new(),
                    copy: Mutex::default(),
                }));
            }
        }
        sealed.sort_by_key(|segment| segment.position);
        let newest = Segment::new(folder, sealed.last().map_or(1, |last| last.position + 1));
        let state = State { newest, sealed: sealed.into(), is_failing: false, spare: None };
        Ok(Self { folder: folder.to_owned(), state: Mutex::new(state) })
    }

    /// Records a call that is about to be sent. If this fails, it must not be.
    pub(crate) fn append_opening(&self, record: &Record) -> io::Result<()> {
        let line = to_line(&Entry::Attempt(record))?;
        let mut state = self.state.lock();
        if state.sealed.len() >= MAX_SEALED_SEGMENTS {
            return Err(io::Error::other(
                "the journal is full, because the store is not taking its records",
            ));
        }
        self.append(&mut state, &line)?;
        state.newest.keep_copy(|| Entry::Attempt(Box::new(record.clone())));
        Ok(())
    }

    /// Records how a call ended. The money is spent by now, so a record that the disk refuses waits
    /// in memory, while the call's opening record covers a crash.
    pub(crate) fn append_ending(&self, record: &Record) -> LedgerPosition {
        let line = to_line(&Entry::Attempt(record));
        let mut state = self.state.lock();
        match line.and_then(|line| self.append(&mut state, &line)) {
            Ok(()) => state.newest.keep_copy(|| Entry::Attempt(Box::new(record.clone()))),
            Err(_) => state.newest.unwritten.push(record.clone()),
        }
        state.newest.position
    }

    /// Records something that is useful to keep, but no reason to fail a request.
    pub(crate) fn append_best_effort(&self, entry: Entry) -> LedgerPosition {
        let line = to_line(&entry);
        let mut state = self.state.lock();
        if state.sealed.len() < MAX_SEALED_SEGMENTS
            && line.and_then(|line| self.append(&mut state, &line)).is_ok()
        {
            state.newest.keep_copy(|| entry);
        }
        state.newest.position - u64::from(state.newest.is_empty())
    }

    fn append(&self, state: &mut State, line: &[u8]) -> io::Result<()> {
        if state.newest.length >= MAX_SEGMENT_BYTES {
            state.seal(&self.folder);
        }
        let result = state.newest.append(line);
        if let Err(error) = &result
            && !state.is_failing
        {
            tracing::error!(folder = %self.folder.display(), %error, "cannot write the journal; calls get 503");
        }
        state.is_failing = result.is_err();
        result
    }

    /// The position of the last record appended.
    pub(crate) fn position(&self) -> LedgerPosition {
        let state = self.state.lock();
        state.newest.position - u64::from(state.newest.is_empty())
    }

    /// The oldest segment up to `position` that is not in the store yet, sealed if need be.
    pub(crate) fn oldest_through(&self, position: LedgerPosition) -> Option<Arc<Segment>> {
        let mut state = self.state.lock();
        if state.sealed.is_empty() && state.newest.position <= position {
            state.seal(&self.folder);
        }
        state.sealed.front().filter(|oldest| oldest.position <= position).cloned()
    }

    /// Creates the file that the next segment will need, if the newest is in use. This blocks.
    pub(crate) fn prepare(&self) {
        let next = {
            let state = self.state.lock();
            let is_wanted = !state.newest.is_empty() && state.spare.is_none();
            is_wanted.then(|| Segment::new(&self.folder, state.newest.position + 1))
        };
        // If an append has begun that segment meanwhile, this only opens its file, and is not used.
        if let Some((next, Ok(file))) = next.map(|next| (next.position, open(&next.path))) {
            self.state.lock().spare = Some((next, file));
        }
    }

    /// Forgets a segment that the store now has.
    pub(crate) fn forget(&self, segment: &Segment) {
        self.state.lock().sealed.retain(|sealed| sealed.position != segment.position);
    }

    /// Whether a call could be journalled now. After a failure this tries the disk again, since a
    /// gateway that is out of rotation gets no calls that would.
    pub(crate) fn is_writable(&self) -> bool {
        let mut state = self.state.lock();
        state.sealed.len() < MAX_SEALED_SEGMENTS
            && (!state.is_failing || self.append(&mut state, &[b'\n'; 1024]).is_ok())
    }
}

impl State {
    fn seal(&mut self, folder: &Path) {
        let mut next = Segment::new(folder, self.newest.position + 1);
        next.file = self.spare.take().filter(|(at, _)| *at == next.position).map(|(_, file)| file);
        next.copy = Mutex::new(self.sealed.is_empty().then(Vec::new));
        self.sealed.push_back(Arc::new(std::mem::replace(&mut self.newest, next)));
    }
}

impl Segment {
    fn new(folder: &Path, position: LedgerPosition) -> Self {
        let path = folder.join(format!("{position:012}.jsonl"));
        Self {
            position,
            path,
            file: None,
            length: 0,
            unwritten: Vec::new(),
            copy: Mutex::default(),
        }
    }

    fn keep_copy(&mut self, entry: impl FnOnce() -> Entry) {
        if let Some(copy) = self.copy.get_mut() {
            copy.push(entry());
        }
    }

    fn is_empty(&self) -> bool {
        self.length == 0 && self.unwritten.is_empty()
    }

    /// Writes at the known end, so that a half-written line is overwritten by the next.
    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => open(&self.path)?,
        };
        self.file.insert(file).write_all_at(line, self.length)?;
        self.length += line.len() as u64;
        Ok(())
    }

    /// This blocks. If it fails, the next start folds the segment again, which changes nothing.
    pub(crate) fn delete(&self) {
        drop(fs::remove_file(&self.path));
    }

    /// After a failure of the store, the copy is gone and the file is read.
    pub(crate) async fn read(self: &Arc<Self>) -> io::Result<Vec<Entry>> {
        if let Some(copy) = self.copy.lock().take().filter(|_| self.unwritten.is_empty()) {
            return Ok(copy);
        }
        let segment = Arc::clone(self);
        tokio::task::spawn_blocking(move || segment.entries()).await?
    }

    /// This blocks.
    fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut bytes = Vec::with_capacity(self.length as usize);
        if let Some(mut file) = self.file.as_ref() {
            io::Seek::rewind(&mut file)?;
            file.take(self.length).read_to_end(&mut bytes)?;
        }
        let mut entries = Vec::new();
        let mut damaged = Vec::new();
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| *line != b"\n") {
            match serde_json::from_slice(line) {
                Ok(entry) => entries.push(entry),
                // The write did not finish, so nothing depended on it.
                Err(_) if !line.ends_with(b"\n") => {
                    tracing::warn!(segment = %self.path.display(), "skipped an unfinished journal line");
                }
                Err(_) => {
                    damaged.extend_from_slice(line);
                    entries.extend(Entry::in_place_of_damaged(line));
                }
            }
        }
        if !damaged.is_empty() {
            // The segment is deleted once it is folded, and a later one may get its number.
            let kept = self
                .path
                .with_extension(format!("{}.damaged", hex::encode(&Sha256::digest(&damaged)[..4])));
            fs::write(&kept, damaged)?;
            tracing::error!(kept = %kept.display(), "journal lines cannot be read, and are set aside");
        }
        entries
            .extend(self.unwritten.iter().map(|record| Entry::Attempt(Box::new(record.clone()))));
        Ok(entries)
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

fn to_line(entry: &Entry<impl Serialize>) -> io::Result<Vec<u8>> {
    let mut line = Vec::with_capacity(640);
    serde_json::to_writer(&mut line, entry)?;
    line.push(b'\n');
    Ok(line)
}
