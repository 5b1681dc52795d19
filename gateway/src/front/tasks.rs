//! `Prefer: respond-async`, and `/v1/tasks`.

use std::sync::Arc;

use axum::extract::Query;
use bytes::BytesMut;
use http::{Method, Uri};
use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use usher_agents::a2a::PushConfig;
use usher_agents::message::{Event, Part};
use usher_agents::openai::InvalidRequest;
use usher_agents::sse;
use usher_agents::value::{self, MAX_REQUEST_VALUES};
use usher_policies::Identity;
use utoipa::ToSchema;

use crate::gateway::Gateway;
use crate::path::{self, Claim, Context, Error, Exchange, Kept, Request, Routed, Sender};
use crate::store::TaskQuery;
use crate::tasks::{
    self, Accepted, Channel, Follower, Receiver, Reply, ShownTask, State, Task, Terms, Update,
};

pub(crate) const PATH: &str = "/v1/tasks";
const CALLBACK_HEADER: &str = "x-usher-callback-url";
const PREFERENCE: &str = "respond-async";
const MAX_PAGE: u16 = 100;

fn invalid(message: impl ToString) -> Error {
    InvalidRequest { message: message.to_string(), param: None }.into()
}

/// The terms of a request that asks to run in the background.
pub(super) fn wish(context: Context<'_>, identity: &Identity) -> Result<Option<Terms>, Error> {
    let lists = context.headers.get_all("prefer").iter().filter_map(|list| list.to_str().ok());
    let mut preferences = lists.flat_map(|list| list.split([',', ';']));
    let is_wanted = preferences.any(|name| name.trim().eq_ignore_ascii_case(PREFERENCE));
    let Some(url) = context.headers.get(CALLBACK_HEADER) else {
        return Ok(is_wanted.then(Terms::default));
    };
    if !is_wanted {
        return Err(invalid(format_args!("`{CALLBACK_HEADER}` needs `Prefer: {PREFERENCE}`")));
    }
    let url = String::from_utf8_lossy(url.as_bytes()).into_owned();
    let (config, owner) = (PushConfig { url, ..PushConfig::default() }, tasks::owner(identity));
    let receiver = Receiver::new(&context.snapshot.policy, owner, config, None)?;
    Ok(Some(Terms { receiver: Some(receiver), ..Terms::default() }))
}

/// Routes a request, stores it as a task, and answers 202.
pub(super) async fn submit(
    context: Context<'_>,
    (sender, request): (&Sender, &Request),
    terms: Terms,
    claim: Option<Claim>,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let routed = Routed::new(context, sender, request, exchange).await?;
    let Accepted::Started(task) = tasks::accept(context, &routed, terms, exchange).await? else {
        return Err(tasks::changed());
    };
    if let Some(mut claim) = claim {
        claim.keep(Ok(Kept::Task(task.id.clone())), exchange);
    }
    acknowledge(context, &task, exchange).await
}

/// Answers the repeat of a request that became the task `id`.
pub(super) async fn repeat(
    context: Context<'_>,
    id: &str,
    is_background: bool,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    exchange.add_header("x-usher-task-id", id);
    match tasks::find(context.gateway, id).await? {
        Some(task) if is_background => acknowledge(context, &task, exchange).await,
        Some(_) => Err(Error::Conflict(format!("it became a task; get {PATH}/{id}"))),
        None => Err(Error::Conflict("its task has expired".to_owned())),
    }
}

async fn acknowledge(
    context: Context<'_>,
    task: &Task,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let base = super::public_url(context.gateway, context.snapshot);
    exchange.add_header("location", &format!("{base}{PATH}/{}", task.id));
    exchange.add_header("preference-applied", PREFERENCE);
    exchange.send_accepted(&ShownTask::outline(task)).await
}

/// `rest` is what follows `/v1/tasks/`.
pub(crate) async fn serve(
    context: Context<'_>,
    rest: Option<&str>,
    (method, uri): (&Method, &Uri),
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let (gateway, identity) = (context.gateway, path::identify(context, exchange).await?);
    let (id, action) = rest.map(|rest| rest.split_once('/').unwrap_or((rest, ""))).unzip();
    let method = if method == Method::HEAD { "GET" } else { method.as_str() };
    let action = match (action, method) {
        (None, "GET") => return list(context, &identity, uri, exchange).await,
        (Some(""), "DELETE") => "cancel",
        (Some(action @ ("" | "events")), "GET") | (Some(action @ ("cancel" | "input")), "POST") => {
            action
        }
        (Some(""), _) => return Err(Error::MethodNotAllowed("GET, DELETE")),
        (None | Some("events"), _) => return Err(Error::MethodNotAllowed("GET")),
        (Some("cancel" | "input"), _) => return Err(Error::MethodNotAllowed("POST")),
        _ => return Err(Error::NotFound("a task has /events, /cancel and /input".to_owned())),
    };
    let id = id.unwrap_or_default();
    let follower = (action == "events").then(|| Follower::new(gateway, id));
    let task = tasks::load(gateway, id).await?;
    if task.owner != tasks::owner(&identity) {
        return Err(tasks::missing());
    }
    let task = match (action, follower) {
        (_, Some(follower)) => return stream(context, task, follower, exchange).await,
        ("cancel", _) => {
            let seen = Seen::read(&exchange.read_body().await?)?;
            tasks::cancel(gateway, id, seen.revision).await?
        }
        ("input", _) => {
            let _paced = path::let_in(context, identity, true, exchange).await?;
            let bytes = exchange.read_body().await?;
            let body = value::parse(&bytes, MAX_REQUEST_VALUES);
            let given = body.ok().and_then(|_| serde_json::from_slice::<Input>(&bytes).ok());
            given.unwrap_or_default().give_to(gateway, task, Channel::Api).await?
        }
        _ => task,
    };
    exchange.add_header("cache-control", "no-store");
    let shown = serde_json::to_vec(&ShownTask::whole(gateway, &task).await?).unwrap_or_default();
    let body = exchange.hold(shown)?;
    Channel::Api.note_shown(gateway, &task).await;
    exchange.send_body(body).await
}

