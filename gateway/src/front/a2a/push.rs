//! Push notification configs, which are callbacks in A2A's terms.

use std::sync::Arc;

use serde_json::{Value, json};
use usher_agents::a2a::{self, Dialect, Method, PushConfig};
use usher_agents::rpc::INVALID_PARAMS;
use usher_agents::value::Edit;
use usher_policies::Identity;

use super::refuse;
use super::tasks::LiveTask;
use crate::gateway::Gateway;
use crate::notes::{bounded, unreadable};
use crate::path::{Context, Error};
use crate::tasks::{Receiver, owner};

fn check_offered(context: Context<'_>) -> Result<(), Error> {
    let cause = "push notifications are not offered; stream or subscribe instead";
    let offered = context.snapshot.policy.tasks.callbacks.as_ref();
    offered.map(drop).ok_or_else(|| refuse(a2a::PUSH_NOT_SUPPORTED, cause))
}

pub(super) fn receiver(
    context: Context<'_>,
    identity: &Identity,
    given: &Value,
    dialect: Dialect,
) -> Result<Receiver, Error> {
    check_offered(context)?;
    let config = PushConfig::read(given);
    let config =
        config.ok_or_else(|| refuse(INVALID_PARAMS, "a push notification config needs a `url`"))?;
    Receiver::new(&context.snapshot.policy, owner(identity), config, Some(dialect))
}

/// Returns the method's result.
pub(super) async fn configure(
    context: Context<'_>,
    identity: &Identity,
    method: Method,
    mut params: Value,
    dialect: Dialect,
) -> Result<Value, Error> {
    check_offered(context)?;
    params.respell(&["taskId", "pushNotificationConfig", "pushNotificationConfigId"]);
    let (task_key, config_key) = match dialect {
        Dialect::V03 if method != Method::SetPush => ("id", "pushNotificationConfigId"),
        _ => ("taskId", "id"),
    };
    let task = params.text(task_key);
    let task = task
        .ok_or_else(|| refuse(INVALID_PARAMS, format_args!("`{task_key}` must be a task's id")))?;
    let (gateway, live) = (context.gateway, LiveTask::open(context, identity, task).await?);

    if method == Method::SetPush {
        let receiver = receiver(context, identity, &params, dialect)?;
        receiver.add(gateway, task).await?;
        // Replicas look for callbacks at the end of every turn, and the one that has it may be writing.
        if !gateway.store.is_shared() {
            live.record.lock().has_push = true;
            live.store();
        }
        live.refresh().await;
        // It may have ended a moment before its caller could ask.
        if live.state().ends_turn() {
            Receiver::wake(gateway, task, receiver.config.id.clone()).await?;
        }
        return Ok(receiver.config.write(task, dialect));
    }
    let wanted = params.text(config_key);
    if method == Method::DeletePush {
        let id = wanted
            .ok_or_else(|| refuse(INVALID_PARAMS, format_args!("`{config_key}` is missing")))?;
        bounded(gateway.store.remove_callback(task.to_owned(), id.to_owned())).await?;
        return Ok(if dialect == Dialect::V1 { json!({}) } else { Value::Null });
    }
    let stored = bounded(gateway.store.callbacks(task.to_owned())).await?;
    let stored = stored
        .iter()
        .filter(|one| method == Method::ListPush || wanted.is_none_or(|id| id == one.id));
    let open =
        |one| Receiver::open(gateway, one).ok_or_else(|| unreadable("callback of the task", task));
    let receivers = stored.map(open).collect::<Result<Vec<_>, _>>()?;
    let receivers = receivers.into_iter().filter(Receiver::is_a2a);
    let mut configs = receivers.map(|receiver| receiver.config.write(task, dialect));
    match (method, dialect) {
        (Method::GetPush, _) => {
            configs.next().ok_or_else(|| refuse(a2a::TASK_NOT_FOUND, "the task has no such config"))
        }
        (_, Dialect::V03) => Ok(configs.collect()),
        (_, Dialect::V1) => Ok(json!({"configs": configs.collect::<Value>(), "nextPageToken": ""})),
    }
}

/// What is posted of a task, unless it has expired.
pub(crate) async fn pushed(
    gateway: &Arc<Gateway>,
    owner: &str,
    id: &str,
    dialect: Dialect,
) -> Result<Option<Value>, Error> {
    let Some(live) = LiveTask::find(gateway, owner, id).await? else { return Ok(None) };
    live.refresh().await;
    Ok(Some(dialect.write_update(json!({"task": live.task()}), true)))
}
