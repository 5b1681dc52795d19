//! `SendMessage` and `SendStreamingMessage`: from the caller's message to a turn that is running.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_agents::a2a::{self, TaskState};
use usher_agents::message::Part;
use usher_agents::rpc::INVALID_PARAMS;
use usher_agents::value::Edit;
use usher_policies::Identity;
use usher_policies::limiter::Slot;
use uuid::Uuid;

use super::tasks::LiveTask;
use super::turns::Running;
use super::writer::{Mode, Writer};
use super::{Wire, background, push, reading, refuse, repeats};
use crate::path::{
    self, Claim, Claimed, Context, Error, Exchange, Job, Kept, Native, Request, Routed, Sender,
    Thread,
};
use crate::tasks::{Accepted, NOT_TAKEN, Receiver, Terms};

const TARGET: &str = "usher.target";
const MAX_REFERENCES: usize = 16;

struct Turn {
    sender: Sender,
    slot: Slot,
    request: Request,
    running: Running,
    wire: Wire,
    mode: Mode,
    message: Value,
    claim: Claim,
    receiver: Option<Receiver>,
}

#[async_trait]
impl Job for Turn {
    async fn run(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Self { sender, slot, request, running, wire, mode, message, mut claim, receiver } =
            self;
        exchange.stop_on(running.stop.clone());
        let is_attended = mode != Mode::Return && receiver.is_none();
        match Routed::new(context, &sender, &request, exchange).await {
            Ok(routed) if !is_attended || routed.is_task(context) => {
                let (live, terms) =
                    (Arc::clone(&running.live), Terms { is_attended, receiver, id: None });
                let accepted =
                    background::begin(context, &routed, &live, message, terms, exchange).await?;
                claim.keep(Ok(Kept::Task(live.id.clone())), exchange);
                drop(running);
                context.gateway.notes.share().await;
                if matches!(accepted, Accepted::Outdated(_)) {
                    return ask_again(&live, &wire, mode, exchange).await;
                }
                // A task that is not attended takes a slot for itself.
                let _slot = is_attended.then_some(slot);
                follow(context, &live, &wire, mode, exchange).await
            }
            routed => {
                let mut writer = Writer::new(running, wire, mode, message, claim);
                let served = async { routed?.answer(context, &mut writer, exchange).await }.await;
                drop(slot);
                writer.finish(served, exchange).await
            }
        }
    }
}

/// Replies to a message that was meant for an earlier question, with the one that is open.
async fn ask_again(
    live: &LiveTask,
    wire: &Wire,
    mode: Mode,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let mut task = live.task().0;
    live.note_shown(&task).await;
    if let Some(Value::Array(parts)) = task.pointer_mut("/status/message/parts") {
        parts.insert(0, a2a::write_part(&Part::Text(NOT_TAKEN.to_owned())));
    }
    wire.update(json!({"task": task}), (mode == Mode::Stream).then_some(true), exchange).await
}

async fn follow(
    context: Context<'_>,
    live: &LiveTask,
    wire: &Wire,
    mode: Mode,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let is_over = if mode == Mode::Return { |_| true } else { TaskState::ends_turn };
    live.refresh().await;
    reading::follow(context, live, wire, mode == Mode::Stream, is_over, exchange).await
}

fn parts_of(message: &Value) -> Result<Vec<Part>, Error> {
    let wrong = |cause| refuse(INVALID_PARAMS, cause);
    if message.text("messageId").is_none() || message["role"] != a2a::USER {
        return Err(wrong("`message` needs a `messageId`, and the user's `role`"));
    }
    let parts: Option<Vec<Part>> = a2a::read_parts(message).collect();
    parts
        .filter(|parts| !parts.is_empty())
        .ok_or_else(|| wrong("`message.parts` must list text, data or files"))
}

