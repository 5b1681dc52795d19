//! Checks and applies an edit by someone who sees the policy with its secrets masked.

use std::sync::Arc;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::runtime::Handle;
use tokio::sync::MutexGuard;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use usher_pipeline::{Snapshot, Sources};
use usher_policies::edit::{Editable, add_trigger};
use usher_policies::{Bundle, Inputs, Policy, Problem};
use usher_store::{Page, Publish};

use super::{Author, OnDisk, PolicyKeeper, Removals, file, removals};

/// How long an edit waits for the ones before it.
const TURN_WAIT: Duration = Duration::from_secs(60);
/// How far back an agent that is commented out is looked for.
const RECENT_VERSIONS: u16 = 50;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("the policy has changed since that version was read; read it again")]
    Conflict,
    #[error("{0}")]
    ReadOnly(String),
    #[error("the policy is not valid{}", .0.first().map(|first| format!(": {first}")).unwrap_or_default())]
    Invalid(Vec<Problem>),
    #[error(
        "this would lose the secret at {}, of which the history has no copy; \
         send `\"confirm\": true` to roll back all the same",
        .0.join(", ")
    )]
    LosesSecrets(Vec<String>),
    #[error("{0}")]
    Unavailable(String),
}

/// What an editor asks for.
pub enum Proposal {
    /// A whole masked text, and the version that it was made from.
    Text { text: String, base: String },
    /// A text from the history, and the version that it is to replace.
    Earlier { text: String, base: String, may_lose_secrets: bool },
    /// This needs no version: it is added to whichever is in force.
    Trigger { agent: String, skill: String, text: String },
}

/// A valid edit that is not in force.
struct Draft {
    policy: Policy,
    inputs: Inputs,
    removals: Removals,
}

/// What an editor should know of a valid edit before applying it.
#[derive(Default)]
pub struct Review {
    pub warnings: Vec<Problem>,
    pub removals: Removals,
}

fn invalid(message: impl std::fmt::Display) -> EditError {
    EditError::Invalid(vec![Problem::with_file(message)])
}

pub(super) fn unavailable(error: impl std::fmt::Display) -> EditError {
    EditError::Unavailable(format!("{error:#}"))
}

impl PolicyKeeper {
    pub async fn masked(self: &Arc<Self>, snapshot: Arc<Snapshot>) -> Result<String, EditError> {
        self.off_thread(move |keeper| Ok(keeper.editable(&snapshot)?.masked().to_owned())).await
    }

    /// An older masked text as it would be applied over `current`.
    pub async fn renewed(
        self: &Arc<Self>,
        current: Arc<Snapshot>,
        text: String,
    ) -> Result<String, EditError> {
        self.off_thread(move |keeper| Ok(keeper.editable(&current)?.renewed(&text).text)).await
    }

    /// Why no edit can be applied, if none can. This blocks.
    fn obstacle(&self) -> Option<String> {
        if self.is_read_only {
            return Some(
                "this gateway takes its policy from its file alone; change it there".to_owned(),
            );
        }
        if self.services.store.is_shared() {
            return None;
        }
        let overwritten = |refusal| {
            format!(
                "the file has an edit that was refused, which this would overwrite; mend it on disk ({refusal})"
            )
        };
        self.refusal.lock().clone().map(overwritten).or_else(|| file::obstacle(&self.path))
    }

    pub async fn read_only_reason(self: &Arc<Self>) -> Result<Option<String>, EditError> {
        self.off_thread(|keeper| Ok(keeper.obstacle())).await
    }

    /// Reviews an edit of `current`. Nothing is embedded, so this is quick.
    pub async fn check(
        self: &Arc<Self>,
        current: Arc<Snapshot>,
        text: String,
    ) -> Result<Review, EditError> {
        // A key that a command has just made may be among those that the edit would end.
        drop(self.services.stored_keys.refresh().await);
        self.off_thread(move |keeper| {
            let Draft { policy, removals, .. } = keeper.draft(&current, &text, false)?;
            Ok(Review { warnings: policy.warnings, removals })
        })
        .await
    }

    /// What going back from `current` to an older masked text would take away.
    pub async fn rollback_removals(
        self: &Arc<Self>,
        current: Arc<Snapshot>,
        text: String,
    ) -> Result<Removals, EditError> {
        drop(self.services.stored_keys.refresh().await);
        self.off_thread(move |keeper| match keeper.draft(&current, &text, true) {
            Err(EditError::Invalid(_)) => Ok(Removals::default()),
            draft => Ok(draft?.removals),
        })
        .await
    }

    /// An edit of `current` as it would be in force.
    pub async fn preview(
        self: &Arc<Self>,
        current: Arc<Snapshot>,
        text: String,
    ) -> Result<Snapshot, EditError> {
        self.off_thread(move |keeper| {
            let draft = keeper.draft(&current, &text, false)?;
            keeper
                .build(draft.policy, Sources { health_checker: None, ..keeper.sources(&current) })
                .map_err(invalid)
        })
        .await
    }

