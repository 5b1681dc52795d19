//! A working copy of a backup, and what makes it safe to serve.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;
use usher_ledger::audit::Audit;
use usher_ledger::recovery;
use usher_store::Store;

use super::later::Later;
use super::sqlite::with_suffix;
use crate::cli::output::count;
use crate::cli::{ACTOR, load_policy};

const PARKED_AT_ONCE: u16 = 200;
/// For when the policy cannot be loaded, as where its secrets are not set.
const ANSWER_DEADLINE: Duration = Duration::from_hours(7 * 24);

pub(in crate::cli) struct Draft {
    pub(in crate::cli) store: Arc<Store>,
    backup: PathBuf,
    /// Where the backup's audit key was looked for, if it was not found.
    missing_key: Option<PathBuf>,
    folder: TempDir,
}

/// What was done to a draft.
pub(in crate::cli) struct Report {
    /// `None` without a replaced store that opens.
    later: Option<Later>,
    parked_tasks: usize,
    missing_key: Option<PathBuf>,
}

/// Copies a database with its write-ahead log, which a replaced store may have.
fn copy_database(from: &Path, to: &Path) -> io::Result<()> {
    for suffix in ["", "-wal"] {
        let source = with_suffix(from, suffix);
        if suffix.is_empty() || source.exists() {
            let mut options = File::options();
            options.write(true).create_new(true).mode(0o640);
            io::copy(&mut File::open(source)?, &mut options.open(with_suffix(to, suffix))?)?;
        }
    }
    Ok(())
}

impl Draft {
    /// Copies `backup` into `parent`, checks it and migrates it. The backup itself is only read.
    pub(in crate::cli) async fn of(backup: &Path, parent: &Path) -> Result<Self> {
        let open = async {
            let folder = tempfile::Builder::new().prefix(".restore").tempdir_in(parent)?;
            let file = folder.path().join("store");
            copy_database(backup, &file)?;
            // SQLite would take an empty file for a new store.
            ensure!(fs::metadata(&file)?.len() > 0, "it is empty");
            let store = Arc::new(Store::sqlite(&file).await?);
            store.check_integrity().await?;
            Ok(Self { store, backup: backup.to_owned(), missing_key: None, folder })
        };
        open.await.with_context(|| format!("cannot restore {}", backup.display()))
    }

    /// Goes on under a key that has just been made at `place`, since the backup's own is missing.
    pub(super) async fn adopt_new_key(&mut self, audit: &Audit, place: PathBuf) -> Result<()> {
        self.missing_key = Some(place);
        audit.sign_again().await
    }

    /// Takes in what must not be forgotten of the `replaced` store, parks the open tasks, and
    /// records all that in the audit log. `is_shared` says whether replicas will serve it.
    pub(in crate::cli) async fn prepare(
        &self,
        config: &Path,
        audit: &Audit,
        replaced: Option<&Store>,
        is_shared: bool,
    ) -> Result<Report> {
        let later = match replaced {
            Some(replaced) => Some(Later::take(replaced, &self.store, audit).await),
            None => None,
        };
        recovery::retire(&self.store, None).await?;
        let parked_tasks = self.park_tasks(config, replaced).await?;

        let detail = json!({
            "file": self.backup.file_name().map(|name| name.to_string_lossy()),
            "parked_tasks": parked_tasks,
            "replaced_store": later,
            "signed_again": self.missing_key.is_some(),
        });
        // Other replicas may have saved heads of entries that are lost. No log has as many entries
        // as there have been milliseconds, so this number is past them all.
        let may_have_lost_entries = later.as_ref().is_none_or(|later| !later.has_same_history);
        let lowest_seq = match is_shared && may_have_lost_entries {
            true => Timestamp::now().as_millisecond(),
            false => 0,
        };
        audit.record_restore(ACTOR, detail, lowest_seq).await?;
        Ok(Report { later, parked_tasks, missing_key: self.missing_key.clone() })
    }

    /// Any task that was open at the backup may have run since.
    async fn park_tasks(&self, config: &Path, replaced: Option<&Store>) -> Result<usize> {
        let policy = load_policy(config);
        let deadline = policy.map_or(ANSWER_DEADLINE, |policy| policy.tasks.answer_deadline);
        let mut parked = 0;
        let mut last_id = String::new();
        loop {
            let page = self.store.open_tasks(last_id, PARKED_AT_ONCE).await?;
            let Some(last) = page.last() else { return Ok(parked) };
            last_id = last.id.clone();
            for task in page {
                let later_state = match replaced {
                    Some(store) => store.task_state(task.id.clone()).await.ok().flatten(),
                    None => None,
                };
                match usher_tasks::park(&task.record, deadline, later_state.as_deref()) {
                    Ok(Some(row)) => {
                        self.store.overwrite_task(row).await?;
                        parked += 1;
                    }
                    Ok(None) => {}
                    Err(_) => {
                        tracing::warn!(task = task.id, "a task cannot be read, and will not run")
                    }
                }
            }
        }
    }

    /// Closes it as one file on disk, which lasts as long as the folder.
    pub(super) async fn into_file(self) -> Result<(TempDir, PathBuf)> {
        self.store.checkpoint().await?;
        drop(self.store);
        let file = self.folder.path().join("store");
        File::open(&file)?.sync_all()?;
        Ok((self.folder, file))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.later {
            Some(later) => writeln!(f, "{later}")?,
            None => writeln!(
                f,
                "No replaced store could be read, so keys that were revoked since the backup work \
                 again. Check `usher keys list`."
            )?,
        }
        if let Some(place) = &self.missing_key {
            writeln!(
                f,
                "The backup's audit key was missing, so its log is signed with a new one, and its \
                 registered agents and callbacks cannot be read. If you have that key, put it at {} \
                 and restore again.",
                place.display()
            )?;
        }
        match self.parked_tasks {
            0 => write!(f, "No task was open."),
            parked => write!(
                f,
                "Parked {} as `needs_decision`. Each may have run since the backup, and waits for \
                 `retry`, `stop` or a result.",
                count(parked, "open task")
            ),
        }
    }
}
