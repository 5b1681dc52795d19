//! A request in any protocol, as the path needs it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use usher_agents::message::{Part, Speaker, Turn};
use usher_agents::openai::ChatRequest;
use usher_agents::{Protocol, a2a};

use super::prepare::CALL_TOOL;
use super::routing::Hints;
use super::{Context, Error, Place, Thread, ThreadName};
use crate::snapshot::Snapshot;

pub(crate) struct Request {
    /// What routing reads, and what an OpenAI agent gets. For an OpenAI caller, its own bytes.
    pub(crate) chat: ChatRequest,
    /// The same in the neutral form, unless the caller speaks OpenAI chat.
    turns: Option<Vec<Turn>>,
    /// What an agent of the caller's own protocol gets.
    pub(crate) native: Native,
    /// The conversation that the caller named.
    pub(crate) thread: Option<Thread>,
    /// The task that this answers: whose it is, as `agent` or `agent/skill`, and where.
    pub(crate) resumes: Option<(String, Place)>,
    pub(crate) hints: Hints,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Native {
    Chat,
    A2a {
        params: Value,
        /// Whether the caller waits for the end, in one reply.
        #[serde(skip)]
        blocks: bool,
        /// The tasks that it refers to: each one's agent, and that agent's id for it.
        references: Vec<(String, String)>,
    },
    /// MCP's `ask` or a workflow's step, which no agent takes as it is.
    Ask,
    Mcp {
        /// Only a tool's call is ever stored.
        #[serde(skip, default = "call_tool")]
        method: Method,
        params: Value,
        /// Whether the caller's revision has `input_required` results.
        #[serde(skip)]
        is_modern: bool,
    },
}

/// Named, or serde would take it for a borrow of its input.
type Method = &'static str;

fn call_tool() -> Method {
    CALL_TOOL
}

/// A request as a task stores it. Nothing is in it twice.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    native: Native,
    /// A chat request's body.
    chat: Option<String>,
    /// Those that `native` does not hold.
    turns: Vec<Turn>,
    model: Option<String>,
    stream: bool,
    resumes: Option<(String, Place)>,
}

impl Order {
    pub(crate) fn of(request: &Request) -> Self {
        let turns = request.kept_turns().unwrap_or_default();
        let is_last_native = matches!(request.native, Native::A2a { .. } | Native::Mcp { .. });
        let body = || String::from_utf8_lossy(request.chat.body()).into_owned();
        Self {
            native: request.native.clone(),
            chat: request.turns.is_none().then(body),
            turns: turns[..turns.len().saturating_sub(is_last_native.into())].to_vec(),
            model: request.chat.model.clone(),
            stream: request.chat.stream,
            resumes: request.resumes.clone(),
        }
    }

    pub(crate) fn into_request(self) -> Result<Request, Error> {
        let Self { native, chat, mut turns, model, stream, resumes } = self;
        if let Some(body) = chat {
            return Ok(Request { resumes, ..Request::chat(ChatRequest::decode(body.into())?) });
        }
        let parts = match &native {
            Native::A2a { params, .. } => {
                Some(a2a::read_parts(&params["message"]).flatten().collect())
            }
            Native::Mcp { params, .. } => Some(vec![arguments_of(params)]),
            Native::Chat | Native::Ask => None,
        };
        turns.extend(parts.map(|parts| Turn { speaker: Speaker::User, parts }));
        let chat = ChatRequest::from_turns(&turns, model.as_deref().unwrap_or("auto"), stream)?;
        Ok(Request { turns: Some(turns), native, resumes, ..Request::chat(chat) })
    }
}

/// What an MCP request is routed and estimated by.
pub(crate) fn arguments_of(params: &Value) -> Part {
    Part::Data(params.get("arguments").cloned().unwrap_or_else(|| json!({})))
}

impl Request {
    pub(crate) fn chat(chat: ChatRequest) -> Self {
        let hints = Hints::default();
        Self { chat, turns: None, native: Native::Chat, thread: None, resumes: None, hints }
    }

    pub(super) fn with_hints(self, hints: Hints) -> Self {
        Self { hints, ..self }
    }

    /// A message of `parts` after what `thread` has kept, for `target` or else to be routed.
    pub(crate) fn message(
        parts: Vec<Part>,
        target: Option<&str>,
        stream: bool,
        native: Native,
        thread: Option<Thread>,
    ) -> Result<Self, Error> {
        let mut turns = thread.as_ref().map(|thread| thread.history().to_vec()).unwrap_or_default();
        turns.push(Turn { speaker: Speaker::User, parts });
        let chat = ChatRequest::from_turns(&turns, target.unwrap_or("auto"), stream)?;
        Ok(Self { turns: Some(turns), native, thread, ..Self::chat(chat) })
    }

    /// Has this answer its conversation's open question, for a caller that knows of no tasks.
    pub(crate) fn answering(self, snapshot: &Snapshot) -> Self {
        let question = self.thread.as_ref().and_then(Thread::question);
        Self {
            resumes: question.filter(|(asker, place)| match place.kept {
                Some(_) => snapshot.target(asker).is_some(),
                None => snapshot.member(asker, &place.endpoint).is_some(),
            }),
            ..self
        }
    }

    /// Has this answer the question of that agent, at that place.
    pub(crate) fn resuming(self, asker: (String, Place)) -> Self {
        Self { resumes: Some(asker), ..self }
    }

    /// Puts it back in its conversation, as that is now.
    pub(crate) async fn rejoin(
        &mut self,
        context: Context<'_>,
        name: &ThreadName,
    ) -> Result<(), Error> {
        self.thread = Some(name.read(context).await?);
        Ok(())
    }

    /// The last user message, files included.
    pub(crate) fn input(&self) -> Result<Vec<Part>, Error> {
        let turns = self.turns(Protocol::Workflow)?;
        let last = turns.iter().rfind(|turn| turn.speaker == Speaker::User);
        Ok(last.map(|turn| turn.parts.clone()).unwrap_or_default())
    }

    /// The new turn, unless the caller speaks chat and so keeps the conversation itself.
    pub(super) fn last_parts(&self) -> &[Part] {
        self.kept_turns().and_then(<[Turn]>::last).map_or(&[], |turn| &turn.parts)
    }

    /// The conversation, if the caller sent only its last turn.
    pub(super) fn kept_turns(&self) -> Option<&[Turn]> {
        self.turns.as_deref()
    }

    pub(super) fn turns(&self, reader: Protocol) -> Result<Cow<'_, [Turn]>, Error> {
        Ok(match &self.turns {
            Some(turns) => turns.into(),
            None => self.chat.turns(reader)?.into(),
        })
    }

    /// Where `agent` has this request's task, or else its conversation.
    pub(super) fn place(&self, agent: &str) -> Option<Cow<'_, Place>> {
        match &self.resumes {
            Some((target, place)) if target.split('/').next() == Some(agent) => {
                Some(Cow::Borrowed(place))
            }
            _ => self.thread.as_ref()?.place(agent).map(Cow::Owned),
        }
    }
}
