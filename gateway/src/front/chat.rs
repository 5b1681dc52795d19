//! `POST /v1/chat/completions`.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use usher_agents::AgentError;
use usher_agents::message::{Ending, Event, State, text_of};
use usher_agents::openai::{self, ChatRequest, Completion, DONE_EVENT};
use usher_policies::limiter::Slot;

use crate::owner::Owner;
use crate::path::{
    self, Answer, CONVERSATION_HEADERS, Claim, Claimed, Context, Error, Exchange, Job, Kept,
    Listener, Request, Sender, Served, Thread,
};
use crate::tasks::Terms;

struct Chat {
    sender: Sender,
    slot: Slot,
    request: Request,
}

pub(crate) async fn chat(context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
    // A stranger, or a caller over its rate, costs no memory and no embedding.
    let identity = path::identify(context, exchange).await?;
    let terms = super::tasks::wish(context, &identity)?;
    let (sender, slot) = path::let_in(context, identity, terms.is_some(), exchange).await?;
    let request = Request::chat(ChatRequest::decode(exchange.read_body().await?)?);
    let chat = Chat { sender, slot, request };
    match (Claim::header(context), terms) {
        (Some(key), terms) => Box::pin(chat.once(&key, terms, context, exchange)).await,
        (None, Some(terms)) => Box::pin(chat.submit(terms, None, context, exchange)).await,
        (None, None) => chat.answer(context, exchange).await,
    }
}

/// Answers a request that an operator has sent again. It joins no conversation and has no key.
pub(crate) async fn answer_again(
    context: Context<'_>,
    request: Request,
    exchange: &mut Exchange<'_>,
) -> Result<(), Error> {
    let identity = path::identify(context, exchange).await?;
    let (sender, slot) = path::let_in(context, identity, false, exchange).await?;
    Chat { sender, slot, request }.serve(context, exchange).await
}

impl Chat {
    async fn join_conversation(mut self, context: Context<'_>) -> Result<Self, Error> {
        let named = CONVERSATION_HEADERS.iter().find_map(|name| context.headers.get(*name));
        if let Some(id) = named.filter(|id| !id.is_empty() && context.snapshot.has_conversations())
        {
            let (id, user) =
                (String::from_utf8_lossy(id.as_bytes()), self.request.chat.user.as_deref());
            self.request.thread =
                Some(Box::pin(Thread::open(context, &self.sender.identity, user, &id)).await?);
            self.request = self
                .request
                .answering(context.snapshot)
                .set_aside_by_rule(context, &self.sender.identity);
        }
        Ok(self)
    }

    async fn submit(
        self,
        terms: Terms,
        claim: Option<Claim>,
        context: Context<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let chat = self.join_conversation(context).await?;
        super::tasks::submit(context, (&chat.sender, &chat.request), terms, claim, exchange).await
    }

    async fn answer(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        self.join_conversation(context).await?.serve(context, exchange).await
    }

    async fn serve(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Self { sender, slot, request } = self;
        let mut writer = Writer(None);
        let Served { answer, target, .. } =
            path::serve(context, &sender, &request, &mut writer, exchange).await?;
        drop(slot);
        match answer {
            Answer::Chat(openai::Answer::Whole(completion)) => exchange.send_body(completion).await,
            Answer::Chat(openai::Answer::Stream(stream)) => {
                exchange.send_events(Bytes::from_static(DONE_EVENT), true).await?;
                stream.recycle().await;
                Ok(())
            }
            Answer::Ended(Ending { state: State::Failed, parts, .. }, _) => Err(Error::Agent {
                protocol: context.snapshot.policy.agents[target.agent_index].protocol,
                name: target.agent,
                error: AgentError::Reported(text_of(&parts)),
            }),
            Answer::Ended(ending, _) => writer.finish(&ending, &request.chat, exchange).await,
        }
    }

    async fn once(
        self,
        key: &str,
        terms: Option<Terms>,
        context: Context<'_>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let owner = Owner::new(&self.sender.identity, self.request.chat.user.as_deref());
        let body = self.request.chat.body();
        let is_background = terms.is_some();
        match Claim::take(context, owner, ["chat", key], body, is_background, exchange).await? {
            Claimed::First(claim) => match terms {
                Some(terms) => self.submit(terms, Some(claim), context, exchange).await,
                None => path::detach(context, exchange, Keyed(self, claim)).await,
            },
            Claimed::Repeat(Kept::Task(id)) => {
                super::tasks::repeat(context, &id, is_background, exchange).await
            }
            Claimed::Repeat(Kept::Whole(body)) => exchange.send_body(body.into()).await,
            Claimed::Repeat(Kept::Stream(events)) => {
                exchange.send_events(events.into(), true).await
            }
            Claimed::Repeat(_) => Err(Error::Conflict("it was no chat request".to_owned())),
        }
    }
}

struct Keyed(Chat, Claim);

#[async_trait]
impl Job for Keyed {
    async fn run(self, context: Context<'_>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Self(chat, mut claim) = self;
        let kind = if chat.request.chat.stream { Kept::Stream } else { Kept::Whole };
        exchange.start_tape();
        let result = chat.answer(context, exchange).await;
        claim.keep(result.as_ref().map(|()| kind(exchange.take_tape())), exchange);
        result
    }
}

/// Writes the answer of an agent that speaks another protocol.
struct Writer(Option<Box<Completion>>);

impl Writer {
    fn completion(&mut self, exchange: &Exchange<'_>) -> &mut Completion {
        self.0.get_or_insert_with(|| {
            let agent =
                exchange.target().map(|target| Arc::clone(&target.agent)).unwrap_or_default();
            Box::new(Completion::new(exchange.id(), &agent, Timestamp::now().as_second()))
        })
    }

    async fn finish(
        &mut self,
        ending: &Ending,
        request: &ChatRequest,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        if ending.state == State::InputRequired {
            exchange.add_header("x-usher-task-state", "input-required");
        }
        let (usage, completion) = (exchange.usage(), self.completion(exchange));
        if !request.stream {
            return exchange.send_json(&completion.whole(&text_of(&ending.parts), usage)).await;
        }
        let mut events = completion.finish(request.wants_usage.then_some(usage));
        events.extend_from_slice(DONE_EVENT);
        exchange.send_events(events.freeze(), true).await
    }
}

#[async_trait]
impl Listener for Writer {
    async fn hear(&mut self, event: Event, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Event::Part(part) = event else { return Ok(()) };
        let chunk = self.completion(exchange).chunk(&part);
        exchange.send_events(chunk, false).await
    }
}
