//! Serves a model API, such as chat completions or Messages. Its [`Api`] does all the decoding and
//! encoding.

use async_trait::async_trait;
use jiff::Timestamp;
use usher_agents::{Frame, Response};
use usher_limiter::Slot;
use usher_pipeline::headers::CONVERSATION_HEADERS;
use usher_pipeline::{
    AccessLog, Claim, Claimed, Context, Error, IdempotencyKey, Owner, Sender, StoredResponse,
    Thread, Turn,
};
use usher_protocol::{Answer, AnswerState, Api, Delta, Encoder, Envelope, Request};
use usher_tasks::TaskOptions;

use crate::frontend::{Frontend, Head};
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
        let identity = head.identify(reply.log()).await?;
        let background = task_api::requested(context, &identity)?;
        let (sender, slot) = reply.pace(context, identity, background.is_some()).await?;
        let turn = api.decode(reply.read_body().await?)?.into();
        let request = ModelRequest { api, sender, slot, turn };
        match (IdempotencyKey::header(context.headers), background) {
            (Some(key), background) => Box::pin(request.once(&key, background, reply)).await,
            (None, Some(options)) => Box::pin(request.submit(options, None, reply)).await,
            (None, None) => request.answer(reply).await,
        }
    }
}

struct ModelRequest {
    api: &'static dyn Api,
    sender: Sender,
    slot: Slot,
    turn: Turn,
}

impl ModelRequest {
    async fn answer(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self { api, sender, slot, turn } = self.join_conversation(reply.context).await?;
        let mut encoder = AnswerEncoder { api, request: &turn.request, encoder: None };
        let mut exchange = reply.exchange(&sender, &turn);
        let response = reply.relay(&mut exchange, &mut encoder).await?;
        drop(slot);
        match exchange.unless_failed(response)? {
            Response::Raw(last_event) if turn.request.stream => {
                reply.send_events(last_event, true).await
            }
            Response::Raw(body) => reply.send_body(body).await,
            Response::Decoded(answer, _) => encoder.finish(&answer, reply).await,
        }
    }

    async fn submit(
        self,
        options: TaskOptions,
        claim: Option<Claim>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Error> {
        let request = self.join_conversation(reply.context).await?;
        task_api::submit(&request.sender, &request.turn, options, claim, reply).await
    }

    /// For a request with an idempotency key.
    async fn once(
        self,
        id: &str,
        background: Option<TaskOptions>,
        reply: &mut Reply<'_>,
    ) -> Result<(), Error> {
        let request = &self.turn.request;
        let owner = Owner::new(&self.sender.identity, request.user.as_deref());
        let body = request.body().map(|body| &body.bytes()[..]).unwrap_or_default();
        let key = IdempotencyKey::new(owner, self.api.name(), id, body);
        let is_background = background.is_some();
        match reply.claim(key, is_background).await? {
            Claimed::First(claim) => match background {
                Some(options) => self.submit(options, Some(claim), reply).await,
                None => reply.detach(KeyedRequest(self, claim)).await,
            },
            Claimed::Repeat(StoredResponse::Task(id)) => {
                task_api::repeat(&id, is_background, reply).await
            }
            Claimed::Repeat(StoredResponse::Whole(body)) => reply.send_body(body.into()).await,
            Claimed::Repeat(StoredResponse::Stream(events)) => {
                reply.send_events(events.into(), true).await
            }
            Claimed::Repeat(_) => {
                Err(Error::Conflict(format!("it was no {} request", self.api.name())))
            }
        }
    }

    async fn join_conversation(mut self, context: Context<'_>) -> Result<Self, Error> {
        let named = CONVERSATION_HEADERS.iter().find_map(|name| context.headers.get(*name));
        if let Some(id) = named.filter(|id| !id.is_empty() && context.snapshot.has_conversations())
        {
            let id = String::from_utf8_lossy(id.as_bytes());
            let identity = &self.sender.identity;
            let opening = Thread::open(context, identity, self.turn.request.user.as_deref(), &id);
            self.turn.thread = Some(Box::pin(opening).await?);
            self.turn = self.turn.answering(context.snapshot).set_aside_by_rule(context, identity);
        }
        Ok(self)
    }
}

/// It goes on if its caller leaves, so that a repeat finds the result.
struct KeyedRequest(ModelRequest, Claim);

#[async_trait]
impl Job for KeyedRequest {
    async fn run(self, reply: &mut Reply<'_>) -> Result<(), Error> {
        let Self(request, mut claim) = self;
        let kind = if request.turn.request.stream {
            StoredResponse::Stream
        } else {
            StoredResponse::Whole
        };
        reply.start_copy();
        let result = request.answer(reply).await;
        claim.keep(result.as_ref().map(|()| kind(reply.take_copy())), reply.log());
        result
    }
}

/// Passes on the events of an agent that speaks the caller's API, and encodes any other's.
struct AnswerEncoder<'a> {
    api: &'static dyn Api,
    request: &'a Request,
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

    async fn finish(&mut self, answer: &Answer, reply: &mut Reply<'_>) -> Result<(), Error> {
        let log = reply.log();
        if answer.state == AnswerState::InputRequired {
            log.add_header("x-usher-task-state", "input-required");
        }
        if self.request.stream {
            let events = self.encoder(log).finish(answer, log.usage());
            reply.send_events(events, true).await
        } else {
            let whole = self.encoder(log).whole(answer, log.usage());
            reply.send_json(&whole).await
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
        if events.is_empty() { Ok(()) } else { reply.send_events(events, false).await }
    }
}
