//! The methods that send no message, and so cost nothing: get, list, cancel and subscribe.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, timeout};
use usher_pipeline::{Error, is_guessable, unreadable};
use usher_policies::Identity;
use usher_protocol::Part;
use usher_protocol::a2a::{self, Task, TaskState};
use usher_protocol::rpc::INVALID_PARAMS;
use usher_protocol::value::Edit;
use usher_store::{KvEntry, TaskFilter, TaskPage};
use usher_tasks::owner;

use super::tasks::{LiveTask, Record, status};
use super::{Responder, count, refuse};
use crate::a2a::tasks::A2aCaller;
use crate::reply::Reply;

const PAGE_SIZES: std::ops::RangeInclusive<usize> = 1..=100;
const USUAL_PAGE_SIZE: usize = 50;
/// How often a subscriber asks after a task that no turn here is following.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_WATCH: Duration = Duration::from_hours(1);

async fn named(caller: A2aCaller<'_>, params: &Value) -> Result<Arc<LiveTask>, Error> {
    let id = params.text("id").ok_or_else(|| refuse(INVALID_PARAMS, "`id` must be a task's id"))?;
    caller.task(id).await
}

pub(super) async fn get(
    caller: A2aCaller<'_>,
    params: &Value,
    responder: &Responder,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let live = reply.read_stored(named(caller, params)).await?;
    reply.wait(live.refresh()).await?;
    let task = live.task();
    live.note_shown(&task.0).await;
    responder.send_task(task, reply).await
}

pub(super) async fn cancel(
    caller: A2aCaller<'_>,
    params: &Value,
    responder: &Responder,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let live = named(caller, params).await?;
    live.cancel().await?;
    responder.send_task(live.task(), reply).await
}

pub(super) async fn subscribe(
    caller: A2aCaller<'_>,
    params: &Value,
    responder: &Responder,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let live = named(caller, params).await?;
    if live.state().is_terminal() {
        return Err(refuse(a2a::UNSUPPORTED_OPERATION, "the task has ended; get it instead"));
    }
    follow(&live, responder, true, TaskState::is_terminal, reply).await
}

/// Answers with the task at once if `is_over`, and otherwise when a turn of it next ends.
pub(super) async fn follow(
    live: &LiveTask,
    responder: &Responder,
    streams: bool,
    is_over: fn(TaskState) -> bool,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let ((task, mut updates), deadline) = (live.watch(), Instant::now() + LONGEST_WATCH);
    let (mut is_last, mut update) = (is_over(task.state()), Some(json!({"task": task})));
    if streams {
        reply.keep_alive();
    }
    loop {
        let news = update.take().filter(|_| streams);
        if let Some(news) = news.or_else(|| is_last.then(|| json!({"task": live.task()}))) {
            live.note_shown(news.get("task").unwrap_or(&news["statusUpdate"])).await;
            responder.update(news, streams.then_some(is_last), reply).await?;
        }
        if is_last {
            return Ok(());
        }
        if Instant::now() >= deadline || reply.context.services.shutdown.draining.is_cancelled() {
            return Err(Error::Unavailable("the task goes on, but this wait cannot; ask again"));
        }
        update = match reply.wait(timeout(POLL_INTERVAL, updates.recv())).await? {
            Ok(Ok(update)) => Some(update),
            Ok(Err(RecvError::Lagged(_) | RecvError::Closed)) => {
                let task;
                (task, updates) = live.watch();
                Some(json!({"task": task}))
            }
            Err(_) => reply.wait(live.refresh()).await.map(|()| None)?,
        };
        is_last = update.as_ref().is_some_and(ends_turn);
    }
}

pub(super) fn ends_turn(update: &Value) -> bool {
    update["message"].is_object()
        || ["task", "statusUpdate"]
            .iter()
            .any(|kind| TaskState::of(&update[kind]["status"]).ends_turn())
}

fn filter(identity: &Identity, params: &Value) -> Result<TaskFilter, Error> {
    let wrong = |key: &str, expected: &str| {
        refuse(INVALID_PARAMS, format_args!("`{key}` must be {expected}"))
    };
    let limit = count(params, "pageSize")?.unwrap_or(USUAL_PAGE_SIZE);
    if !PAGE_SIZES.contains(&limit) {
        return Err(wrong("pageSize", "from 1 to 100"));
    }
    let state = params
        .text("status")
        .map(|name| TaskState::named(name).ok_or_else(|| wrong("status", "a task's state")));
    let since = params.text("statusTimestampAfter").map(|time| time.parse::<Timestamp>());
    let since = since
        .transpose()
        .map_err(|_| wrong("statusTimestampAfter", "a time such as 2026-01-31T09:00:00Z"))?;
    let before = params.text("pageToken").map(|token| {
        let affinity = token
            .split_once('-')
            .and_then(|(time, key)| Some((time.parse().ok()?, key.to_owned())));
        affinity.ok_or_else(|| wrong("pageToken", "the `nextPageToken` of the page before"))
    });
    Ok(TaskFilter {
        owner: owner(identity),
        context: params.text("contextId").map(str::to_owned),
        state: state
            .transpose()?
            .filter(|state| *state != TaskState::Unspecified)
            .map(|state| state.name().to_owned()),
        since_ms: since.map_or(0, Timestamp::as_millisecond),
        before: before.transpose()?,
        limit: limit as u16,
    })
}

/// A task that cannot be decoded is listed as failed, under its entry's key, since its id is unknown.
fn listed(entry: &KvEntry) -> Record {
    serde_json::from_str(&entry.value).unwrap_or_else(|_| {
        let cause = Part::Text(unreadable("task", &entry.key).to_string());
        let status =
            status(TaskState::Failed, Some(a2a::message(&entry.key, a2a::AGENT, &[cause])));
        let task = json!({"id": entry.key, "contextId": entry.key, "status": status});
        Record { task: Task(task), ..Record::default() }
    })
}

pub(super) async fn list(
    caller: A2aCaller<'_>,
    params: &Value,
    responder: Responder,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let A2aCaller { context, identity, .. } = caller;
    let filter = filter(identity, params)?;
    let size = filter.limit;
    let is_anyone = crate::targets::is_anyone(context, identity);
    let TaskPage { entries, has_more, total } =
        match is_anyone && filter.context.as_deref().is_none_or(is_guessable) {
            true => TaskPage::default(),
            false => reply.read_stored(context.services.kv.tasks(filter)).await?,
        };
    let next =
        entries.last().filter(|_| has_more).map(|last| format!("{}-{}", last.at_ms, last.key));

    let current = async |Record { task, .. }: Record| {
        let id = task.id().filter(|_| !task.state().is_terminal()).map(str::to_owned);
        let Some(id) = id else { return task };
        let Ok(live) = caller.task(&id).await else { return task };
        live.refresh().await;
        let task = live.task();
        live.note_shown(&task.0).await;
        task
    };
    let tasks: Vec<_> = entries.iter().map(listed).map(current).collect();
    let show = |mut task: Task| {
        if params["includeArtifacts"] != true {
            task.0.remove("artifacts");
        }
        responder.dialect.write_task(responder.shown(task))
    };
    let tasks: Value = reply.wait(join_all(tasks)).await?.into_iter().map(show).collect();
    let page = json!({
        "tasks": tasks,
        "nextPageToken": next.unwrap_or_default(),
        "pageSize": size,
        "totalSize": total,
    });
    responder.send(&page, reply).await
}
