//! Serves a model API, such as chat completions or Messages. Its [`Api`] does all the decoding and
//! encoding.

use std::borrow::Cow;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use usher_agents::{Frame, Response};
use usher_limiter::Slot;
use usher_pipeline::headers::CONVERSATION_HEADERS;
use usher_pipeline::{AccessLog, Context, Error, Sender, Thread, Turn};
use usher_protocol::{Answer, AnswerState, Api, Delta, Encoder, Envelope, Request, value};

use crate::frontend::{Frontend, Head};
use crate::keyed::{self, Keyed};
use crate::reply::{ErrorFormat, FrameEncoder, Job, Reply};
use crate::task_api;

pub(crate) struct ModelFrontend(pub(crate) &'static dyn Api);

#[async_trait]
impl Frontend for ModelFrontend {
    fn error_format(&self) -> ErrorFormat {
        ErrorFormat::Api(self.0)
    }

    async fn serve(&self, head: &Head<'_>, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self(api) = *self;
        let context = head.context;
        if let Some(name) = api.request_id_header() {
            reply.log().add_header(name, reply.log().id());
        }
        let identity = head.identify(reply).await?;
        let background = task_api::requested(context, &identity)?;
        let is_background = background.is_some();
        let (sender, slot) = reply.pace(context, identity, is_background).await?;
        let request = reply.read_request(|body| api.decode(body)).await?;
        let claim = match keyed::check(api.name(), &sender, &request, is_background, reply).await? {
            Keyed::New(claim) => claim,
            Keyed::Task(id) => return Box::pin(task_api::repeat(&id, is_background, reply)).await,
            Keyed::Answered => return Ok(()),
        };
        let is_stream = request.stream;
        let mut request = ModelRequest { api, sender, slot, turn: request.into() };
        if let Some(id) = named_conversation(context) {
            request = Box::pin(request.join_conversation(context, &id)).await?;
        }
        match background {
            Some(options) => {
                Box::pin(task_api::submit(&request.sender, &request.turn, options, claim, reply))
                    .await
            }
            None => keyed::run(request, claim, is_stream, reply).await,
        }
    }
}

/// The id that a request's headers give its conversation, if any agent has a use for that.
pub(crate) fn named_conversation(context: Context<'_>) -> Option<Cow<'_, str>> {
    let id = CONVERSATION_HEADERS.iter().find_map(|name| context.headers.get(*name))?;
    let is_of_use = !id.is_empty() && context.snapshot.has_conversations();
    is_of_use.then(|| String::from_utf8_lossy(id.as_bytes()))
}

pub(crate) struct ModelRequest {
    pub(crate) api: &'static dyn Api,
    pub(crate) sender: Sender,
    pub(crate) slot: Slot,
    pub(crate) turn: Turn,
}

/// Changes a stream's events on their way to the caller.
pub(crate) type EventFilter<'a> = &'a (dyn Fn(Bytes) -> Bytes + Sync);

impl ModelRequest {
    pub(crate) async fn join_conversation(
        mut self,
        context: Context<'_>,
        id: &str,
    ) -> Result<Self, Error> {
        let identity = &self.sender.identity;
        let user = self.turn.request.user.as_deref();
        self.turn.thread = Some(Thread::open(context, identity, user, id).await?);
        self.turn = self.turn.answering(context.snapshot).set_aside_by_rule(context, identity);
        Ok(self)
    }

    /// Sends all of the answer but its end, and returns that: a whole reply, or the last events.
    pub(crate) async fn answer(
        self,
        filter: EventFilter<'_>,
        reply: &mut Reply<'_>,
    ) -> Result<Bytes, Error> {
        let Self { api, sender, slot, turn } = self;
        let mut encoder = AnswerEncoder { api, request: &turn.request, filter, encoder: None };
        let mut exchange = reply.exchange(&sender, &turn);
        let response = reply.relay(&mut exchange, &mut encoder).await?;
        drop(slot);
        Ok(match exchange.unless_failed(response)? {
            Response::Raw(end) => end,
            Response::Decoded(answer, _) => encoder.finish(&answer, reply.log()),
        })
    }
}

#[async_trait]
impl Job for ModelRequest {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let is_stream = self.turn.request.stream;
        let end = self.answer(&|events| events, reply).await?;
        reply.send_end(end, is_stream).await
    }
}

/// Passes on the events of an agent that speaks the caller's API, and encodes any other's.
struct AnswerEncoder<'a> {
    api: &'static dyn Api,
    request: &'a Request,
    filter: EventFilter<'a>,
    /// Made on first need, when it is known which agent answers.
    encoder: Option<Box<dyn Encoder>>,
}

impl AnswerEncoder<'_> {
    fn encoder(&mut self, log: &AccessLog) -> &mut dyn Encoder {
        &mut **self.encoder.get_or_insert_with(|| {
            let model = &log.target().map(|target| target.agent).unwrap_or_default();
            let created = Timestamp::now().as_second();
            self.api.encoder(Envelope { id: log.id(), model, created, request: Some(self.request) })
        })
    }

    fn finish(&mut self, answer: &Answer, log: &AccessLog) -> Bytes {
        if answer.state == AnswerState::InputRequired {
            log.add_header("x-usher-task-state", "input-required");
        }
        match self.request.stream {
            true => self.encoder(log).finish(answer, log.usage()),
            false => value::to_bytes(&self.encoder(log).whole(answer, log.usage())),
        }
    }
}

#[async_trait]
impl FrameEncoder for AnswerEncoder<'_> {
    async fn encode(&mut self, frame: Frame, reply: &mut Reply<'_>) -> Result<(), Error> {
        let events = match frame {
            Frame::Raw(events) => events,
            Frame::Delta(Delta::Part { index, part }) => {
                self.encoder(reply.log()).delta(index, &part)
            }
            _ => return Ok(()),
        };
        if events.is_empty() {
            return Ok(());
        }
        reply.send_events((self.filter)(events), false).await
    }
}
