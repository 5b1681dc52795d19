//! `Prefer: respond-async`, and `/v1/tasks`.

use async_trait::async_trait;
use axum::extract::Query;
use http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::json;
use usher_pipeline::{Claim, Context, Error, RequestKind, Sender, StoredResponse, Turn};
use usher_policies::Identity;
use usher_protocol::Delta;
use usher_protocol::a2a::PushConfig;
use usher_protocol::value::{self, MAX_REQUEST_VALUES};
use usher_store::{TaskQuery, TaskState};
use usher_tasks::{
    Accepted, CallbackTarget, Channel, Follower, PAYLOADS_PATH, SeenRevision, ShownTask, Task,
    TaskInput, TaskOptions, TaskUpdate,
};

use crate::frontend::{Frontend, Head, Path, Route, under};
use crate::reply::{JSON, Reply, event};

const PATH: &str = "/v1/tasks";
const CALLBACK_HEADER: &str = "x-usher-callback-url";
const PREFERENCE: &str = "respond-async";
const MAX_PAGE: u16 = 100;

pub(crate) fn routes() -> Vec<Route> {
    let kind = RequestKind::new("tasks", "HTTP");
    let link = |path: &str| under(PAYLOADS_PATH, path).filter(Option::is_some);
    vec![
        Route::any(Path::Under(PATH), kind, TaskApi),
        Route::get(Path::Matching(link), kind, Payloads).public(),
    ]
}

/// The options of a request that asks to run in the background.
pub(crate) fn requested(
    context: Context<'_>,
    identity: &Identity,
) -> Result<Option<TaskOptions>, Error> {
    let lists = context.headers.get_all("prefer").iter().filter_map(|list| list.to_str().ok());
    let mut preferences = lists.flat_map(|list| list.split([',', ';']));
    let is_wanted = preferences.any(|name| name.trim().eq_ignore_ascii_case(PREFERENCE));
    let Some(url) = context.headers.get(CALLBACK_HEADER) else {
        return Ok(is_wanted.then(TaskOptions::default));
    };
    if !is_wanted {
        return Err(Error::invalid(format_args!(
            "`{CALLBACK_HEADER}` needs `Prefer: {PREFERENCE}`"
        )));
    }
    let url = String::from_utf8_lossy(url.as_bytes()).into_owned();
    let (config, owner) =
        (PushConfig { url, ..PushConfig::default() }, usher_tasks::owner(identity));
    let callback = CallbackTarget::new(&context.snapshot.policy, owner, config, None)?;
    Ok(Some(TaskOptions { callback: Some(callback), ..TaskOptions::default() }))
}

/// Routes a request, stores it as a task, and answers 202.
pub(crate) async fn submit(
    sender: &Sender,
    turn: &Turn,
    options: TaskOptions,
    claim: Option<Claim>,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let mut exchange = reply.exchange(sender, turn);
    reply.route(&mut exchange).await?;
    let Accepted::Started(task) = reply.tasks.accept(&exchange, options).await? else {
        return Err(usher_tasks::changed());
    };
    if let Some(mut claim) = claim {
        claim.keep(Ok(StoredResponse::Task(task.id.clone())), reply.log());
    }
    acknowledge(&task, reply).await
}

/// Answers the repeat of a request that became the task `id`.
pub(crate) async fn repeat(
    id: &str,
    is_background: bool,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    reply.log().add_header("x-usher-task-id", id);
    match usher_tasks::find(reply.context.services, id).await? {
        Some(task) if is_background => acknowledge(&task, reply).await,
        Some(_) => Err(Error::Conflict(format!("it became a task; get {PATH}/{id}"))),
        None => Err(Error::Conflict("its task has expired".to_owned())),
    }
}

pub(crate) async fn acknowledge(task: &Task, reply: &mut Reply<'_>) -> Result<(), Error> {
    let base = reply.context.services.public_url(&reply.context.snapshot.policy);
    reply.log().add_header("location", &format!("{base}{PATH}/{}", task.id));
    reply.log().add_header("preference-applied", PREFERENCE);
    let body = serde_json::to_vec(&ShownTask::outline(task)).unwrap_or_default();
    reply.send_last(StatusCode::ACCEPTED, Some(JSON), body.into()).await
}

struct TaskApi;

