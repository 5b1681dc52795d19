//! `SendMessage` and `SendStreamingMessage`: from the caller's message to a turn that is running.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_limiter::Slot;
use usher_pipeline::{Claim, Claimed, Error, Sender, StoredResponse, Thread, Turn};
use usher_protocol::a2a::{self, TaskState};
use usher_protocol::rpc::INVALID_PARAMS;
use usher_protocol::value::Edit;
use usher_protocol::{A2aSend, Part, Wire};
use usher_tasks::{Accepted, CallbackTarget, NOT_TAKEN, TaskOptions};
use uuid::Uuid;

use super::encoder::{Mode, TaskEncoder};
use super::tasks::LiveTask;
use super::turns::Running;
use super::{Responder, background, push, reading, refuse, repeats};
use crate::a2a::tasks::A2aCaller;
use crate::reply::{Job, Reply};

const TARGET: &str = "usher.target";
const MAX_REFERENCES: usize = 16;

struct SendJob {
    sender: Sender,
    slot: Slot,
    turn: Turn,
    running: Running,
    responder: Responder,
    mode: Mode,
    claim: Claim,
    callback: Option<CallbackTarget>,
}

#[async_trait]
impl Job for SendJob {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self { sender, slot, turn, running, responder, mode, mut claim, callback } = self;
        reply.stop_on(running.stop.clone());
        let is_attended = mode != Mode::Return && callback.is_none();
        let mut exchange = reply.exchange(&sender, &turn);
        let routed = reply.route(&mut exchange).await;
        // The task's history has the message as the guards left it.
        let message = match &exchange.turn.request.wire {
            Wire::A2a(send) => send.params["message"].clone(),
            _ => Value::Null,
        };
        if routed.is_err() || (is_attended && !exchange.needs_task()) {
            let mut encoder = TaskEncoder::new(running, responder, mode, message, claim);
            let result = match routed {
                Ok(()) => reply.relay(&mut exchange, &mut encoder).await,
                Err(error) => Err(error),
            };
            drop(slot);
            return encoder.finish(result, exchange.affinity, reply).await;
        }

        let live = Arc::clone(&running.live);
        let options = TaskOptions { is_attended, callback, id: None };
        let accepted = Box::pin(background::begin(&exchange, &live, message, options)).await?;
        claim.keep(Ok(StoredResponse::Task(live.id.clone())), reply.log());
        drop(running);
        live.services().kv.share().await;
        if matches!(accepted, Accepted::Outdated(_)) {
            return ask_again(&live, &responder, mode, reply).await;
        }
        // A task that is not attended takes a slot for itself.
        let _slot = is_attended.then_some(slot);
        Box::pin(follow(&live, &responder, mode, reply)).await
    }
}

/// Replies to a message that was meant for an earlier question, with the one that is open.
async fn ask_again(
    live: &LiveTask,
    responder: &Responder,
    mode: Mode,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let mut task = live.task().0;
    live.note_shown(&task).await;
    if let Some(Value::Array(parts)) = task.pointer_mut("/status/message/parts") {
        parts.insert(0, a2a::write_part(&Part::Text(NOT_TAKEN.to_owned())));
    }
    responder.update(json!({"task": task}), (mode == Mode::Stream).then_some(true), reply).await
}

