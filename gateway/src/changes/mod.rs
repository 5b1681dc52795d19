//! Changes the policy in force while requests keep flowing, after an edit on disk or through the
//! admin API. Either way the file is the source of truth.

mod agents;
mod edit;
mod file;
mod history;
mod reload;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use usher_policies::{Inputs, Policy, ProcessSettings};

pub(crate) use self::edit::{EditError, Proposal};
pub(crate) use self::history::Author;
use self::history::History;
use crate::audit::Audit;
use crate::gateway::Gateway;
use crate::snapshot::{Snapshot, Sources};
use crate::store::StateFolder;

/// Reading a draft takes a core for as long as the policy is large.
const DRAFTS_AT_ONCE: usize = 2;

pub(crate) struct PolicyKeeper {
    gateway: Arc<Gateway>,
    path: PathBuf,
    /// The settings that this process started with.
    process: ProcessSettings,
    state: StateFolder,
    /// Keys the tokens that stand for secrets.
    salt: String,
    /// Every change holds this lock.
    disk: tokio::sync::Mutex<OnDisk>,
    /// Why the file is not the policy in force, if it is not.
    refusal: Mutex<Option<String>>,
    drafts: Arc<Semaphore>,
    history: History,
}

struct OnDisk {
    /// The files behind the last policy that was tried, good or bad.
    inputs: Inputs,
    /// Whether only a remote encoder's outage kept it from being built whole.
    awaits_encoder: bool,
}

/// A plain hash would let whoever sees the masked text test guesses at its secrets.
pub(crate) fn with_keyed_version(policy: Policy, audit: &Audit) -> Policy {
    let keyed = audit.derive_secret(&format!("version {}", policy.version));
    Policy { version: keyed[..policy.version.len()].into(), ..policy }
}

impl PolicyKeeper {
    /// Takes charge of the gateway's first policy, which was read from `inputs`.
    pub(crate) async fn new(
        gateway: Arc<Gateway>,
        path: PathBuf,
        inputs: Inputs,
        state: StateFolder,
    ) -> Arc<Self> {
        let snapshot = gateway.snapshot();
        let keeper = Arc::new(Self {
            path,
            process: snapshot.policy.process.clone(),
            state,
            salt: gateway.audit.derive_secret("mask"),
            disk: OnDisk { inputs, awaits_encoder: snapshot.router.lacks_index() }.into(),
            refusal: Mutex::default(),
            drafts: Arc::new(Semaphore::new(DRAFTS_AT_ONCE)),
            history: History::default(),
            gateway,
        });
        log_warnings(&snapshot.policy);
        keeper.remember(Author::file()).await;
        keeper
    }

    pub(crate) fn is_file_refused(&self) -> bool {
        self.refusal.lock().is_some()
    }

    fn sources<'a>(&'a self, previous: &'a Snapshot) -> Sources<'a> {
        Sources { state: &self.state, previous: Some(previous), scout: Some(&self.gateway.scout) }
    }

    /// Blocks while new agents are asked what they offer, and new triggers are embedded.
    fn build(
        &self,
        policy: Policy,
        sources: Sources<'_>,
    ) -> Result<Snapshot, usher_router::BuildError> {
        Snapshot::build(Arc::new(with_keyed_version(policy, &self.gateway.audit)), sources)
    }

    async fn install(self: &Arc<Self>, snapshot: Snapshot, author: Author) {
        for key in self.process.differences(&snapshot.policy.process) {
            tracing::warn!(key, "this change needs a restart; the old value stays in force");
        }
        log_warnings(&snapshot.policy);
        let version = Arc::clone(&snapshot.policy.version);
        self.gateway.install(snapshot).await;
        *self.refusal.lock() = None;
        self.remember(author).await;
        tracing::info!(version = &*version, "policy reloaded");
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
