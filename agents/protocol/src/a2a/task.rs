//! A task, as the sum of its updates.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::value::Edit;

const MAX_HISTORY: usize = 100;

/// Where a task stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "these are the specification's states")]
pub enum TaskState {
    Unspecified,
    Submitted,
    Working,
    InputRequired,
    AuthRequired,
    Completed,
    Failed,
    Canceled,
    Rejected,
}

/// Each state's names in 1.0 and in 0.3.
const STATES: [(TaskState, &str, &str); 9] = [
    (TaskState::Unspecified, "TASK_STATE_UNSPECIFIED", "unknown"),
    (TaskState::Submitted, "TASK_STATE_SUBMITTED", "submitted"),
    (TaskState::Working, "TASK_STATE_WORKING", "working"),
    (TaskState::InputRequired, "TASK_STATE_INPUT_REQUIRED", "input-required"),
    (TaskState::AuthRequired, "TASK_STATE_AUTH_REQUIRED", "auth-required"),
    (TaskState::Completed, "TASK_STATE_COMPLETED", "completed"),
    (TaskState::Failed, "TASK_STATE_FAILED", "failed"),
    (TaskState::Canceled, "TASK_STATE_CANCELED", "canceled"),
    (TaskState::Rejected, "TASK_STATE_REJECTED", "rejected"),
];

impl TaskState {
    #[cfg(test)]
    pub(super) const ALL: [Self; 3] = [Self::Unspecified, Self::InputRequired, Self::Completed];

    /// The state of that name, in either version.
    pub fn named(name: &str) -> Option<Self> {
        STATES.iter().find(|(_, new, old)| name == *new || name == *old).map(|(state, ..)| *state)
    }

    /// The state that a task's `status` gives.
    pub fn of(status: &Value) -> Self {
        status.text("state").and_then(Self::named).unwrap_or(Self::Unspecified)
    }

    /// Its name in 1.0.
    pub fn name(self) -> &'static str {
        STATES[self as usize].1
    }

    /// Its name in 0.3, which also reads well.
    pub fn old_name(self) -> &'static str {
        STATES[self as usize].2
    }

    /// Whether nothing more can happen.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Canceled | Self::Rejected)
    }

    /// Whether the agent has stopped working, for good or until it hears more.
    pub fn ends_turn(self) -> bool {
        self.is_terminal() || matches!(self, Self::InputRequired | Self::AuthRequired)
    }
}

/// A task in the shape of 1.0, or `null` until one is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Task(pub Value);

impl Task {
    /// Its id.
    pub fn id(&self) -> Option<&str> {
        self.0.text("id")
    }

    /// Its context's id.
    pub fn context(&self) -> Option<&str> {
        self.0.text("contextId")
    }

    /// Where it stands.
    pub fn state(&self) -> TaskState {
        TaskState::of(&self.0["status"])
    }

    /// Takes in one event of a stream.
    pub fn apply(&mut self, update: &Value) {
        if update["task"].is_object() {
            // An agent may have been asked to leave out the history.
            let known = std::mem::replace(&mut self.0, update["task"].clone()).remove("history");
            if self.0.each("history").is_empty() {
                self.0.set("history", known);
            }
        } else if let Some(event) = update.get("statusUpdate") {
            self.identify(event);
            let superseded = self.0.remove("status").remove("message");
            self.0.set("status", event["status"].clone());
            if superseded != event["status"]["message"] {
                self.add_to_history(superseded);
            }
            let mut metadata = self.0.remove("metadata");
            let added = event["metadata"].as_object().into_iter().flatten();
            added.for_each(|(key, value)| metadata.set(key, value.clone()));
            self.0.set("metadata", metadata);
        } else if let Some(event) = update.get("artifactUpdate") {
            self.identify(event);
            self.add_artifact(&event["artifact"], event["append"] == true);
        }
    }

