//! Shows a background task as an A2A task. The background task is the truth.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use usher_pipeline::Error;
use usher_protocol::a2a::{self, Dialect, TaskState, rename_ids, write_part};
use usher_protocol::value::Edit;
use usher_protocol::{Delta, Part};
use usher_store::TaskState as State;
use usher_tasks::{Channel, Content, Mirror, Mirrors, Task, Tasks, WeakMap};

use super::reading::ends_turn;
use super::tasks::{ARTIFACT, LiveTask};
use crate::a2a::A2aTasks;

/// Holds the map of [`A2aTasks`].
pub(super) struct A2aMirrors(pub(super) Arc<WeakMap>);

impl A2aMirrors {
    async fn find(
        &self,
        tasks: &Tasks,
        owner: &str,
        id: &str,
    ) -> Result<Option<Arc<LiveTask>>, Error> {
        A2aTasks { background: tasks.clone(), live: Arc::clone(&self.0) }.find(owner, id).await
    }
}

#[async_trait]
impl Mirrors for A2aMirrors {
    async fn open(&self, tasks: &Tasks, task: &Task) -> Option<Box<dyn Mirror>> {
        let live = self.find(tasks, &task.owner, &task.id).await.ok()??;
        live.show(task).await;
        Some(Box::new(A2aMirror { live, is_workflow: task.workflow.is_some() }))
    }

    async fn notification(
        &self,
        tasks: &Tasks,
        owner: &str,
        id: &str,
        dialect: Dialect,
    ) -> Result<Option<Value>, Error> {
        let Some(live) = self.find(tasks, owner, id).await? else { return Ok(None) };
        live.refresh().await;
        Ok(Some(dialect.write_update(json!({"task": live.task()}), true)))
    }
}

struct A2aMirror {
    live: Arc<LiveTask>,
    is_workflow: bool,
}

#[async_trait]
impl Mirror for A2aMirror {
    async fn show(&self, task: &Task) {
        self.live.show(task).await;
    }

    fn start_afresh(&self) {
        self.live.record.lock().task.0.remove("artifacts");
    }

    fn add_delta(&self, delta: &Delta) {
        let update = match delta {
            Delta::Progress(text) => {
                self.live.moved_to(TaskState::Working, &[Part::Text(text.clone())])
            }
            // A step's output is not the run's.
            Delta::Part { .. } if self.is_workflow => return,
            Delta::Part { part, .. } => {
                let has_begun = !self.live.record.lock().task.0.each("artifacts").is_empty();
                self.live.artifact_update(std::slice::from_ref(part), has_begun, false)
            }
        };
        self.live.apply(&update);
    }

    /// The end of a turn waits until the store has it, since the call may yet be retried.
    fn add_update(&self, mut update: Value) {
        rename_ids(&mut update, &self.live.id, &self.live.context);
        let later = a2a::Task(update["task"].clone());
        match later.id() {
            _ if ends_turn(&update) || later.state() == TaskState::Submitted => {}
            Some(_) => self
                .live
                .task()
                .changes_to(&later)
                .iter()
                .for_each(|change| self.live.apply(change)),
            None => self.live.apply(&update),
        }
    }
}

impl LiveTask {
    /// Catches up with `task`, unless it is there already or beyond.
    pub(super) async fn show(&self, task: &Task) {
        if task.revision <= self.record.lock().revision {
            return;
        }
        let content = match &task.outcome.output {
            Some(hash) => match Content::load(self.services(), hash).await {
                Ok(content) => Some(content),
                Err(error) => return self.fail_if_unreadable(&error),
            },
            None => None,
        };
        let later = self.picture(task, content);
        let has_moved = {
            let record = &mut *self.record.lock();
            if task.revision <= record.revision {
                return;
            }
            let (before, after) = (record.task.state(), later.state());
            let is_news = after.ends_turn()
                || before.ends_turn()
                || (before, after) == (TaskState::Submitted, TaskState::Working);
            let changes = if is_news { record.task.changes_to(&later) } else { Vec::new() };
            changes.iter().for_each(|change| self.publish(record, change));
            let retention = self.services().snapshot().policy.tasks.retention.as_millis() as i64;
            let expires_ms = task.expires_ms.unwrap_or(task.deadline_ms.saturating_add(retention));
            record.revision = task.revision;
            record.expires_ms.replace(expires_ms) != Some(expires_ms) || before != after
        };
        if has_moved {
            self.store();
        }
    }

    /// Notes that the caller is about to be sent `shown`, a task or a status update, which may ask
    /// the question that its next message answers.
    pub(super) async fn note_shown(&self, shown: &Value) {
        let revision = {
            let record = self.record.lock();
            let state = record.task.state();
            let asks = record.affinity.background_task.is_some()
                && state.ends_turn()
                && !state.is_terminal();
            (asks && record.task.0["status"] == shown["status"]).then_some(record.revision)
        };
        if let Some(revision) = revision {
            Channel::Conversation.note_revision(self.services(), &self.id, revision).await;
        }
    }

    /// The same task always gives the same picture, so that showing it twice changes nothing.
    fn picture(&self, task: &Task, content: Option<Content>) -> a2a::Task {
        let state = match task.state() {
            State::Queued if task.turns == 1 => TaskState::Submitted,
            State::InputRequired | State::NeedsDecision => TaskState::InputRequired,
            State::Completed => TaskState::Completed,
            State::Failed => TaskState::Failed,
            State::Canceled => TaskState::Canceled,
            State::Rejected => TaskState::Rejected,
            _ => TaskState::Working,
        };
        let time = Timestamp::from_millisecond(task.updated_ms).unwrap_or_default();
        let mut status = json!({"state": state.name(), "timestamp": format!("{time:.3}")});
        let mut picture = json!({"id": self.id, "contextId": self.context});
        let message = |parts: &[Part]| {
            a2a::message(&format!("{}.{}", self.id, task.revision), a2a::AGENT, parts)
        };
        match (content, &task.outcome.error) {
            (Some(Content::A2a(mut result)), _) => {
                rename_ids(&mut result, &self.id, &self.context);
                if result["task"].is_object() {
                    return a2a::Task(result.remove("task"));
                }
                status.set("message", result.remove("message"));
            }
            (_, Some(failure)) if state.is_terminal() => {
                status.set("message", message(&[Part::Text(failure.to_string())]));
            }
            (Some(content), _) => {
                let answer = content.into_answer();
                let parts: Vec<Part> =
                    answer.parts.into_iter().chain(answer.data.map(Part::Data)).collect();
                if state != TaskState::Completed {
                    status.set("message", message(&parts));
                } else if !parts.is_empty() {
                    let parts: Value = parts.iter().map(write_part).collect();
                    picture.set("artifacts", vec![json!({"artifactId": ARTIFACT, "parts": parts})]);
                }
            }
            (None, _) => {}
        }
        for message in status.each_mut("message") {
            message.set("taskId", self.id.as_str());
            message.set("contextId", self.context.as_str());
        }
        let (usage, cost) = (task.spent().usage(), task.spent().cost());
        let mut metadata =
            json!({"usage": {"input_tokens": usage.input(), "output_tokens": usage.output}});
        metadata.set("usher.cost_usd", cost.map(|cost| cost.to_string()));
        picture.set("metadata", state.is_terminal().then_some(metadata));
        picture.set("status", status);
        a2a::Task(picture)
    }
}
