//! Which of a task's questions each party was last shown.
//!
//! A question is known by the task's revision, which stands still while the task waits. An answer
//! that names no revision is taken only if its sender was last shown the question that is open.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{Asks, Task};
use crate::choices::key;
use crate::gateway::Gateway;
use crate::notes::Note;
use crate::path::{Context, Error, Native, Request};

/// Goes before the question that is shown in place of taking an answer.
pub(crate) const NOT_TAKEN: &str =
    "Your answer was not used, because the question has changed. The task now asks:";

/// A way in which questions are shown and answered.
#[derive(Clone, Copy)]
pub(crate) enum Channel<'a> {
    /// A chat conversation, MCP's `ask`, or an A2A task.
    Conversation,
    /// An A2A caller's push notifications.
    Push,
    /// `/v1/tasks`.
    Api,
    Callback,
    /// The admin API, as this operator uses it.
    Operator(&'a str),
}

impl Channel<'_> {
    fn key(self, task: &str) -> String {
        let (channel, operator) = match self {
            Self::Conversation => ("conversation", ""),
            Self::Push => ("push", ""),
            Self::Api => ("api", ""),
            Self::Callback => ("callback", ""),
            Self::Operator(name) => ("operator", name),
        };
        key(["shown", task, channel, operator])
    }

    /// The revision whose question it showed last.
    pub(super) async fn last_shown(
        self,
        gateway: &Gateway,
        task: &str,
    ) -> Result<Option<i64>, Error> {
        Ok(gateway.notes.get::<Option<i64>>(&self.key(task)).await?.flatten())
    }

    pub(super) async fn set_last_shown(self, gateway: &Gateway, task: &str, revision: Option<i64>) {
        let settings = &gateway.snapshot().policy.tasks;
        let lifetime = settings.answer_deadline.saturating_add(settings.retention);
        gateway.notes.put(Note::new(self.key(task), &revision, lifetime));
        gateway.notes.share().await;
    }

    /// Call it before the question goes out, since the answer may come at once.
    pub(crate) async fn note_revision(self, gateway: &Gateway, task: &str, revision: i64) {
        if self.last_shown(gateway, task).await.ok().flatten() < Some(revision) {
            self.set_last_shown(gateway, task, Some(revision)).await;
        }
    }

    /// The same for `task` as it is, if it asks anything.
    pub(crate) async fn note_shown(self, gateway: &Gateway, task: &Task) {
        if task.state().is_paused() {
            self.note_revision(gateway, &task.id, task.revision).await;
        }
    }

    /// Whether an answer that comes this way may have been meant for an earlier question.
    pub(crate) async fn is_behind(self, gateway: &Gateway, task: &Task) -> Result<bool, Error> {
        if !task.state().is_paused() {
            return Ok(false);
        }
        let in_conversation = [Self::Conversation, Self::Push];
        let through_api = [Self::Api, Self::Callback];
        let shown = match self {
            Self::Operator(_) => self.last_shown(gateway, &task.id).await?,
            // A program that polls the task does not show it to the person in the conversation.
            Self::Conversation | Self::Push => {
                match latest(in_conversation, gateway, task).await? {
                    None => latest(through_api, gateway, task).await?,
                    shown => shown,
                }
            }
            Self::Api | Self::Callback => {
                let shown = latest(through_api, gateway, task).await?;
                shown.max(latest(in_conversation, gateway, task).await?)
            }
        };
        // Whoever was shown no question works from a list, which tells only the question's kind.
        let needs_no_reading = task.turns == 1
            || task.outcome.asks == Some(Asks::Decision)
            || matches!(self, Self::Operator(_));
        Ok(shown.map_or(!needs_no_reading, |revision| revision != task.revision))
    }
}

/// Tells a chat answer that was sent again, after its reply was lost, from an answer to the question
/// in that reply.
pub(super) struct ChatAnswer {
    /// Absent for other protocols.
    key: Option<String>,
    /// Whether an equal request can only be the same one: it holds the history, or says so itself.
    may_be_resent: bool,
}

impl ChatAnswer {
    const LIFETIME: Duration = Duration::from_hours(24);

    pub(super) fn of(context: Context<'_>, request: &Request, task: &str) -> Self {
        let fingerprint = || hex::encode(Sha256::digest(request.chat.body()));
        let retries = context.headers.get("x-stainless-retry-count");
        Self {
            key: matches!(request.native, Native::Chat)
                .then(|| key(["answered", task, &fingerprint()])),
            may_be_resent: request.chat.user_turns().len() > 1
                || retries.is_some_and(|count| count != "0"),
        }
    }

    pub(super) async fn is_resent(&self, gateway: &Gateway, task: &Task) -> Result<bool, Error> {
        match self.key.as_ref().filter(|_| self.may_be_resent && task.state().is_paused()) {
            Some(key) => Ok(gateway.notes.get::<bool>(key).await?.is_some()),
            None => Ok(false),
        }
    }

    pub(super) async fn note_taken(self, gateway: &Gateway) {
        if let Some(key) = self.key {
            gateway.notes.put(Note::new(key, &true, Self::LIFETIME));
            gateway.notes.share().await;
        }
    }
}

async fn latest(
    [one, other]: [Channel<'_>; 2],
    gateway: &Gateway,
    task: &Task,
) -> Result<Option<i64>, Error> {
    let shown = one.last_shown(gateway, &task.id).await?;
    Ok(shown.max(other.last_shown(gateway, &task.id).await?))
}
