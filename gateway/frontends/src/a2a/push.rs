//! Push notification configs, which are callbacks in A2A's terms.

use serde_json::{Value, json};
use usher_pipeline::{Context, Error, bounded, unreadable};
use usher_protocol::a2a::{self, Dialect, Method, PushConfig};
use usher_protocol::rpc::INVALID_PARAMS;
use usher_protocol::value::Edit;
use usher_tasks::{CallbackTarget, owner};

use super::refuse;
use crate::a2a::tasks::A2aCaller;

fn check_offered(context: Context<'_>) -> Result<(), Error> {
    let cause = "push notifications are not offered; stream or subscribe instead";
    let offered = context.snapshot.policy.tasks.callbacks.as_ref();
    offered.map(drop).ok_or_else(|| refuse(a2a::PUSH_NOT_SUPPORTED, cause))
}

pub(super) fn callback_target(
    A2aCaller { context, identity, .. }: A2aCaller<'_>,
    given: &Value,
    dialect: Dialect,
) -> Result<CallbackTarget, Error> {
    check_offered(context)?;
    let config = PushConfig::read(given);
    let config =
        config.ok_or_else(|| refuse(INVALID_PARAMS, "a push notification config needs a `url`"))?;
    CallbackTarget::new(&context.snapshot.policy, owner(identity), config, Some(dialect))
}

/// Returns the method's result.
pub(super) async fn configure(
    caller: A2aCaller<'_>,
    method: Method,
    mut params: Value,
    dialect: Dialect,
) -> Result<Value, Error> {
    check_offered(caller.context)?;
    params.respell(&["taskId", "pushNotificationConfig", "pushNotificationConfigId"]);
    let (task_key, config_key) = match dialect {
        Dialect::V03 if method != Method::SetPush => ("id", "pushNotificationConfigId"),
        _ => ("taskId", "id"),
    };
    let task = params.text(task_key);
    let task = task
        .ok_or_else(|| refuse(INVALID_PARAMS, format_args!("`{task_key}` must be a task's id")))?;
    let tasks = &caller.tasks.background;
    let services = &tasks.services;
    let live = caller.task(task).await?;

    if method == Method::SetPush {
        let callback = callback_target(caller, &params, dialect)?;
        callback.add(tasks, task).await?;
        // Replicas look for callbacks at the end of every turn, and the one that has it may be writing.
        if !services.store.is_shared() {
            live.record.lock().has_push = true;
            live.store();
        }
        live.refresh().await;
        // It may have ended a moment before its caller could ask.
        if live.state().ends_turn() {
            CallbackTarget::wake(tasks, task, callback.config.id.clone()).await?;
        }
        return Ok(callback.config.write(task, dialect));
    }
    let wanted = params.text(config_key);
    if method == Method::DeletePush {
        let id = wanted
            .ok_or_else(|| refuse(INVALID_PARAMS, format_args!("`{config_key}` is missing")))?;
        bounded(services.store.remove_callback(task.to_owned(), id.to_owned())).await?;
        return Ok(if dialect == Dialect::V1 { json!({}) } else { Value::Null });
    }
    let stored = bounded(services.store.callbacks(task.to_owned())).await?;
    let stored = stored
        .iter()
        .filter(|one| method == Method::ListPush || wanted.is_none_or(|id| id == one.id));
    let open = |one| {
        CallbackTarget::open(tasks, one).ok_or_else(|| unreadable("callback of the task", task))
    };
    let callbacks = stored.map(open).collect::<Result<Vec<_>, _>>()?;
    let callbacks = callbacks.into_iter().filter(CallbackTarget::is_a2a);
    let mut configs = callbacks.map(|callback| callback.config.write(task, dialect));
    match (method, dialect) {
        (Method::GetPush, _) => {
            configs.next().ok_or_else(|| refuse(a2a::TASK_NOT_FOUND, "the task has no such config"))
        }
        (_, Dialect::V03) => Ok(configs.collect()),
        (_, Dialect::V1) => Ok(json!({"configs": configs.collect::<Value>(), "nextPageToken": ""})),
    }
}
