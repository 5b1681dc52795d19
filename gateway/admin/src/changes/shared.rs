//! The policy that replicas share. The store has the one in force, and a file is only a way to
//! propose the next.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use usher_ledger::Sealer;
use usher_ledger::audit::Audit;
use usher_policies::{Bundle, Inputs, Policy};
use usher_store::statements::put_setting;
use usher_store::time::now_ms;
use usher_store::{Publish, StateFolder, Store, hash_key, replace_file};

use super::{Author, OnDisk, PolicyKeeper};

const TICK: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const LABEL: &str = "policy";
const LAST_FILE: &str = "last_policy_file";

fn fingerprint(bundle: &Bundle, audit: &Audit) -> String {
    // Keyed, since a plain hash would let whoever reads the store test guesses at its secrets.
    audit.derive_secret(&format!("fingerprint {}", bundle.fingerprint()))
}

pub(super) fn fingerprint_of(policy: &Policy, audit: &Audit) -> String {
    fingerprint(&Bundle::of(policy), audit)
}

async fn read(store: &Store, audit: &Audit) -> Result<(i64, Bundle)> {
    let (revision, sealed) = store.shared_policy().await?.context("the store has no policy")?;
    let json = Sealer::new(audit, LABEL)?.open(LABEL, sealed);
    let json = json.context("the store's policy is under another audit key")?;
    Ok((revision, serde_json::from_str(&json).ok().context("the store's policy is damaged")?))
}

fn warn_of_old_file() {
    tracing::warn!(
        "the policy file is ignored, since the store has a later version; use the history to go back"
    );
}

/// The last file that any replica applied, whatever has been edited through the API since.
#[derive(Serialize, Deserialize)]
struct AppliedFile {
    fingerprint: String,
    at_ms: i64,
}

async fn last_file(store: &Store) -> Result<Option<AppliedFile>> {
    Ok(store.setting(LAST_FILE, None).await?.and_then(|json| serde_json::from_str(&json).ok()))
}

/// Notes that the file with this fingerprint is the policy in force.
pub(super) async fn note_file(store: &Store, fingerprint: String) -> Result<()> {
    if last_file(store).await?.is_some_and(|last| last.fingerprint == fingerprint) {
        return Ok(());
    }
    let json = serde_json::to_string(&AppliedFile { fingerprint, at_ms: now_ms() })?;
    store.write(move |db| put_setting(db, LAST_FILE, &json)).await
}

/// Where a replica keeps the fingerprint of the file that it had last, at this path.
fn own_last_file(state: &StateFolder, path: &Path) -> PathBuf {
    state
        .policy_files()
        .join(hash_key([&*path::absolute(path).unwrap_or_default().to_string_lossy()]))
}

/// Whose policy a process starts with.
pub(super) enum Source {
    /// Its file's, which replicas then share if this holds.
    File(Publish),
    /// The store's, at this revision.
    Store(i64),
}

/// The policy to start with. `own` is the file's. A file that the store has had before is a step back if
/// it has just been deployed, and is otherwise an old copy that must undo nothing.
pub(super) async fn own_or_stored(
    own: Policy,
    (path, inputs): (&Path, &mut Inputs),
    is_read_only: bool,
    store: &Store,
    audit: &Audit,
) -> Result<(Policy, Source)> {
    let file = fingerprint_of(&own, audit);
    if !store.is_shared() || !store.has_had_policy(file.clone()).await? {
        return Ok((own, Source::File(Publish::IfNew)));
    }
    let (revision, bundle) = read(store, audit).await?;
    if fingerprint(&bundle, audit) == file {
        note_file(store, file).await?;
    } else {
        let had = fs::read_to_string(own_last_file(&StateFolder::of(&own.storage()), path)).ok();
        let is_redeployed = |last: AppliedFile| {
            // A replica on a new disk has only the file's age to go by.
            let is_new_here =
                had.map_or_else(|| own.last_written_ms(path) > last.at_ms, |had| had != file);
            last.fingerprint != file && is_new_here
        };
        if is_read_only || last_file(store).await?.is_some_and(is_redeployed) {
            return Ok((own, Source::File(Publish::Over(revision))));
        }
        warn_of_old_file();
    }
    let mut read_now = Inputs::default();
    let policy = bundle.load(path, &mut read_now, &Default::default());
    let policy = policy.context("cannot load the policy that the store has")?;
    inputs.watch(&read_now);
    Ok((Policy { process: own.process, ..policy }, Source::Store(revision)))
}