/// What the sender of a retry or a cancellation saw.
#[derive(Default, Deserialize, ToSchema)]
#[schema(as = TaskRevision)]
pub(crate) struct Seen {
    /// The task's `revision` when it was read. If that is stale, the action is refused.
    pub(crate) revision: Option<i64>,
}

impl Seen {
    pub(crate) fn read(body: &[u8]) -> Result<Self, Error> {
        if body.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_slice(body)
            .map_err(|_| invalid("the body must be empty, or a JSON object with `revision`"))
    }
}

/// The answer to a task's question.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = TaskInput)]
pub(crate) struct Input {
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

impl Input {
    /// Answers `task`, unless this was meant for another of its questions.
    pub(crate) async fn give_to(
        self,
        gateway: &Arc<Gateway>,
        task: Task,
        channel: Channel<'_>,
    ) -> Result<Task, Error> {
        task.check_revision(self.revision)?;
        if self.step.is_some() && self.step != task.asking_step {
            return Err(Error::WrongState("that step is not the one that is asking".to_owned()));
        }
        // A step's name tells which question is meant only until the step asks a second.
        let step = self.step.and_then(|name| task.steps.get(&name));
        let is_named = self.revision.is_some() || step.is_some_and(|step| step.answers == 0);
        if !is_named && channel.is_behind(gateway, &task).await? {
            return Err(tasks::changed());
        }
        let parts: Vec<_> =
            self.text.map(Part::Text).into_iter().chain(self.data.map(Part::Data)).collect();
        if parts.is_empty() {
            return Err(invalid("the body must be a JSON object with `text`, `data` or both"));
        }
        tasks::answer(gateway, task, Reply::Parts(parts), false).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Asked {
    state: Option<State>,
    before: Option<String>,
    limit: Option<u16>,
}

async fn list(
    context: Context<'_>,
    identity: &Identity,
    uri: &Uri,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let Query(Asked { state, before, limit }) =
        Query::try_from_uri(uri).map_err(|rejection| invalid(rejection.body_text()))?;
    let limit = Some(limit.unwrap_or(50)).filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit = limit.ok_or_else(|| invalid(format_args!("`limit` is from 1 to {MAX_PAGE}")))?;
    let query = TaskQuery {
        owner: Some(tasks::owner(identity)),
        state,
        before,
        limit,
        ..TaskQuery::default()
    };
    let (tasks, next) = match super::is_anyone(context, identity) {
        true => Default::default(),
        false => exchange.wait(tasks::list(context.gateway, query)).await??,
    };
    exchange.send_json(&json!({"object": "list", "tasks": tasks, "next": next})).await
}

async fn send(
    name: &str,
    data: impl Serialize,
    is_last: bool,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let mut event = BytesMut::from(format!("event: {name}\n").as_bytes());
    sse::Event::data(&serde_json::to_vec(&data).unwrap_or_default()).write_to(&mut event);
    drop(data);
    exchange.send_events(exchange.hold(event.into())?, is_last).await
}

async fn stream(
    context: Context<'_>,
    task: Task,
    mut follower: Follower<'_>,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let (mut news, mut shown) = (Update::Task(task.into()), 0);
    exchange.keep_alive();
    loop {
        match news {
            Update::Task(task) if task.revision > shown => {
                let is_last = !task.state().is_active();
                let whole = ShownTask::whole(context.gateway, &task).await?;
                Channel::Api.note_shown(context.gateway, &task).await;
                send("task", whole, is_last, exchange).await?;
                if is_last {
                    return Ok(());
                }
                shown = task.revision;
            }
            Update::Task(_) if context.gateway.draining.is_cancelled() => {
                return Err(Error::Unavailable(
                    "the task goes on, but this wait cannot; ask again",
                ));
            }
            Update::Task(_) => {}
            Update::Heard(Event::Progress(text)) => {
                send("progress", json!({"text": text}), false, exchange).await?
            }
            Update::Heard(Event::Part(part)) => {
                send("output", json!({"text": part.as_text()}), false, exchange).await?
            }
        }
        news = exchange.wait(follower.next()).await??;
    }
}