#[async_trait]
impl Frontend for TaskApi {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let services = context.services;
        let identity = head.identify(reply).await?;
        let (id, action) =
            head.name.as_deref().map(|rest| rest.split_once('/').unwrap_or((rest, ""))).unzip();
        let action = match (action, head.method_name()) {
            (None, "GET") => return list(context, &identity, &head.uri, reply).await,
            (Some(""), "DELETE") => "cancel",
            (Some(action @ ("" | "events")), "GET")
            | (Some(action @ ("cancel" | "input")), "POST") => action,
            (Some(""), _) => return Err(Error::MethodNotAllowed("GET, DELETE")),
            (None | Some("events"), _) => return Err(Error::MethodNotAllowed("GET")),
            (Some("cancel" | "input"), _) => return Err(Error::MethodNotAllowed("POST")),
            _ => return Err(Error::NotFound("a task has /events, /cancel and /input".to_owned())),
        };
        let id = id.unwrap_or_default();
        let follower = (action == "events").then(|| reply.tasks.follow(id));
        let task = usher_tasks::load(services, id).await?;
        if task.owner != usher_tasks::owner(&identity) {
            return Err(usher_tasks::missing());
        }
        let task = match (action, follower) {
            (_, Some(follower)) => return stream(task, follower, reply).await,
            ("cancel", _) => {
                let seen = SeenRevision::read(&reply.read_body_to_decode().await?)?;
                reply.tasks.cancel(id, seen.revision).await?
            }
            ("input", _) => {
                let _paced = reply.pace(context, identity, true).await?;
                let bytes = reply.read_body_to_decode().await?;
                let body = value::parse(&bytes, MAX_REQUEST_VALUES);
                let given =
                    body.ok().and_then(|_| serde_json::from_slice::<TaskInput>(&bytes).ok());
                given.unwrap_or_default().give_to(reply.tasks, task, Channel::Api).await?
            }
            _ => task,
        };
        reply.log().add_header("cache-control", "no-store");
        let shown = reply.read_stored(ShownTask::whole(services, &task)).await?;
        let body = reply.hold(serde_json::to_vec(&shown).unwrap_or_default())?;
        drop(shown);
        Channel::Api.note_shown(services, &task).await;
        reply.send_body(body).await
    }
}

/// Serves the links that stand for a workflow's large values. The link is the credential.
struct Payloads;

#[async_trait]
impl Frontend for Payloads {
    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let (media_type, bytes) =
            reply.tasks.download(head.name.as_deref().unwrap_or_default()).await?;
        let body = reply.hold(bytes)?;
        // A browser must not run what an agent or a caller wrote.
        reply.log().add_header("content-disposition", "attachment");
        reply.log().add_header("x-content-type-options", "nosniff");
        reply.log().add_header("cache-control", "private, no-store");
        reply.send_last(StatusCode::OK, media_type.try_into().ok(), body).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    state: Option<TaskState>,
    before: Option<String>,
    limit: Option<u16>,
}

async fn list(
    context: Context<'_>,
    identity: &Identity,
    uri: &Uri,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let Query(Asked { state, before, limit }) =
        Query::try_from_uri(uri).map_err(|rejection| Error::invalid(rejection.body_text()))?;
    let limit = Some(limit.unwrap_or(50)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit =
        limit.ok_or_else(|| Error::invalid(format_args!("`limit` is from 1 to {MAX_PAGE}")))?;
    let query = TaskQuery {
        owner: Some(usher_tasks::owner(identity)),
        state,
        before,
        limit,
        ..TaskQuery::default()
    };
    let (tasks, next) = match crate::targets::is_anyone(context, identity) {
        true => Default::default(),
        false => reply.wait(usher_tasks::list(context.services, query)).await??,
    };
    reply.send_json(&json!({"object": "list", "tasks": tasks, "next": next})).await
}

async fn send(
    name: &str,
    data: impl Serialize,
    is_last: bool,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let event = event(name, &serde_json::to_vec(&data).unwrap_or_default());
    drop(data);
    reply.send_events(reply.hold(event.into())?, is_last).await
}

async fn stream(
    task: Task,
    mut follower: Follower<'_>,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let context = reply.context;
    let mut news = TaskUpdate::Task(task.into());
    let mut shown = 0;
    reply.keep_alive();
    loop {
        match news {
            TaskUpdate::Task(task) if task.revision > shown => {
                let is_last = !task.state().is_active();
                let whole = reply.read_stored(ShownTask::whole(context.services, &task)).await?;
                Channel::Api.note_shown(context.services, &task).await;
                send("task", whole, is_last, reply).await?;
                if is_last {
                    return Ok(());
                }
                shown = task.revision;
            }
            TaskUpdate::Task(_) if context.services.shutdown.draining.is_cancelled() => {
                return Err(Error::Unavailable(
                    "the task goes on, but this wait cannot; ask again",
                ));
            }
            TaskUpdate::Task(_) => {}
            TaskUpdate::Delta(Delta::Progress(text)) => {
                send("progress", json!({"text": text}), false, reply).await?
            }
            TaskUpdate::Delta(Delta::Part { part, .. }) => {
                send("output", json!({"text": part.as_text()}), false, reply).await?
            }
        }
        news = reply.wait(follower.next()).await??;
    }
}
