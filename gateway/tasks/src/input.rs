//! The bodies with which an owner or an operator acts on a task.

use http::HeaderMap;
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::time::Instant;
use usher_guards::Direction;
use usher_pipeline::{Context, Error, Guards};
use usher_protocol::Part;
use usher_store::time::time_until;
use utoipa::ToSchema;

use crate::answers::GivenAnswer;
use crate::decision::Decision;
use crate::record::{QuestionKind, StepRecord, StepVerdict};
use crate::{Channel, Task, Tasks, changed};

/// What the sender of a retry or a cancellation saw.
#[derive(Default, Deserialize, ToSchema)]
#[schema(as = TaskRevision)]
pub struct SeenRevision {
    /// The task's `revision` when it was read. If that is stale, the action is refused.
    pub revision: Option<i64>,
}

impl SeenRevision {
    pub fn read(body: &[u8]) -> Result<Self, Error> {
        if body.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(body)
            .map_err(|_| Error::invalid("the body must be empty, or a JSON object with `revision`"))
    }
}

/// The answer to a task's question.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = TaskInput)]
pub struct TaskInput {
    text: Option<String>,
    #[serde(default, deserialize_with = "unambiguous")]
    data: Option<Value>,
    /// The task's `revision` when its question was read. If it has changed, this is refused.
    revision: Option<i64>,
    /// The step whose question was read. If the task has moved on to another, this is refused.
    step: Option<String>,
}

/// Refuses data that gives a deciding field twice. A `Value` would keep the last, which a comment
/// that was pasted into the JSON unescaped could supply.
fn unambiguous<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    #[derive(Deserialize)]
    #[expect(dead_code, reason = "the derived reader is what refuses a repeated field")]
    struct Deciding {
        approved: Option<IgnoredAny>,
        decision: Option<IgnoredAny>,
    }

    let data = Box::<RawValue>::deserialize(deserializer)?;
    if data.get().starts_with('{') {
        serde_json::from_str::<Deciding>(data.get()).map_err(D::Error::custom)?;
    }
    serde_json::from_str(data.get()).map_err(D::Error::custom)
}

impl TaskInput {
    pub fn step(&self) -> Option<&str> {
        self.step.as_deref()
    }

    /// Answers `task`, unless this was meant for another of its questions.
    pub async fn give_to(
        self,
        tasks: &Tasks,
        mut task: Task,
        channel: Channel<'_>,
    ) -> Result<Task, Error> {
        task.check_revision(self.revision)?;
        // An active run's approval must be named, since an answer may have been meant for an earlier one.
        let is_open =
            |name: &&String| task.steps.get(*name).is_some_and(StepRecord::awaits_approval);
        let early = self.step.as_ref().filter(is_open).filter(|_| task.state().is_active());
        if early.is_none() && self.step.is_some() && self.step != task.asking_step {
            return Err(Error::WrongState("that step is not the one that is asking".to_owned()));
        }
        // A step's name tells which question is meant only until the step asks a second.
        let step = self.step.as_ref().and_then(|name| task.steps.get(name));
        let is_named = self.revision.is_some() || step.is_some_and(|step| step.answers == 0);
        if !is_named && channel.is_behind(&tasks.services, &task).await? {
            return Err(changed());
        }
        let mut parts: Vec<_> =
            self.text.map(Part::Text).into_iter().chain(self.data.map(Part::Data)).collect();
        if parts.is_empty() {
            return Err(Error::invalid(
                "the body must be a JSON object with `text`, `data` or both",
            ));
        }
        guard(tasks, &task, &mut parts).await?;
        let operator = if let Channel::Operator(name) = channel { Some(name) } else { None };
        if let Some(step) = early
            && let Decision::Verdict { is_approved, comment } =
                Decision::read(&parts, QuestionKind::Approval)?
        {
            let verdict = StepVerdict::new(&task, operator, is_approved, comment);
            task = tasks.give_early(&task.id, step, verdict).await?;
            if task.steps.get(step).is_some_and(|step| step.verdict.is_some()) {
                tasks.audit_owners_verdict(&task, step);
                return Ok(task);
            }
            // The run stopped first, and is answered as any that waits.
            if task.asking_step.as_ref() != Some(step) {
                return Err(changed());
            }
        }
        tasks.answer(task, GivenAnswer::Parts(parts, operator), false).await
    }
}

/// An answer is stored before it is sent, and so is redacted here.
pub(crate) async fn guard(tasks: &Tasks, task: &Task, parts: &mut [Part]) -> Result<(), Error> {
    let (snapshot, headers) = (tasks.services.snapshot(), HeaderMap::new());
    if snapshot.policy.guards.is_empty() {
        return Ok(());
    }
    let sender = task.lineage.sender(&snapshot, Instant::now() + time_until(task.deadline_ms))?;
    let context = Context::new(&tasks.services, &snapshot, &headers);
    Guards::outside(context, &sender, &task.plan.target, Direction::Request)
        .read(parts)
        .await
        .map(drop)
}