    /// Waits for the changes before this one.
    pub(super) async fn turn(&self) -> Result<MutexGuard<'_, OnDisk>, EditError> {
        timeout(TURN_WAIT, self.disk.lock()).await.map_err(|_| busy())
    }

    /// Saves the edit and puts it in force, or does neither. This must not be cancelled.
    pub async fn apply(
        self: &Arc<Self>,
        proposal: Proposal,
        author: Author,
    ) -> Result<Arc<Snapshot>, EditError> {
        let mut disk = self.turn().await?;
        let read = disk.inputs.clone();
        if self.off_thread(move |_| Ok(read.now() != read)).await? {
            self.reload(&mut disk).await;
        }
        let is_shared = self.services.store.is_shared();
        if is_shared {
            self.follow(&mut disk).await.map_err(unavailable)?;
            self.prepare_roster(disk.revision).await.map_err(unavailable)?;
        }
        let (snapshot, inputs) = self.off_thread(|keeper| keeper.prepare(proposal)).await?;
        let snapshot = if is_shared {
            let published = self.publish(&snapshot.policy, Publish::Over(disk.revision)).await;
            disk.revision = published.map_err(unavailable)?.ok_or(EditError::Conflict)?;
            snapshot
        } else {
            let (snapshot, inputs) =
                self.off_thread(|keeper| keeper.write(snapshot, inputs)).await?;
            (disk.inputs, disk.awaits_retry) = (inputs, false);
            snapshot
        };
        self.install(snapshot, Some(author), &mut disk).await;
        let applied = self.services.snapshot();
        drop(disk);
        self.history_stored().await;
        Ok(applied)
    }

    fn prepare(&self, proposal: Proposal) -> Result<(Snapshot, Inputs), EditError> {
        let current = self.services.snapshot();
        self.obstacle().map_or(Ok(()), |reason| Err(EditError::ReadOnly(reason)))?;
        let is_earlier = matches!(proposal, Proposal::Earlier { .. });
        let must_keep_secrets =
            matches!(proposal, Proposal::Earlier { may_lose_secrets: false, .. });
        let text = match proposal {
            Proposal::Text { base, .. } | Proposal::Earlier { base, .. }
                if base != *current.policy.version =>
            {
                return Err(EditError::Conflict);
            }
            Proposal::Text { text, .. } | Proposal::Earlier { text, .. } => text,
            Proposal::Trigger { agent, skill, text } => add_trigger(
                self.editable(&current)?.masked(),
                &agent,
                &skill,
                &text,
            )
            .ok_or_else(|| {
                invalid("that skill shares its text with another, so add the trigger in the editor")
            })?,
        };
        let Draft { policy, inputs, removals } = self.draft(&current, &text, is_earlier)?;
        if must_keep_secrets && !removals.secrets.is_empty() {
            return Err(EditError::LosesSecrets(removals.secrets));
        }
        Ok((self.build(policy, self.sources(&current)).map_err(invalid)?, inputs))
    }

    fn write(
        &self,
        snapshot: Snapshot,
        mut inputs: Inputs,
    ) -> Result<(Snapshot, Inputs), EditError> {
        let current = self.services.snapshot();
        let [old, new] =
            [&*current, &snapshot].map(|snapshot| snapshot.policy.text.expose_secret());
        let cannot_write = |error| {
            EditError::Unavailable(format!("cannot write {}: {error}", self.path.display()))
        };
        if !file::replace(&self.path, old, new).map_err(cannot_write)? {
            return Err(EditError::Conflict);
        }
        inputs.note(&self.path);
        Ok((snapshot, inputs))
    }

    fn editable<'a>(&'a self, snapshot: &'a Snapshot) -> Result<Editable<'a>, EditError> {
        let editable = Editable::new(snapshot.policy.text.expose_secret(), self.salt.as_bytes());
        editable.map_err(|problem| {
            EditError::Unavailable(format!("the policy's secrets cannot be masked: {problem}"))
        })
    }

    /// Masked, and newest first. This blocks.
    fn recent_versions(&self) -> Vec<String> {
        let reading =
            self.services.store.versions(Page { before: i64::MAX, limit: RECENT_VERSIONS }, true);
        Handle::current()
            .block_on(reading)
            .into_iter()
            .flatten()
            .map(|version| version.text)
            .collect()
    }

    fn draft(&self, current: &Snapshot, text: &str, is_earlier: bool) -> Result<Draft, EditError> {
        let accept = |editable: Editable<'_>| match is_earlier {
            true if self.services.store.is_shared() => editable.accept_shared_version(text),
            true => editable.accept_version(text),
            false => editable.accept(text),
        };
        let edit = match accept(self.editable(current)?) {
            Ok(edit) => edit,
            Err(_) => accept(self.editable(current)?.with_history(self.recent_versions()))
                .map_err(EditError::Invalid)?,
        };
        let (mut inputs, sections) = (Inputs::default(), self.services.registry.sections());
        let policy = match self.services.store.is_shared() {
            // The files that it names may be on another replica's disk.
            true => Bundle::of(&current.policy).with_text(edit.text).load(
                &self.path,
                &mut inputs,
                &sections,
            ),
            false => usher_policies::parse_with(&edit.text, &self.path, &mut inputs, &sections),
        };
        let policy = policy.map_err(|error| EditError::Invalid(error.problems))?;
        let mut policy = self.identify_callers(policy);
        let limits = removals::removed_between(&current.policy, &policy);
        let removals = Removals {
            limits: removals::messages(&limits),
            secrets: edit.lost_secrets,
            keys: self.services.stored_keys.ended_by(&current.policy, &policy),
        };
        policy.warnings.extend(edit.warnings.into_iter().chain(limits));
        Ok(Draft { policy, inputs, removals })
    }

    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T, EditError> + Send + 'static,
    ) -> Result<T, EditError> {
        let turn = timeout(TURN_WAIT, Arc::clone(&self.drafts).acquire_owned())
            .await
            .map_err(|_| busy())?;
        let keeper = Arc::clone(self);
        let done = spawn_blocking(move || (work(&keeper), turn).0).await;
        done.map_err(|_| EditError::Unavailable("reading the policy crashed".to_owned()))?
    }
}

fn busy() -> EditError {
    EditError::Unavailable(
        "another change to the policy is still being built; try again".to_owned(),
    )
}
