//! `POST /v1/responses`: writes out what a request refers to, answers it, and stores the response.

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;
use usher_pipeline::{Error, Turn};
use usher_protocol::openai::responses::{
    Continuation, Label, Responses, Sent, referenced_id, response_id, with_input,
};
use usher_protocol::value::{self, MAX_ANSWER_VALUES};
use usher_protocol::{Api, JsonBody, Request};

use super::background;
use super::store::{MAX_READS, ResponseRecord, ResponseStore, missing};
use crate::frontend::{Frontend, Head};
use crate::keyed::{self, Keyed};
use crate::model::{ModelRequest, named_conversation};
use crate::reply::{ErrorFormat, Job, Reply};
use crate::task_api;

pub(super) struct Create;

#[async_trait]
impl Frontend for Create {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::Api(&Responses)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let context = head.context;
        let identity = head.identify(reply).await?;
        let store = ResponseStore::new(context, &identity);
        let preferred = task_api::requested(context, &identity)?;
        let (sender, slot) = reply.pace(context, identity.clone(), preferred.is_some()).await?;
        let sent = Responses.decode(reply.read_body_to_decode().await?)?;
        let is_background = Continuation::of(body_of(&sent)?)?.is_background || preferred.is_some();
        let first_event = sent.stream.then_some(0);
        let claim = match keyed::check(Responses.name(), &sender, &sent, is_background, reply)
            .await?
        {
            Keyed::New(claim) => claim,
            Keyed::Task(id) => {
                return match store.get(&response_id(&id)).await?.filter(|_| preferred.is_none()) {
                    Some(record) => background::send(store, record, first_event, reply).await,
                    None => task_api::repeat(&id, is_background, reply).await,
                };
            }
            Keyed::Answered => return Ok(()),
        };

        context.services.kv.check_room(identity.name())?;
        // The response is stored with its input.
        let sent = reply.guard(&sender, sent.into()).await?;
        let body = body_of(&sent.request)?;
        let continuation = Continuation::of(body)?;
        let id = response_id(reply.log().id());
        let label = Label::new(&id, body, &continuation);
        let is_stored = continuation.is_stored;
        let (turn, mut record, position) =
            reply.read_stored(expand(store, sent, continuation, &id)).await?;
        let mut request = ModelRequest { api: &Responses, sender, slot, turn };
        if let Some(named) = named_conversation(context) {
            request = request.join_conversation(context, &named).await?;
        } else if let Some(position) = &position {
            request = request.join_conversation(context, &position.conversation).await?;
            store.set_latest(&position.conversation, &id);
            record.conversation = Some(position.conversation.clone());
        }
        let new = NewResponse { label, record, position, is_stored };
        match is_background {
            true => {
                Box::pin(background::submit(request, new, preferred, claim, first_event, reply))
                    .await
            }
            false => {
                keyed::run(Foreground(request, new), claim, first_event.is_some(), reply).await
            }
        }
    }
}

fn body_of(request: &Request) -> Result<&JsonBody, Error> {
    request.body().ok_or(Error::Unavailable("the request has no body"))
}

/// A turn's place in a conversation that an agent may keep.
pub(super) struct Position {
    conversation: String,
    /// The response that was that conversation's latest.
    after: Option<String>,
}

/// What is known of a response before its agent has answered.
pub(super) struct NewResponse {
    pub(super) label: Label,
    pub(super) record: ResponseRecord,
    pub(super) position: Option<Position>,
    pub(super) is_stored: bool,
}

impl NewResponse {
    /// For a turn that its agent never heard: another try continues the same conversation.
    pub(super) fn withdraw(&self, store: ResponseStore<'_>) {
        if let Some(Position { conversation, after: Some(after) }) = &self.position {
            store.set_latest(conversation, after);
        }
    }

    async fn keep(mut self, store: ResponseStore<'_>, response: Value, reply: &mut Reply<'_>) {
        if self.is_stored {
            self.record.response = response;
            self.record.target = reply.log().target().map(|target| target.to_string());
            store.put(&mut self.record).await;
        }
    }

    /// A stream that has begun has told its response's id, so that response is kept too.
    async fn fail(
        self,
        store: ResponseStore<'_>,
        sent: Sent,
        error: &Error,
        reply: &mut Reply<'_>,
    ) {
        if !reply.log().has_run() {
            self.withdraw(store);
        }
        let body: Value = serde_json::from_slice(&reply.error_body(error)).unwrap_or_default();
        if let Some((events, response)) = sent.fail(&body["error"]) {
            self.keep(store, response, reply).await;
            // Its caller may have left.
            drop(reply.send_events(events.freeze(), true).await);
        }
    }
}

