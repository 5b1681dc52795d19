//! The forward step: takes a place at an endpoint, calls it, and relays all of its answer but the end.

mod a2a;
mod mcp;
mod openai;

use std::pin::pin;
use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use serde_json::Value;
use usher_agents::http::{Line, Timeouts};
use usher_agents::mcp::Step;
use usher_agents::message::{Ending, Event, Part, State, text_of};
use usher_agents::openai::{self as chat, completion_text};
use usher_agents::pool::{NoSeat, Wish};
use usher_agents::value::Edit;
use usher_agents::{AgentError, Link, Meter};

use usher_router::Target;

use super::attempt::Attempt;
use super::delegation::add_call_path;
use super::facts::{REQUEST_ID, SCHEMA_VERSION};
use super::prepare::check_against;
use super::{CONVERSATION_HEADERS, Context, Error, Exchange, Place, SESSION_HEADER, Work};
use crate::choices::key;
use crate::ledger::Kind;

pub(crate) enum Answer<'a> {
    /// From an OpenAI agent to an OpenAI caller.
    Chat(chat::Answer<'a>),
    /// Any other, with the result as it came if both ends speak MCP.
    Ended(Ending, Option<Value>),
}

/// The caller's protocol, while an answer is under way. Each hears what it has a use for.
#[async_trait]
pub(crate) trait Listener: Send {
    /// For a task: its request is about to be sent here, or the agent has now named its own task.
    /// Nothing more happens until this returns.
    async fn commit(&mut self, _: &Target, _: &Place) -> Result<(), Error> {
        Ok(())
    }

    /// For a task: runs the steps of its workflow, which has been admitted.
    async fn run_steps(&mut self, _: &mut Exchange<'_>) -> Result<Ending, Error> {
        Err(Error::Unavailable("this agent has become a workflow"))
    }

    /// The request is about to go to an agent, which may be one with tasks of its own.
    async fn begin(&mut self, _has_tasks: bool, _: &mut Exchange<'_>) -> Result<(), Error> {
        Ok(())
    }

    async fn hear(&mut self, _: Event, _: &mut Exchange<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Hears an answer that could not be streamed.
    async fn hear_whole(
        &mut self,
        ending: &Ending,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        for (position, part) in ending.parts.iter().enumerate() {
            let part = match part {
                Part::Text(text) if position > 0 => Part::Text(format!("\n\n{text}")),
                part => part.clone(),
            };
            self.hear(Event::Part(part), exchange).await?;
        }
        Ok(())
    }

    /// In place of [`Listener::hear`], when both ends speak A2A.
    async fn hear_a2a(
        &mut self,
        _update: Value,
        _: &Place,
        _: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        Ok(())
    }

    /// A server's progress or log message.
    async fn hear_mcp(&mut self, step: Step, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let Step::Progress(progress) = step else { return Ok(()) };
        let Some(message) = progress.text("message") else { return Ok(()) };
        self.hear(Event::Progress(message.to_owned()), exchange).await
    }

    /// Puts an MCP server's request to the caller, and returns the result if it has one.
    async fn ask(&mut self, _request: Value, _: &mut Exchange<'_>) -> Result<Option<Value>, Error> {
        Ok(None)
    }
}

/// Whoever takes only the whole answer.
impl Listener for () {}

/// One attempt's call, with all that each protocol needs for it.
struct Call<'a, 'b, 'e> {
    attempt: &'b mut Attempt<'a>,
    line: Line<'a>,
    headers: HeaderMap,
    listener: &'b mut dyn Listener,
    exchange: &'b mut Exchange<'e>,
}

/// The same for every call of an MCP caller's session or conversation, of which nothing is kept.
fn lot(headers: &HeaderMap, work: &Work<'_>) -> Option<u64> {
    let mut names = CONVERSATION_HEADERS.into_iter().chain([SESSION_HEADER]);
    let id = names.find_map(|name| headers.get(name)?.to_str().ok())?;
    u64::from_str_radix(key([work.sender.identity.name(), &work.target.agent, id]).get(..16)?, 16)
        .ok()
}

