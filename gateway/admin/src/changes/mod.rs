//! Changes the policy in force while requests keep flowing, after an edit on disk or through the
//! admin API. The source of truth is the file or, among replicas, the store.

mod agents;
mod callers;
mod edit;
mod file;
mod history;
mod reload;
mod removals;
mod shared;
mod start;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use usher_ledger::audit::Audit;
use usher_pipeline::{IndexSpend, Services, Snapshot, Sources};
use usher_policies::{Inputs, Policy, ProcessSettings};
use usher_store::StateFolder;

use self::callers::Callers;
pub use self::edit::{EditError, Proposal, Review};
pub use self::history::Author;
use self::history::History;
pub use self::removals::Removals;
pub use self::start::{Origin, first_policy};

/// Reading a draft takes a core for as long as the policy is large.
const DRAFTS_AT_ONCE: usize = 2;

pub struct PolicyKeeper {
    services: Arc<Services>,
    path: PathBuf,
    /// Whether the file alone may change the policy.
    is_read_only: bool,
    /// The settings that this process started with.
    process: ProcessSettings,
    state: StateFolder,
    /// Keys the tokens that stand for secrets.
    salt: String,
    /// Every change holds this lock.
    disk: tokio::sync::Mutex<OnDisk>,
    /// Why the latest policy is not in force, if it is not.
    refusal: Mutex<Option<String>>,
    drafts: Arc<Semaphore>,
    history: History,
    callers: Callers,
}

struct OnDisk {
    /// The files behind the last policy that was tried, good or bad.
    inputs: Inputs,
    /// Whether only an outage kept it from being put in force whole.
    awaits_retry: bool,
    /// Among replicas: what the file last meant, and the revision of the policy in force.
    file: String,
    revision: i64,
    /// The store's count of changes to registrations that are all in force.
    registrations: Option<i64>,
    /// Whether some have been read from the store, and are not.
    lacks_agents: bool,
}

/// A plain hash would let whoever sees the masked text test guesses at its secrets.
pub fn with_keyed_hashes(policy: Policy, audit: &Audit) -> Policy {
    let keyed = audit.derive_secret(&format!("version {}", policy.version));
    let key_ids = policy.keys.iter().map(|(hash, caller)| {
        let keyed = audit.derive_secret(&format!("key id {}", hex::encode(hash.0)));
        (*hash, format!("{}:{keyed:.8}", caller.name()).into())
    });
    Policy { version: keyed[..policy.version.len()].into(), key_ids: key_ids.collect(), ..policy }
}

fn mask_salt(audit: &Audit) -> String {
    audit.derive_secret("mask")
}

impl PolicyKeeper {
    /// Takes charge of the gateway's first policy, which was read from `inputs`.
    pub async fn new(
        services: Arc<Services>,
        path: PathBuf,
        inputs: Inputs,
        origin: Origin,
    ) -> anyhow::Result<Arc<Self>> {
        let snapshot = services.snapshot();
        let keeper = Arc::new(Self {
            path,
            is_read_only: origin.is_read_only,
            process: snapshot.policy.process.clone(),
            state: snapshot.state.clone(),
            salt: mask_salt(&services.audit),
            disk: Into::into(OnDisk {
                inputs,
                awaits_retry: snapshot.router.lacks_index(),
                file: origin.file.clone(),
                revision: 0,
                registrations: None,
                lacks_agents: false,
            }),
            refusal: Mutex::default(),
            drafts: Arc::new(Semaphore::new(DRAFTS_AT_ONCE)),
            history: History::default(),
            callers: Callers::new(origin.roster.clone()),
            services,
        });
        log_warnings(&snapshot.policy);
        keeper.begin(origin).await?;
        Ok(keeper)
    }

    pub fn is_policy_refused(&self) -> bool {
        self.refusal.lock().is_some()
    }

    fn sources<'a>(&'a self, previous: &'a Snapshot) -> Sources<'a> {
        Sources {
            state: &self.state,
            previous: Some(previous),
            health_checker: Some(&self.services.health_checker),
            spend: Some(&*self.services as &dyn IndexSpend),
        }
    }

    /// Blocks while new agents are asked what they offer, and new triggers are embedded.
    fn build(
        &self,
        policy: Policy,
        sources: Sources<'_>,
    ) -> Result<Snapshot, usher_router::BuildError> {
        Snapshot::build(Arc::new(with_keyed_hashes(policy, &self.services.audit)), sources)
    }

    async fn build_off_thread(self: &Arc<Self>, policy: Policy) -> anyhow::Result<Snapshot> {
        let keeper = Arc::clone(self);
        let build = move || {
            keeper
                .build(keeper.identify_callers(policy), keeper.sources(&keeper.services.snapshot()))
        };
        Ok(tokio::task::spawn_blocking(build).await??)
    }

    fn warn_of_restart(&self, policy: &Policy) {
        for key in self.process.differences(&policy.process) {
            tracing::warn!(key, "this change needs a restart; the old value stays in force");
        }
    }

    /// A version with no `author` is another replica's, and is in the history already.
    async fn install(
        self: &Arc<Self>,
        snapshot: Snapshot,
        mut author: Option<Author>,
        disk: &mut OnDisk,
    ) {
        log_warnings(&snapshot.policy);
        let version = Arc::clone(&snapshot.policy.version);
        let [old, new] = [&*self.services.snapshot(), &snapshot].map(|at| Arc::clone(&at.policy));
        if let Some(author) = author.as_mut().filter(|author| author.note.is_none()) {
            let files = new.files_changed_since(&old);
            author.note = (!files.is_empty()).then(|| format!("Changed {:.500}", files.join(", ")));
        }
        let removed = tokio::task::spawn_blocking(move || removals::removed_between(&old, &new));
        let removed_limits = removals::messages(&removed.await.unwrap_or_default());
        removals::log(&removed_limits, &version);

        let actor = author.as_ref().map_or(callers::REPLICA, |author| &author.name);
        if !self.update_roster(&snapshot.policy, disk.revision, actor).await {
            // The store's policy is then adopted afresh, with the store's ids.
            disk.revision = 0;
        }
        self.services.install(snapshot).await;
        *self.refusal.lock() = None;
        if let Some(author) = author {
            self.remember(author, removed_limits).await;
        }
        tracing::info!(version = &*version, "policy reloaded");
    }

    fn refuse(&self, error: &anyhow::Error) {
        let (error, version) = (format!("{error:#}"), &*self.services.snapshot().policy.version);
        tracing::error!(error, version, "policy refused; the last good one stays in force");
        *self.refusal.lock() = Some(error);
    }
}

fn log_warnings(policy: &Policy) {
    for warning in &policy.warnings {
        tracing::warn!(%warning, "the policy may not say what was meant");
    }
    for (agent, problem) in
        policy.left_out.iter().filter_map(|(agent, all)| Some((agent, all.first()?)))
    {
        tracing::warn!(agent, %problem, "a registered agent does not fit the policy, and is not used");
    }
}