    /// Adds a message to its history, unless it is there.
    pub fn add_to_history(&mut self, message: Value) {
        let is_same = |known: &Value| known["messageId"] == message["messageId"];
        if message.is_object() && !self.0.each("history").iter().any(is_same) {
            self.0.push("history", message);
            self.keep_history(MAX_HISTORY);
        }
    }

    /// Drops all but the latest `count` messages of its history.
    pub fn keep_history(&mut self, count: usize) {
        if let Value::Array(mut history) = self.0.remove("history") {
            history.drain(..history.len().saturating_sub(count));
            self.0.set("history", (!history.is_empty()).then_some(history));
        }
    }

    /// The events that lead from this to `later`, for a stream that is fed by polling.
    pub fn changes_to(&self, later: &Self) -> Vec<Value> {
        let ids = json!({"taskId": later.0["id"], "contextId": later.0["contextId"]});
        let event = |kind: &str, key, value: &Value| {
            let mut event = ids.clone();
            event.set(key, value.clone());
            json!({kind: event})
        };
        let artifacts = later.0.each("artifacts").iter();
        let artifacts = artifacts.filter(|artifact| !self.0.each("artifacts").contains(artifact));
        let status = Some(&later.0["status"]).filter(|status| **status != self.0["status"]);
        artifacts
            .map(|artifact| event("artifactUpdate", "artifact", artifact))
            .chain(status.map(|status| {
                let mut update = event("statusUpdate", "status", status);
                update["statusUpdate"].set("metadata", later.0["metadata"].clone());
                update
            }))
            .collect()
    }

    /// Some agents never send the task itself.
    fn identify(&mut self, event: &Value) {
        if self.id().is_none() {
            self.0.set("id", event["taskId"].clone());
            self.0.set("contextId", event["contextId"].clone());
        }
    }

    fn add_artifact(&mut self, artifact: &Value, is_appended: bool) {
        let mut artifacts = self.0.each_mut("artifacts").iter_mut();
        match artifacts.rfind(|known| known["artifactId"] == artifact["artifactId"]) {
            Some(known) if is_appended => {
                artifact.each("parts").iter().for_each(|part| append(known, part));
            }
            Some(known) => known.clone_from(artifact),
            None => self.0.push("artifacts", artifact.clone()),
        }
    }
}

/// Pieces of plain text are joined, or a long answer would cost an object for each word.
fn append(artifact: &mut Value, part: &Value) {
    let is_plain = |part: &Value| part.as_object().is_some_and(|fields| fields.len() == 1);
    let last = artifact.each_mut("parts").last_mut().filter(|last| is_plain(last));
    match (last.and_then(|last| last.get_mut("text")), part["text"].as_str()) {
        (Some(Value::String(text)), Some(more)) if is_plain(part) => text.push_str(more),
        _ => artifact.push("parts", part.clone()),
    }
}

/// Puts these ids in place of an agent's own, throughout one event of a stream.
pub fn rename_ids(update: &mut Value, task: &str, context: &str) {
    let rename = |holder: &mut Value| {
        for (key, id) in [("taskId", task), ("contextId", context)] {
            holder.set(key, holder.text(key).map(|_| id));
        }
        holder.remove("referenceTaskIds");
    };
    update.each_mut("message").iter_mut().for_each(rename);
    for (kind, key) in [("task", "id"), ("statusUpdate", "taskId"), ("artifactUpdate", "taskId")] {
        for event in update.each_mut(kind) {
            event.set(key, task);
            event.set("contextId", context);
            event.each_mut("history").iter_mut().for_each(rename);
            let statuses = event.each_mut("status").iter_mut();
            statuses.flat_map(|status| status.each_mut("message")).for_each(rename);
        }
    }
}

/// Whether an update is the last of a turn.
pub fn ends_turn(update: &Value) -> bool {
    let is_last = |kind: &&str| TaskState::of(&update[kind]["status"]).ends_turn();
    update["message"].is_object() || ["task", "statusUpdate"].iter().any(is_last)
}