/// Returning early drops the connection to the agent, which is how a call is cancelled.
pub(super) async fn forward<'a>(
    context: Context<'a>,
    attempt: &mut Attempt<'a>,
    listener: &mut dyn Listener,
    exchange: &mut Exchange<'_>,
) -> Result<Answer<'a>, Error> {
    if attempt.agent.workflow.is_some() {
        attempt.open()?;
        let ending = listener.run_steps(exchange).await?;
        check_against(attempt.prepared.output_schema, &attempt.work.target, &ending)?;
        return Ok(Answer::Ended(ending, None));
    }
    let (work, policy) = (&attempt.work, &context.snapshot.policy);
    let known = work.place(context.snapshot);
    let pool = &*context.snapshot.pools[work.target.agent_index];
    let wish = Wish {
        sender: work.sender.identity.name(),
        endpoint: known
            .as_ref()
            .filter(|place| place.context.is_some() || place.task.is_some())
            .map(|place| &*place.endpoint),
        is_bound: work.is_bound(),
        version: known.as_ref().map_or(work.version.as_deref(), |place| place.version.as_deref()),
        lot: pool.has_versions().then(|| lot(context.headers, work)).flatten(),
        tried: &work.tried,
        // What is sent with no time left is paid for in vain.
        patience: work.time_left(policy) / 2,
    };
    let seated = exchange.wait_if_need_be(pin!(pool.seat(wish))).await?;
    let (member, _seat) = seated.map_err(|cause| match cause {
        NoSeat::Out => Error::Out(Arc::clone(&work.target.agent)),
        NoSeat::Full => Error::Busy(Arc::clone(&work.target.agent)),
    })?;
    let (link, version) = (&*member.site.link, member.site.version.as_deref().map(str::to_owned));
    exchange.note_endpoint(member.site.version.clone(), attempt.prepared.schema_version);
    attempt.place = Place { endpoint: member.id.clone(), version, ..known.unwrap_or_default() };
    attempt.member = Some(member);

    // A resent request's headers are rebuilt from the policy's rules, whose values may be secret.
    let mut headers = match context.on_behalf_of {
        Some(_) => link.headers(&HeaderMap::new()),
        None => link.headers(context.headers),
    };
    headers.extend(exchange.id().parse().map(|id| (REQUEST_ID, id)));
    headers.extend(
        attempt.prepared.schema_version.and_then(|name| Some((SCHEMA_VERSION, name.parse().ok()?))),
    );
    attempt.span.inject(&mut headers);
    let _rooted = match attempt.agent.calls_others && work.kind != Kind::Judge {
        true => Box::pin(add_call_path(context, work, exchange.id(), &mut headers)).await,
        false => None,
    };

    let mut timeouts = Timeouts { total: work.time_left(policy), ..attempt.agent.timeouts };
    if work.sender.is_task && !work.request.chat.stream {
        // Long work is what tasks are for, and a whole answer starts only when that is done.
        timeouts.first_byte = timeouts.total;
    }
    let line = Line { timeouts, ..context.gateway.scout.line(policy, attempt.agent) };
    let mut call = Call { attempt, line, headers, listener, exchange };
    let mut answer = match link {
        Link::OpenAi(agent) => call.openai(agent).await?,
        Link::A2a(agent) => Box::pin(call.a2a(agent, context.headers)).await?,
        Link::Mcp(server) => Box::pin(call.mcp(server)).await?,
    };
    if let Answer::Ended(ending @ Ending { state: State::Failed, .. }, result) = &mut answer {
        *ending = Ending::text(State::Failed, link.blank_out(&text_of(&ending.parts)));
        *result = result.take().and_then(|result| link.blank_out(&result.to_string()).parse().ok());
    }
    Ok(answer)
}

impl Call<'_, '_, '_> {
    fn blame(&self, error: AgentError) -> Error {
        let agent = self.attempt.agent;
        Error::Agent { name: Arc::clone(agent.name()), protocol: agent.protocol, error }
    }

    async fn wait<T>(
        &mut self,
        step: impl Future<Output = Result<T, AgentError>>,
    ) -> Result<T, Error> {
        self.exchange.wait(step).await?.map_err(|error| self.blame(error))
    }

    /// Must succeed before the request is sent.
    async fn open(&mut self, has_tasks: bool) -> Result<(), Error> {
        self.commit().await?;
        self.attempt.open()?;
        if self.attempt.work.request.chat.stream {
            self.exchange.keep_alive();
        }
        self.listener.begin(has_tasks, self.exchange).await
    }

    async fn commit(&mut self) -> Result<(), Error> {
        match self.attempt.work.sender.is_task {
            true => self.listener.commit(&self.attempt.work.target, &self.attempt.place).await,
            false => Ok(()),
        }
    }

    /// Whether the answer waits until its schema has passed it.
    fn is_held_back(&self) -> bool {
        self.attempt.prepared.output_schema.is_some()
    }

    /// Passes on news of the answer to a caller that streams.
    async fn relay(&mut self, event: Event) -> Result<(), Error> {
        let is_output = matches!(event, Event::Part(_));
        if !self.attempt.work.request.chat.stream || (is_output && self.is_held_back()) {
            return Ok(());
        }
        self.attempt.has_spoken |= is_output;
        self.listener.hear(event, self.exchange).await
    }

    fn check(&self, ending: &Ending) -> Result<(), Error> {
        check_against(self.attempt.prepared.output_schema, &self.attempt.work.target, ending)
    }

    /// Checks a whole answer, and streams it unless `is_streamed` says that it has been.
    async fn release(&mut self, ending: &Ending, is_streamed: bool) -> Result<(), Error> {
        self.check(ending)?;
        let is_due = ending.state != State::Failed && (self.is_held_back() || !is_streamed);
        if is_due && self.attempt.work.request.chat.stream {
            self.attempt.has_spoken = true;
            self.listener.hear_whole(ending, self.exchange).await?;
        }
        Ok(())
    }
}

/// What the agent wrote, or as much of it as arrived.
pub(super) fn reply_text(answer: Option<&Answer<'_>>, meter: &Meter) -> String {
    let whole = match answer {
        Some(Answer::Chat(chat::Answer::Whole(completion))) => completion_text(completion),
        Some(Answer::Ended(ending, _)) => Some(text_of(&ending.parts)),
        _ => None,
    };
    whole.unwrap_or_else(|| meter.output().to_owned())
}