/// The request with its whole conversation written out, and the record of its own turn.
async fn expand(
    store: ResponseStore<'_>,
    Turn { request: sent, edits, .. }: Turn,
    continuation: Continuation,
    id: &str,
) -> Result<(Turn, ResponseRecord, Option<Position>), Error> {
    let Continuation { previous, is_background, is_stored, mut input } = continuation;
    let snapshot = store.context.snapshot;
    let has_resolved = resolve_references(store, &mut input, sent.user.as_deref()).await?;
    let last = match &previous {
        Some(previous) => Some(load_previous(store, previous, sent.user.as_deref()).await?),
        None => None,
    };
    let position = match snapshot.has_conversations() && (is_stored || last.is_some()) {
        true => Some(position_after(store, last.as_ref(), id).await?),
        false => None,
    };
    // A workflow that has ended must not be started again by whatever is said next.
    let is_run = |name: &String| snapshot.target(name).is_some_and(|to| snapshot.is_workflow(&to));
    let owner = last.as_ref().and_then(|last| last.target.clone()).filter(|name| !is_run(name));
    let user = sent.user.clone().or_else(|| last.as_ref()?.user.clone());
    let is_unnamed = sent.model.as_deref().is_none_or(|model| model == "auto");
    let earlier_model = last.as_ref().and_then(|last| last.model.clone()).filter(|_| is_unnamed);
    let history = match last {
        Some(last) => store.history(last).await?,
        None => Vec::new(),
    };
    let is_changed = previous.is_some() || has_resolved || is_background;
    let request = match sent.body().filter(|body| is_changed || (is_stored && body.has("store"))) {
        Some(body) => with_input(
            body,
            history.iter().chain(&input).map(|item| &**item),
            earlier_model.as_deref(),
            is_background,
        )?,
        None => sent,
    };
    let is_listed = |model: &String| {
        snapshot.policy.agents.iter().any(|agent| agent.models.contains_key(&**model))
    };
    let model = request.model.clone().filter(is_listed);
    let mut turn = Turn::from(request);
    turn.request.user.clone_from(&user);
    turn.hints.owner = owner;
    // Guards have yet to read what was stored, as part of a request.
    if previous.is_none() && !has_resolved {
        turn.edits = edits;
    }
    let record = ResponseRecord {
        response: Value::Null,
        input,
        user,
        target: None,
        model,
        conversation: None,
        task: None,
        stored_ms: 0,
    };
    Ok((turn, record, position))
}

/// Replaces each reference with its item, and says whether there was any. None is left for the
/// agent, to which all of Usher's callers are one account.
async fn resolve_references(
    store: ResponseStore<'_>,
    input: &mut [Box<RawValue>],
    user: Option<&str>,
) -> Result<bool, Error> {
    let limit = store.context.snapshot.policy.edge.buffers.body;
    let references: Vec<_> =
        input.iter_mut().filter_map(|item| Some((referenced_id(item)?, item))).collect();
    if references.len() > MAX_READS {
        return Err(Error::invalid(format_args!("`input` can refer to at most {MAX_READS} items")));
    }
    let mut bytes = 0;
    for (id, item) in references {
        let missing = || Error::NotFound(format!("no stored response has the item `{id:.200}`"));
        *item = store.item(&id, user).await?.ok_or_else(missing)?;
        bytes += item.get().len() as u64;
        if bytes > limit {
            return Err(Error::TooLarge(limit));
        }
    }
    Ok(bytes > 0)
}

async fn load_previous(
    store: ResponseStore<'_>,
    id: &str,
    user: Option<&str>,
) -> Result<ResponseRecord, Error> {
    let record =
        store.get(id).await?.filter(|record| record.is_for(user)).ok_or_else(|| missing(id))?;
    let record = background::catch_up(store, record).await?;
    match record.task {
        Some(_) => Err(Error::WrongState(format!("the response `{id}` has not finished"))),
        None => Ok(record),
    }
}

/// A turn that follows any but the latest response is a branch. It starts a new conversation, so
/// that its agent does not remember the other branch.
async fn position_after(
    store: ResponseStore<'_>,
    last: Option<&ResponseRecord>,
    id: &str,
) -> Result<Position, Error> {
    if let Some(last) = last
        && let Some(conversation) = &last.conversation
        && let Some(latest) = store.latest_of(conversation).await?
        && latest == last.id()
    {
        return Ok(Position { conversation: conversation.clone(), after: Some(latest) });
    }
    Ok(Position { conversation: id.to_owned(), after: None })
}

struct Foreground(ModelRequest, NewResponse);

#[async_trait]
impl Job for Foreground {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self(request, new) = self;
        let identity = request.sender.identity.clone();
        let store = ResponseStore::new(reply.context, &identity);
        let is_stream = request.turn.request.stream;
        let label = &new.label;
        let sent = Mutex::new(Sent::default());
        let relabel = |events| {
            let (events, response) = label.apply_to_events(events);
            sent.lock().note(&events, response);
            events
        };
        let answered = match request.answer(&relabel, reply).await {
            Ok(end) => end,
            Err(error) => {
                new.fail(store, sent.into_inner(), &error, reply).await;
                return Err(error);
            }
        };
        let (end, response) = match is_stream {
            true => label.apply_to_events(answered),
            false => {
                let mut response = value::parse(&answered, MAX_ANSWER_VALUES).unwrap_or_default();
                label.apply(&mut response);
                (response.to_string().into(), Some(response))
            }
        };
        if let Some(response) = response {
            new.keep(store, response, reply).await;
        }
        reply.send_end(end, is_stream).await
    }
}
