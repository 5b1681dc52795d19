//! Background tasks and workflows' runs, and the dead letters among them.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_policies::{Operator, Role};
use usher_store::{TaskQuery, TaskState};
use usher_tasks::{CallbackTarget, Channel, SeenRevision, ShownTask, Task, TaskInput};
use utoipa::{IntoParams, ToSchema};

use super::extract::{Params, Posted, Segment, page_size};
use super::{Admin, Answer, State};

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
        Role::ReadOnly => ShownTask::outline(&task).without_words(),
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

impl Admin {
    async fn did(&self, operator: &Operator, action: &str, task: &Task) -> Answer<ShownTask> {
        let detail =
            json!({"task": task.id, "caller": task.lineage.caller, "agent": task.plan.target});
        self.services.audit.record(&operator.name, action, &detail).await;
        Ok(Json(ShownTask::outline(task)))
    }
}

/// Run a failed task again, from its last finished step
#[utoipa::path(post, path = "/api/tasks/{id}/retry", operation_id = "retry_task", tag = "tasks", params(("id" = String, Path)), request_body = Option<SeenRevision>, responses((status = OK, body = ShownTask)))]
pub(super) async fn retry(
    admin: State,
    Extension(operator): Extension<Operator>,
    Segment(id): Segment<String>,
    body: Bytes,
) -> Answer<ShownTask> {
    let task = usher_tasks::load(&admin.services, &id).await?;
    task.check_revision(SeenRevision::read(&body)?.revision)?;
    let task = admin.tasks.retry(task).await?;
    admin.did(&operator, "task.retry", &task).await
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
    let task = input.give_to(&admin.tasks, task, Channel::Operator(&operator.name)).await?;
    admin.did(&operator, "task.answer", &task).await
}
