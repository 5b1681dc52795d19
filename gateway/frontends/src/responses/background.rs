//! Responses that a background task writes.

use jiff::Timestamp;
use serde_json::{Value, json};
use usher_pipeline::{Claim, Error, StoredResponse};
use usher_protocol::openai::responses::{Responses, opening_event, replay, unfinished};
use usher_protocol::value::Edit;
use usher_protocol::{Answer, AnswerState, Api, Envelope};
use usher_store::TaskState;
use usher_tasks::{Accepted, Channel, ShownTask, Task, TaskOptions, TaskUpdate};

use super::create::NewResponse;
use super::store::{ResponseRecord, ResponseStore, missing};
use crate::model::ModelRequest;
use crate::reply::Reply;
use crate::task_api;

/// Makes a task of `request`. A caller that `preferred` that by its header is sent the task, and any
/// other the response.
pub(super) async fn submit(
    request: ModelRequest,
    mut new: NewResponse,
    preferred: Option<TaskOptions>,
    claim: Option<Claim>,
    first_event: Option<u64>,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let ModelRequest { sender, slot, turn, .. } = request;
    let store = ResponseStore::new(reply.context, &sender.identity);
    let id = reply.log().id().to_string();
    let wants_task = preferred.is_some();
    let mut exchange = reply.exchange(&sender, &turn);
    let accepting = async {
        reply.route(&mut exchange).await?;
        let target = exchange.target()?;
        let created = Timestamp::now().as_second();
        let record = &mut new.record;
        let request = Some(&turn.request);
        record.response = unfinished(Envelope { id: &id, model: &target.agent, created, request });
        new.label.apply(&mut record.response);
        record.target = Some(target.to_string());
        record.task = Some(exchange.answered_task().unwrap_or(&id).to_owned());
        // Before the task, so that no task runs whose response cannot be found.
        if new.is_stored {
            store.put(record).await;
        }
        match reply.tasks.accept(&exchange, preferred.unwrap_or_default()).await? {
            Accepted::Started(task) => Ok(task),
            Accepted::Outdated(_) => Err(usher_tasks::changed()),
        }
    };
    let task = match accepting.await {
        Ok(task) => task,
        Err(error) => {
            new.withdraw(store);
            if new.record.task.is_some() {
                store.delete(new.record.id()).await;
            }
            return Err(error);
        }
    };
    drop(slot);
    if let Some(mut claim) = claim {
        let id = if wants_task { task.id.clone() } else { id };
        claim.keep(Ok(StoredResponse::Task(id)), reply.log());
    }
    match first_event {
        _ if wants_task => task_api::acknowledge(&task, reply).await,
        Some(_) => send(store, new.record, first_event, reply).await,
        None => reply.send_json(&new.record.response).await,
    }
}

/// Sends a response as it is now, or else streams it from the event with the number `first_event`.
pub(super) async fn send(
    store: ResponseStore<'_>,
    record: ResponseRecord,
    first_event: Option<u64>,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let mut follower = first_event.and(record.task.as_ref()).map(|task| reply.tasks.follow(task));
    let mut record = catch_up(store, record).await?;
    let Some(mut first) = first_event else {
        let body = reply.hold(record.response.to_string().into())?;
        return reply.send_body(body).await;
    };
    if let Some(follower) = follower.as_mut().filter(|_| record.task.is_some()) {
        let opening = if first == 0 { opening_event(&record.response) } else { Default::default() };
        reply.send_events(opening.freeze(), false).await?;
        reply.keep_alive();
        first = first.max(1);
        while record.task.is_some() {
            if store.context.services.shutdown.draining.is_cancelled() {
                return Err(Error::Unavailable("the response goes on, but this wait cannot"));
            }
            if let TaskUpdate::Task(task) = reply.wait(follower.next()).await?? {
                record = follow_task(store, record, &task).await?;
            }
        }
    }
    let events = reply.hold(replay(&record.response, first).into())?;
    reply.send_events(events, true).await
}

pub(super) async fn cancel(
    store: ResponseStore<'_>,
    record: ResponseRecord,
    reply: &mut Reply<'_>,
) -> Result<(), Error> {
    let mut record = catch_up(store, record).await?;
    match (&record.task, record.response.text("status").unwrap_or_default()) {
        (Some(task), _) => {
            let task = reply.tasks.cancel(task, None).await?;
            record = follow_task(store, record, &task).await?;
        }
        (None, "cancelled") => {}
        (None, status) => {
            return Err(Error::invalid(format_args!(
                "the response is {status}, and cannot be cancelled"
            )));
        }
    }
    reply.send_json(&record.response).await
}

/// Brings a response up to date with its task.
pub(super) async fn catch_up(
    store: ResponseStore<'_>,
    record: ResponseRecord,
) -> Result<ResponseRecord, Error> {
    let Some(task) = &record.task else { return Ok(record) };
    let task = usher_tasks::find(store.context.services, task).await?;
    let task = task.ok_or_else(|| missing(record.id()))?;
    follow_task(store, record, &task).await
}

/// A task that has stopped may be woken again, so what it said then is stored with the response.
async fn follow_task(
    store: ResponseStore<'_>,
    mut record: ResponseRecord,
    task: &Task,
) -> Result<ResponseRecord, Error> {
    let response = &mut record.response;
    match task.state() {
        TaskState::Queued => return Ok(record),
        state if state.is_active() => {
            response.set("status", "in_progress");
            return Ok(record);
        }
        TaskState::Canceled => response.set("status", "cancelled"),
        _ if task.awaits_operator() => {
            let message =
                format!("its work was interrupted, and may have run; see /v1/tasks/{}", task.id);
            response.set("status", "failed");
            response.set("error", json!({"code": "stopped", "message": message}));
        }
        _ => match &task.outcome.error {
            Some(failure) => {
                response.set("status", "failed");
                response
                    .set("error", json!({"code": failure.code, "message": failure.to_string()}));
            }
            None => complete(store, response, task).await?,
        },
    }
    if task.outcome.error.as_ref().is_some_and(|failure| !failure.may_have_run) {
        store.withdraw(&record).await?;
    }
    record.target = Some(task.call.agent().to_owned());
    record.task = None;
    // It may have been deleted meanwhile.
    if store.get(record.id()).await?.is_some() {
        store.put(&mut record).await;
    }
    Ok(record)
}

/// Fills in the task's answer or its question, and keeps what `response` repeats of its request.
async fn complete(
    store: ResponseStore<'_>,
    response: &mut Value,
    task: &Task,
) -> Result<(), Error> {
    let services = store.context.services;
    let shown = ShownTask::whole(services, task).await?;
    Channel::Api.note_shown(services, task).await;
    let text = shown.words().unwrap_or_default().to_owned();
    let mut finished =
        shown.into_result().filter(|own| own["output"].is_array()).unwrap_or_else(|| {
            // A task may ask several times, and each question's item needs an id of its own.
            let id = &format!("{}{}", task.id, task.revision);
            let encoder = Responses.encoder(Envelope { id, model: "", created: 0, request: None });
            encoder.whole(&Answer::text(AnswerState::Completed, text), task.spent().usage())
        });
    for key in ["status", "incomplete_details", "output", "usage"] {
        response[key] = finished.remove(key);
    }
    Ok(())
}
