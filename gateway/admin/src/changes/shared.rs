//! The policy that replicas share. The store has the one in force, and a file is only a way to
//! propose the next.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use usher_ledger::Sealer;
use usher_ledger::audit::Audit;
use usher_policies::{Bundle, Inputs, Policy};
use usher_store::{Publish, Store};

use super::{Author, OnDisk, PolicyKeeper};

const TICK: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
const LABEL: &str = "policy";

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

/// The policy to start with: `own`, which is the file's, unless the store has had it before. Then it
/// is the store's, with its revision.
pub(super) async fn own_or_stored(
    own: Policy,
    (path, inputs): (&Path, &mut Inputs),
    store: &Store,
    audit: &Audit,
) -> Result<(Policy, Option<i64>)> {
    let file = fingerprint_of(&own, audit);
    if !store.is_shared() || !store.has_had_policy(file.clone()).await? {
        return Ok((own, None));
    }
    let ((revision, bundle), mut read_now) = (read(store, audit).await?, Inputs::default());
    if fingerprint(&bundle, audit) != file {
        warn_of_old_file();
    }
    let policy = bundle.load(path, &mut read_now, &Default::default());
    let policy = policy.context("cannot load the policy that the store has")?;
    inputs.watch(&read_now);
    Ok((Policy { process: own.process, ..policy }, Some(revision)))
}

impl PolicyKeeper {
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
        let in_force = fingerprint(&read(store, audit).await?.1, audit);
        // An earlier version is meant only as a step back from the one in force. Otherwise it is a
        // copy that has arrived late.
        let is_late =
            file != in_force && disk.file != in_force && store.has_had_policy(file.clone()).await?;
        if file == disk.file || file == in_force || is_late {
            if std::mem::replace(&mut disk.file, file) != disk.file && is_late {
                warn_of_old_file();
            }
            return self.adopt(disk).await;
        }
        self.prepare_roster(disk.revision).await?;
        let snapshot = self.build_off_thread(own).await?;
        let revision = self.publish(&snapshot.policy, Publish::Always).await?;
        (disk.file, disk.revision) = (file, revision.unwrap_or_default());
        self.install(snapshot, Some(Author::file()), disk).await;
        Ok(())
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