async fn follow(
    live: &LiveTask,
    responder: &Responder,
    mode: Mode,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let is_over = if mode == Mode::Return { |_| true } else { TaskState::ends_turn };
    live.refresh().await;
    reading::follow(live, responder, mode == Mode::Stream, is_over, reply).await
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
    caller: A2aCaller<'_>,
    target: Option<&str>,
    mut params: Value,
    streams: bool,
    responder: Responder,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let A2aCaller { context, identity, .. } = caller;
    let mode = match params["configuration"]["returnImmediately"] == true {
        _ if streams => Mode::Stream,
        true => Mode::Return,
        false => Mode::Wait,
    };
    let (mut sender, slot) = reply.pace(context, identity.clone(), mode == Mode::Return).await?;
    let caller = A2aCaller { identity: &sender.identity, ..caller };
    let identity = caller.identity;
    let message = params["message"].clone();
    let parts = parts_of(&message)?;
    if !params["configuration"].is_object() && !params["configuration"].is_null() {
        return Err(refuse(INVALID_PARAMS, "`configuration` must be an object"));
    }
    // Usher pushes, under its own ids. The agent must not learn where.
    let given = params.get_mut("configuration").map(|set| set.remove("taskPushNotificationConfig"));
    let given = given.filter(|config| !config.is_null());
    let callback = given
        .map(|config| push::callback_target(caller, &config, responder.dialect))
        .transpose()?;
    let in_metadata = message["metadata"].text(TARGET).or(params["metadata"].text(TARGET));
    let target = target.or(in_metadata.filter(|name| *name != "auto")).map(str::to_owned);
    target.as_deref().map(|name| crate::targets::named(context, identity, name)).transpose()?;

    let is_background =
        (mode == Mode::Return || callback.is_some()) && message.text("taskId").is_none();
    let claimed =
        repeats::claim(caller, &sender, target.as_deref(), &message, is_background, reply);
    let claim = match claimed.await? {
        Claimed::First(claim) => claim,
        Claimed::Repeat(StoredResponse::Task(id)) => {
            drop(slot);
            let live = caller.task(&id).await?;
            return Box::pin(follow(&live, &responder, mode, reply)).await;
        }
        Claimed::Repeat(StoredResponse::Result(result)) => {
            return responder.update(result, streams.then_some(true), reply).await;
        }
        Claimed::Repeat(_) => return Err(Error::Conflict("it was no A2A message".to_owned())),
    };

    let resumed = match message.text("taskId") {
        Some(id) => Some(Box::pin(resumable(caller, id, message.text("contextId"))).await?),
        None => None,
    };
    let given = resumed.as_ref().map(|live| live.context.as_str()).or(message.text("contextId"));
    let context_id = given.map_or_else(|| Uuid::now_v7().to_string(), str::to_owned);
    let thread = match given {
        Some(id) => Thread::open(context, identity, None, id).await?,
        None => Thread::new(identity, None, &context_id),
    };
    let references = references(caller, &message).await?;
    let wire = Wire::A2a(A2aSend { params, blocks: mode == Mode::Wait, references });
    let mut turn = Turn::message(parts, target.as_deref(), mode != Mode::Wait, wire, Some(thread));
    turn.resumes = resumed.as_ref().map(|live| {
        let record = live.record.lock();
        (record.target.clone(), record.affinity.clone())
    });
    // A message that names its task is meant for it.
    if resumed.is_none() {
        turn = turn.set_aside_by_rule(context, identity);
    }

    let live = resumed.unwrap_or_else(|| caller.new_task(reply.log().id(), &context_id));
    let running = live.run().await?.ok_or_else(still_working)?;
    if let Some(visitor) = &mut sender.identity.visitor {
        visitor.session = Some(context_id.into());
    }
    reply.detach(SendJob { sender, slot, turn, running, responder, mode, claim, callback }).await
}

fn still_working() -> Error {
    refuse(a2a::UNSUPPORTED_OPERATION, "the task is still working on its last message")
}

async fn resumable(
    caller: A2aCaller<'_>,
    id: &str,
    context_id: Option<&str>,
) -> Result<Arc<LiveTask>, Error> {
    let live = caller.task(id).await?;
    live.refresh().await;
    live.fail_if_homeless(caller.context);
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
    caller: A2aCaller<'_>,
    message: &Value,
) -> Result<Vec<(String, String)>, Error> {
    let ids = message.each("referenceTaskIds");
    let mut found = Vec::new();
    if ids.len() > MAX_REFERENCES {
        return Err(refuse(
            INVALID_PARAMS,
            format_args!("a message can refer to at most {MAX_REFERENCES} tasks"),
        ));
    }
    for id in ids {
        let live = caller.task(id.as_str().unwrap_or_default()).await?;
        let record = live.record.lock();
        let agent = record.target.split('/').next().map(str::to_owned);
        found.extend(agent.zip(record.affinity.task.clone()));
    }
    Ok(found)
}