pub(super) async fn send(
    context: Context<'_>,
    identity: Identity,
    target: Option<&str>,
    mut params: Value,
    streams: bool,
    wire: Wire,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let mode = match params["configuration"]["returnImmediately"] == true {
        _ if streams => Mode::Stream,
        true => Mode::Return,
        false => Mode::Wait,
    };
    let (mut sender, slot) =
        path::let_in(context, identity, mode == Mode::Return, exchange).await?;
    let (identity, message) = (&sender.identity, params["message"].clone());
    let parts = parts_of(&message)?;
    if !params["configuration"].is_object() && !params["configuration"].is_null() {
        return Err(refuse(INVALID_PARAMS, "`configuration` must be an object"));
    }
    // Usher pushes, under its own ids. The agent must not learn where.
    let given = params.get_mut("configuration").map(|set| set.remove("taskPushNotificationConfig"));
    let given = given.filter(|config| !config.is_null());
    let receiver =
        given.map(|config| push::receiver(context, identity, &config, wire.dialect)).transpose()?;
    let in_metadata = message["metadata"].text(TARGET).or(params["metadata"].text(TARGET));
    let target = target.or(in_metadata.filter(|name| *name != "auto")).map(str::to_owned);
    target.as_deref().map(|name| crate::front::named(context, identity, name)).transpose()?;

    let is_background =
        (mode == Mode::Return || receiver.is_some()) && message.text("taskId").is_none();
    let claimed =
        repeats::claim(context, &sender, target.as_deref(), &message, is_background, exchange);
    let claim = match claimed.await? {
        Claimed::First(claim) => claim,
        Claimed::Repeat(Kept::Task(id)) => {
            drop(slot);
            let live = LiveTask::open(context, identity, &id).await?;
            return follow(context, &live, &wire, mode, exchange).await;
        }
        Claimed::Repeat(Kept::Result(reply)) => {
            return wire.update(reply, streams.then_some(true), exchange).await;
        }
        Claimed::Repeat(_) => return Err(Error::Conflict("it was no A2A message".to_owned())),
    };

    let resumed = match message.text("taskId") {
        Some(id) => Some(resumable(context, identity, id, message.text("contextId")).await?),
        None => None,
    };
    let given = resumed.as_ref().map(|live| live.context.as_str()).or(message.text("contextId"));
    let context_id = given.map_or_else(|| Uuid::now_v7().to_string(), str::to_owned);
    let thread = match given {
        Some(id) => Thread::open(context, identity, None, id).await?,
        None => Thread::new(identity, None, &context_id),
    };
    let references = references(context, identity, &message).await?;
    let native = Native::A2a { params, blocks: mode == Mode::Wait, references };
    let mut request =
        Request::message(parts, target.as_deref(), mode != Mode::Wait, native, Some(thread))?;
    request.resumes = resumed.as_ref().map(|live| {
        let record = live.record.lock();
        (record.target.clone(), record.place.clone())
    });
    // A message that names its task is meant for it.
    if resumed.is_none() {
        request = request.set_aside_by_rule(context, identity);
    }

    let live =
        resumed.unwrap_or_else(|| LiveTask::create(context, identity, exchange.id(), &context_id));
    let running = live.run().await?.ok_or_else(still_working)?;
    if let Some(visitor) = &mut sender.identity.visitor {
        visitor.session = Some(context_id.into());
    }
    let turn = Turn { sender, slot, request, running, wire, mode, message, claim, receiver };
    path::detach(context, exchange, turn).await
}

fn still_working() -> Error {
    refuse(a2a::UNSUPPORTED_OPERATION, "the task is still working on its last message")
}

async fn resumable(
    context: Context<'_>,
    identity: &Identity,
    id: &str,
    context_id: Option<&str>,
) -> Result<Arc<LiveTask>, Error> {
    let live = LiveTask::open(context, identity, id).await?;
    live.refresh().await;
    live.fail_if_homeless(context);
    if context_id.is_some_and(|given| given != live.context) {
        return Err(refuse(INVALID_PARAMS, "`contextId` is not that task's"));
    }
    match live.state() {
        state if state.is_terminal() => {
            Err(refuse(a2a::UNSUPPORTED_OPERATION, "the task has ended"))
        }
        state if state.ends_turn() => Ok(live),
        _ => Err(still_working()),
    }
}

async fn references(
    context: Context<'_>,
    identity: &Identity,
    message: &Value,
) -> Result<Vec<(String, String)>, Error> {
    let (ids, mut found) = (message.each("referenceTaskIds"), Vec::new());
    if ids.len() > MAX_REFERENCES {
        return Err(refuse(
            INVALID_PARAMS,
            format_args!("a message can refer to at most {MAX_REFERENCES} tasks"),
        ));
    }
    for id in ids {
        let live = LiveTask::open(context, identity, id.as_str().unwrap_or_default()).await?;
        let record = live.record.lock();
        let agent = record.target.split('/').next().map(str::to_owned);
        found.extend(agent.zip(record.place.task.clone()));
    }
    Ok(found)
}
