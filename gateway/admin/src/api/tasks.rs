//! Background tasks and workflows' runs, and the dead letters among them.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use usher_pipeline::Error;
use usher_policies::{Operator, Role};
use usher_store::{TaskQuery, TaskState};
use usher_tasks::{CallbackTarget, Channel, SeenRevision, ShownTask, Task, TaskInput, Transcript};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Posted, Segment, page_size};
use super::{Admin, Answer, ApiError, State};

const MAX_AT_ONCE: usize = 500;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Asked {
    /// `failed` gives the dead letters.
    #[param(inline)]
    state: Option<TaskState>,
    caller: Option<String>,
    agent: Option<String>,
    /// The `next` of the page before.
    before: Option<String>,
    /// How many: 50 by default, and at most 500.
    limit: Option<u16>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Tasks {
    /// Without their answers, or their questions' text.
    tasks: Vec<ShownTask>,
    next: Option<String>,
    /// Of all tasks, by state.
    counts: BTreeMap<String, i64>,
}

/// Tasks, newest first
#[utoipa::path(get, path = "/api/tasks", operation_id = "list_tasks", tag = "tasks", params(Asked), responses((status = OK, body = Tasks)))]
pub(super) async fn list(
    admin: State,
    Extension(operator): Extension<Operator>,
    Params(Asked { state, caller, agent, before, limit }, _): Params<Asked>,
) -> Answer<Tasks> {
    let query = TaskQuery { owner: None, state, caller, agent, before, limit: page_size(limit)? };
    let (mut tasks, next) = usher_tasks::list(&admin.services, query).await?;
    if operator.role == Role::ReadOnly {
        tasks = tasks.into_iter().map(ShownTask::without_words).collect();
    }
    Ok(Json(Tasks { tasks, next, counts: admin.services.store.task_counts().await? }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct TaskDetail {
    #[serde(flatten)]
    task: ShownTask,
    callbacks: Vec<ListedCallback>,
}

#[derive(Serialize, ToSchema)]
struct ListedCallback {
    origin: String,
    /// Whether a post has yet to be acknowledged.
    pending: bool,
    tries: u32,
    last_error: Option<String>,
}

/// One task. Only an admin is shown its text
#[utoipa::path(get, path = "/api/tasks/{id}", operation_id = "show_task", tag = "tasks", params(("id" = String, Path)), responses((status = OK, body = TaskDetail)))]
pub(super) async fn show(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Answer<TaskDetail> {
    let services = &admin.services;
    let task = usher_tasks::load(services, &id).await?;
    let task = match operator.role {
        Role::Admin => {
            let whole = ShownTask::whole(services, &task).await?;
            Channel::Operator(&operator.name).note_shown(services, &task).await;
            whole
        }
        Role::ReadOnly => ShownTask::current(services, task.clone()).await.without_words(),
    };
    let callbacks =
        services.store.callbacks(id).await?.into_iter().map(|callback| ListedCallback {
            origin: CallbackTarget::open(&admin.tasks, &callback)
                .map(|to| to.origin())
                .unwrap_or_default(),
            pending: callback.due_ms.is_some(),
            tries: callback.tries,
            last_error: callback.last_error,
        });
    Ok(Json(TaskDetail { task, callbacks: callbacks.collect() }))
}

/// What a task and its steps were asked and answered. Only an admin is shown this
#[utoipa::path(get, path = "/api/tasks/{id}/transcript", tag = "tasks", params(("id" = String, Path)), responses((status = OK, body = Transcript)))]
pub(super) async fn transcript(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
) -> Answer<Transcript> {
    if operator.role != Role::Admin {
        return Err(Error::Forbidden("your role sees no text".to_owned()).into());
    }
    Ok(Json(
        Transcript::of(&admin.services, &usher_tasks::load(&admin.services, &id).await?).await?,
    ))
}

fn audit_detail(task: &Task) -> Value {
    json!({"task": task.id, "caller": task.lineage.caller, "agent": task.plan.target})
}

impl Admin {
    async fn did(&self, operator: &Operator, action: &str, task: &Task) -> Answer<ShownTask> {
        self.services.audit.record(&operator.name, action, &audit_detail(task)).await;
        Ok(Json(ShownTask::outline(task)))
    }
}

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct TaskRetry {
    /// The task's `revision` when it was read. If that is stale, the retry is refused.
    revision: Option<i64>,
    /// New results, as text or data, for the steps whose results a person typed.
    #[serde(default)]
    #[schema(value_type = Object)]
    results: Map<String, Value>,
}

/// Run a failed task again, from its last finished step
#[utoipa::path(post, path = "/api/tasks/{id}/retry", operation_id = "retry_task", tag = "tasks", params(("id" = String, Path)), request_body = Option<TaskRetry>, responses((status = OK, body = ShownTask)))]
pub(super) async fn retry(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
    body: Bytes,
) -> Answer<ShownTask> {
    let task = usher_tasks::load(&admin.services, &id).await?;
    let TaskRetry { revision, results } = match body.trim_ascii() {
        [] => TaskRetry::default(),
        body => serde_json::from_slice(body)
            .map_err(|error| ApiError::invalid(format!("the JSON body is wrong: {error}")))?,
    };
    task.check_revision(revision)?;
    let task = admin.tasks.retry_with(task, results).await?;
    admin.did(&operator, "task.retry", &task).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TaskIds {
    /// At most 500.
    ids: Vec<String>,
}

#[derive(Default, Serialize, ToSchema)]
pub(super) struct BulkResult {
    done: usize,
    /// The cause for each of the others, by its id.
    refused: BTreeMap<String, String>,
}

#[derive(Clone, Copy)]
enum BulkAction {
    Retry,
    Dismiss,
}

impl Admin {
    async fn act_on_many(
        &self,
        operator: &Operator,
        action: BulkAction,
        ids: Vec<String>,
    ) -> Answer<BulkResult> {
        if ids.len() > MAX_AT_ONCE {
            return Err(ApiError::invalid(format!("`ids` takes at most {MAX_AT_ONCE} tasks")));
        }
        let mut result = BulkResult::default();
        for id in ids {
            let acting = async {
                let task = usher_tasks::load(&self.services, &id).await?;
                Ok::<_, Error>(match action {
                    BulkAction::Retry => ("task.retry", self.tasks.retry(task).await?),
                    BulkAction::Dismiss => ("task.dismiss", self.tasks.dismiss(task).await?),
                })
            };
            match acting.await {
                Ok((name, task)) => {
                    self.services.audit.note(&operator.name, name, &audit_detail(&task));
                    result.done += 1;
                }
                Err(error) => _ = result.refused.insert(id, error.to_string()),
            }
        }
        self.catch_up().await;
        Ok(Json(result))
    }
}

/// Run many failed tasks again
#[utoipa::path(post, path = "/api/tasks/retry", operation_id = "retry_tasks", tag = "tasks", request_body = TaskIds, responses((status = OK, body = BulkResult)))]
pub(super) async fn retry_many(
    admin: State,
    Extension(operator): Extension<Operator>,
    Posted(TaskIds { ids }): Posted<TaskIds>,
) -> Answer<BulkResult> {
    admin.act_on_many(&operator, BulkAction::Retry, ids).await
}

/// Give up on failed tasks, which become cancelled and keep their errors
#[utoipa::path(post, path = "/api/tasks/dismiss", operation_id = "dismiss_tasks", tag = "tasks", request_body = TaskIds, responses((status = OK, body = BulkResult)))]
pub(super) async fn dismiss_many(
    admin: State,
    Extension(operator): Extension<Operator>,
    Posted(TaskIds { ids }): Posted<TaskIds>,
) -> Answer<BulkResult> {
    admin.act_on_many(&operator, BulkAction::Dismiss, ids).await
}

/// Cancel a task
#[utoipa::path(post, path = "/api/tasks/{id}/cancel", operation_id = "cancel_task", tag = "tasks", params(("id" = String, Path)), request_body = Option<SeenRevision>, responses((status = OK, body = ShownTask)))]
pub(super) async fn cancel(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
    body: Bytes,
) -> Answer<ShownTask> {
    let task = admin.tasks.cancel(&id, SeenRevision::read(&body)?.revision).await?;
    admin.did(&operator, "task.cancel", &task).await
}

/// Answer a task's question
#[utoipa::path(post, path = "/api/tasks/{id}/input", operation_id = "answer_task", tag = "tasks", params(("id" = String, Path)), request_body = TaskInput, responses((status = OK, body = ShownTask)))]
pub(super) async fn answer(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
    Posted(input): Posted<TaskInput>,
) -> Answer<ShownTask> {
    let task = usher_tasks::load(&admin.services, &id).await?;
    let step = input.step().or(task.asking_step.as_deref()).map(str::to_owned);
    let task = input.give_to(&admin.tasks, task, Channel::Operator(&operator.name)).await?;
    let mut detail = audit_detail(&task);
    if let Some(verdict) = step.as_ref().and_then(|step| task.steps.get(step)?.verdict.as_ref()) {
        detail["step"] = step.into();
        detail["approved"] = verdict.is_approved.into();
        detail["comment"] = verdict.comment.as_str().into();
    }
    admin.services.audit.record(&operator.name, "task.answer", &detail).await;
    Ok(Json(ShownTask::outline(&task)))
}
