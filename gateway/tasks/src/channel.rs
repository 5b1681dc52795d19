//! Which of a task's questions each party was last shown.
//!
//! A question is known by the task's revision, which stands still while the task waits. An answer
//! that names no revision is taken only if its sender was last shown the question that is open.

use std::time::Duration;

use sha2::{Digest, Sha256};
use usher_pipeline::{Context, Error, Services};
use usher_protocol::{JsonBody, Request};
use usher_store::{KvEntry, hash_key};

use crate::Task;
use crate::record::QuestionKind;

/// Goes before the question that is shown in place of taking an answer.
pub const NOT_TAKEN: &str =
    "Your answer was not used, because the question has changed. The task now asks:";

/// A way in which questions are shown and answered.
#[derive(Clone, Copy)]
pub enum Channel<'a> {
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
        hash_key(["shown", task, channel, operator])
    }

    /// The revision whose question it showed last.
    pub(crate) async fn last_shown(
        self,
        services: &Services,
        task: &str,
    ) -> Result<Option<i64>, Error> {
        Ok(services.kv.get::<Option<i64>>(&self.key(task)).await?.flatten())
    }

    pub(crate) async fn set_last_shown(
        self,
        services: &Services,
        task: &str,
        revision: Option<i64>,
    ) {
        let settings = &services.snapshot().policy.tasks;
        let lifetime = settings.answer_deadline.saturating_add(settings.retention);
        services.kv.put(KvEntry::new(self.key(task), &revision, lifetime));
        services.kv.share().await;
    }

    /// Call it before the question goes out, since the answer may come at once.
    pub async fn note_revision(self, services: &Services, task: &str, revision: i64) {
        if self.last_shown(services, task).await.ok().flatten() < Some(revision) {
            self.set_last_shown(services, task, Some(revision)).await;
        }
    }

    /// The same for `task` as it is, if it asks anything.
    pub async fn note_shown(self, services: &Services, task: &Task) {
        if task.state().is_paused() {
            self.note_revision(services, &task.id, task.revision).await;
        }
    }

    /// Whether an answer that comes this way may have been meant for an earlier question.
    pub async fn is_behind(self, services: &Services, task: &Task) -> Result<bool, Error> {
        if !task.state().is_paused() {
            return Ok(false);
        }
        let in_conversation = [Self::Conversation, Self::Push];
        let through_api = [Self::Api, Self::Callback];
        let shown = match self {
            Self::Operator(_) => self.last_shown(services, &task.id).await?,
            // A program that polls the task does not show it to the person in the conversation.
            Self::Conversation | Self::Push => {
                match latest(in_conversation, services, task).await? {
                    None => latest(through_api, services, task).await?,
                    shown => shown,
                }
            }
            Self::Api | Self::Callback => {
                let shown = latest(through_api, services, task).await?;
                shown.max(latest(in_conversation, services, task).await?)
            }
        };
        // Whoever was shown no question works from a list, which tells only the question's kind.
        let needs_no_reading = task.turns == 1
            || task.outcome.asks == Some(QuestionKind::Decision)
            || matches!(self, Self::Operator(_));
        Ok(shown.map_or(!needs_no_reading, |revision| revision != task.revision))
    }
}

/// Tells an answer through a model API that was sent again, after its reply was lost, from an answer to the question
/// in that reply.
pub(crate) struct ModelAnswer {
    /// Absent for other protocols.
    key: Option<String>,
    /// Whether an equal request can only be the same one: it holds the history, or says so itself.
    may_be_resent: bool,
}

impl ModelAnswer {
    const LIFETIME: Duration = Duration::from_hours(24);

    pub(crate) fn of(context: Context<'_>, request: &Request, task: &str) -> Self {
        let key = |body: &JsonBody| {
            hash_key(["answered", task, &hex::encode(Sha256::digest(body.bytes()))])
        };
        let retries = context.headers.get("x-stainless-retry-count");
        Self {
            key: request.body().map(key),
            may_be_resent: request.index.user_turns() > 1
                || retries.is_some_and(|count| count != "0"),
        }
    }

    pub(crate) async fn is_resent(&self, services: &Services, task: &Task) -> Result<bool, Error> {
        match self.key.as_ref().filter(|_| self.may_be_resent && task.state().is_paused()) {
            Some(key) => Ok(services.kv.get::<bool>(key).await?.is_some()),
            None => Ok(false),
        }
    }

    pub(crate) async fn note_taken(self, services: &Services) {
        if let Some(key) = self.key {
            services.kv.put(KvEntry::new(key, &true, Self::LIFETIME));
            services.kv.share().await;
        }
    }
}

async fn latest(
    [one, other]: [Channel<'_>; 2],
    services: &Services,
    task: &Task,
) -> Result<Option<i64>, Error> {
    let shown = one.last_shown(services, &task.id).await?;
    Ok(shown.max(other.last_shown(services, &task.id).await?))
}