impl PolicyKeeper {
    /// If this fails, the next start goes by the file's age.
    pub(super) async fn remember_file(&self, fingerprint: String) {
        let path = own_last_file(&self.state, &self.path);
        drop(spawn_blocking(move || replace_file(&path, fingerprint.as_bytes())).await);
    }

    /// Makes a policy the one in force for all, and returns its revision, unless `when` does not hold.
    pub(super) async fn publish(&self, policy: &Policy, when: Publish) -> Result<Option<i64>> {
        let (bundle, audit) = (Bundle::of(policy), &self.services.audit);
        let sealed = Sealer::new(audit, LABEL)?.seal(LABEL, &serde_json::to_string(&bundle)?)?;
        self.services.store.publish_policy(sealed, fingerprint(&bundle, audit), when).await
    }

    /// Publishes the file if it has come to mean something new. A file that was only touched, or
    /// whose variables or certificates have changed, must not undo later versions.
    pub(super) async fn reload_shared(
        self: &Arc<Self>,
        own: Policy,
        disk: &mut OnDisk,
    ) -> Result<()> {
        let (store, audit) = (&self.services.store, &self.services.audit);
        let file = fingerprint_of(&own, audit);
        self.remember_file(file.clone()).await;
        let in_force = fingerprint(&read(store, audit).await?.1, audit);
        // An earlier version is meant only as a step back from the last file. Otherwise it is a copy that
        // has arrived late.
        let was_current = disk.file == in_force
            || last_file(store).await?.is_some_and(|last| last.fingerprint == disk.file);
        let is_late =
            file != in_force && !was_current && store.has_had_policy(file.clone()).await?;
        if file == in_force {
            note_file(store, file.clone()).await?;
        }
        if file == disk.file || file == in_force || is_late {
            if std::mem::replace(&mut disk.file, file) != disk.file && is_late {
                warn_of_old_file();
            }
            return self.adopt(disk).await;
        }
        self.prepare_roster(disk.revision).await?;
        let snapshot = self.build_off_thread(own).await?;
        let revision = self.publish(&snapshot.policy, Publish::Always).await?;
        disk.file.clone_from(&file);
        disk.revision = revision.unwrap_or_default();
        self.install(snapshot, Some(Author::file()), disk).await;
        note_file(store, file).await
    }

    /// Puts the store's policy in force here.
    pub(super) async fn adopt(self: &Arc<Self>, disk: &mut OnDisk) -> Result<()> {
        let (revision, bundle) = read(&self.services.store, &self.services.audit).await?;
        let keeper = Arc::clone(self);
        let (policy, inputs) = spawn_blocking(move || {
            let mut inputs = Inputs::default();
            (bundle.load(&keeper.path, &mut inputs, &keeper.services.registry.sections()), inputs)
        })
        .await?;
        disk.inputs.watch(&inputs);
        let policy = Policy { process: self.process.clone(), ..policy? };
        self.read_roster().await?;
        let snapshot = self.build_off_thread(policy).await?;
        disk.revision = revision;
        self.install(snapshot, None, disk).await;
        Ok(())
    }

    pub async fn keep_following(self: &Arc<Self>) {
        loop {
            sleep(TICK).await;
            let stored = self.services.revisions.lock().policy;
            let disk = self.disk.try_lock().ok();
            let Some(mut disk) =
                disk.filter(|disk| self.services.store.is_shared() && disk.revision != stored)
            else {
                continue;
            };
            if self.follow(&mut disk).await.is_err() {
                drop(disk);
                // A version that is later still is tried at once.
                let retry = Instant::now() + RETRY_INTERVAL;
                while Instant::now() < retry && self.services.revisions.lock().policy == stored {
                    sleep(TICK).await;
                }
            }
        }
    }

    /// Adopts the store's policy, unless that is in force here.
    pub(super) async fn follow(self: &Arc<Self>, disk: &mut OnDisk) -> Result<()> {
        if self.services.store.revisions().await?.policy == disk.revision {
            return Ok(());
        }
        self.adopt(disk).await.inspect_err(|error| self.refuse(error))
    }
}
