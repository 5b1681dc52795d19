//! Reads a policy and the files that it refers to.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use usher_router::Mistake;

use crate::compile::{self, Compiler};
use crate::file::{AuditSection, PolicyFile};
use crate::yaml::Document;
use crate::{Policy, PolicyError, Problem, Registrations, Zone, registered};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// The files that a policy was read from, as they were then.
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    stamps: Vec<(PathBuf, Option<[i64; 6]>)>,
    contents: Arc<Contents>,
    /// Whether `contents` stand in for the disk.
    is_replay: bool,
}

#[derive(Debug, Clone, Default)]
struct Contents {
    files: HashMap<PathBuf, SecretString>,
    folders: HashMap<PathBuf, Vec<PathBuf>>,
}

impl PartialEq for Inputs {
    fn eq(&self, other: &Self) -> bool {
        self.stamps == other.stamps
    }
}

impl Eq for Inputs {}

impl Inputs {
    /// Inputs that give each file as it was read for these, whatever has become of it.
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

/// Reads and checks the policy at `path`. Every file that it opens is noted in `inputs`, also when
/// the policy is refused, so that a fix to any of them can be noticed.
pub fn load(path: &Path, inputs: &mut Inputs) -> Result<Policy, PolicyError> {
    load_with(path, inputs, &Registrations::new())
}

/// [`load`], with the agents that were registered at run time.
pub fn load_with(
    path: &Path,
    inputs: &mut Inputs,
    registrations: &Registrations,
) -> Result<Policy, PolicyError> {
    let text = read_policy(path, inputs)?;
    parse_with(&text, path, inputs, registrations)
}

/// Checks `text` as if it were the policy at `path`.
pub fn parse(text: &str, path: &Path, inputs: &mut Inputs) -> Result<Policy, PolicyError> {
    parse_with(text, path, inputs, &Registrations::new())
}

/// [`parse`], with the agents that were registered at run time.
pub fn parse_with(
    text: &str,
    path: &Path,
    inputs: &mut Inputs,
    registrations: &Registrations,
) -> Result<Policy, PolicyError> {
    let refuse = |problems| PolicyError { file: path.to_owned(), problems };
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut document = Document::parse(text).map_err(|problem| refuse(vec![problem]))?;
    let from_file = env_file(&document, folder, inputs).map_err(refuse)?;
    let file: PolicyFile = document.read(&|name| variable(name, &from_file)).map_err(refuse)?;

    let mut compiler = Compiler::new(&file, folder, inputs);
    let policy = compiler.policy(text);
    let Compiler { mistakes, warnings, .. } = compiler;
    if !mistakes.is_empty() {
        return Err(refuse(document.place_all(mistakes)));
    }
    let policy =
        Policy { warnings: document.place_all(warnings), inputs: inputs.replay(), ..policy };
    Ok(registered::add(policy, file, folder, registrations))
}

impl Policy {
    /// This policy, as it was read from `path`, with other registered agents.
    pub fn with(&self, path: &Path, registrations: &Registrations) -> Result<Self, PolicyError> {
        let policy =
            parse_with(self.text.expose_secret(), path, &mut self.inputs.replay(), registrations)?;
        Ok(Self { version: Arc::clone(&self.version), ..policy })
    }
}

/// Where a policy keeps its data.
#[derive(Debug, Clone)]
pub struct Storage {
    /// The SQLite file.
    pub path: PathBuf,
    /// The zone of reports by day.
    pub timezone: TimeZone,
    /// The audit log's key, if it is not the one that Usher makes.
    pub audit_key: Option<PathBuf>,
}

/// Reads only `storage`, `timezone` and `audit`, so that a report needs none of the policy's secrets.
pub fn load_storage(path: &Path) -> Result<Storage, PolicyError> {
    #[derive(Deserialize)]
    struct Keys {
        storage: Option<String>,
        timezone: Option<Zone>,
        #[serde(default)]
        audit: AuditSection,
    }

    let refuse = |problems| PolicyError { file: path.to_owned(), problems };
    let (folder, inputs) = (path.parent().unwrap_or(Path::new("")), &mut Inputs::default());
    let document =
        Document::parse(&read_policy(path, inputs)?).map_err(|problem| refuse(vec![problem]))?;
    let from_file = env_file(&document, folder, inputs).unwrap_or_default();
    let mut document = document.only(&["storage", "timezone", "audit"]);
    let keys: Keys = document.read(&|name| variable(name, &from_file)).map_err(refuse)?;
    let path = compile::storage_path(keys.storage.as_deref(), folder);
    Ok(Storage {
        path: path.map_err(|mistake| refuse(document.place_all(vec![mistake])))?,
        timezone: keys.timezone.unwrap_or_default().0,
        audit_key: keys.audit.key_file.map(|name| folder.join(name)),
    })
}

fn read_policy(path: &Path, inputs: &mut Inputs) -> Result<String, PolicyError> {
    inputs.read(path).map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::NotFound => "there is no such file; `usher init` writes one".to_owned(),
            io::ErrorKind::InvalidData => "this is not UTF-8 text; save it as UTF-8".to_owned(),
            _ => format!("cannot read it: {error}"),
        };
        PolicyError { file: path.to_owned(), problems: vec![Problem::with_file(message)] }
    })
}

fn variable(name: &str, from_file: &HashMap<String, String>) -> Option<String> {
    std::env::var(name).ok().or_else(|| from_file.get(name).cloned())
}

fn env_file(
    document: &Document,
    folder: &Path,
    inputs: &mut Inputs,
) -> Result<HashMap<String, String>, Vec<Problem>> {
    #[derive(Deserialize)]
    struct Keys {
        env_file: Option<String>,
    }

    let keys: Keys = document.only(&["env_file"]).read(&|name| std::env::var(name).ok())?;
    let Some(path) = keys.env_file.map(|name| folder.join(name)) else { return Ok(HashMap::new()) };
    let refuse = |cause: String| {
        document.place_all(vec![Mistake::new(
            &["env_file"],
            format_args!("{}: {cause}", path.display()),
        )])
    };
    let text = inputs.read(&path).map_err(|error| refuse(error.to_string()))?;
    // The library would expand `$name` to nothing, and so shorten a key without a word.
    let has_bare_dollar = |line: &str| {
        let value = line
            .split_once('=')
            .filter(|(name, _)| !name.contains('#'))
            .map_or("", |(_, value)| value.trim());
        !value.starts_with('\'')
            && value.split(" #").next().is_some_and(|value| value.contains('$'))
    };
    if let Some(index) = text.lines().position(has_bare_dollar) {
        return Err(refuse(format!(
            "line {}: put single quotes around a value that has a `$`",
            index + 1
        )));
    }
    let entries = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    // The library's own error quotes the line, which holds a secret.
    let bad_entry = |index: usize| {
        refuse(format!(
            "entry {} is not NAME=value; put single quotes around a value with spaces",
            index + 1
        ))
    };
    entries.enumerate().map(|(index, entry)| entry.map_err(|_| bad_entry(index))).collect()
}
