//! A request in any protocol, as the path needs it.

use std::borrow::Cow;

use serde_json::Value;
use usher_agents::Protocol;
use usher_agents::message::{Part, Speaker, Turn};
use usher_agents::openai::ChatRequest;

use super::{Error, Place, Thread};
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
}

pub(crate) enum Native {
    Chat,
    A2a {
        params: Value,
        /// Whether the caller waits for the end, in one reply.
        blocks: bool,
        /// The tasks that it refers to: each one's agent, and that agent's id for it.
        references: Vec<(String, String)>,
    },
    /// MCP's `ask`, which no agent takes as it is.
    Ask,
    Mcp {
        method: &'static str,
        params: Value,
        /// Whether the caller's revision has `input_required` results.
        is_modern: bool,
    },
}

impl Request {
    pub(crate) fn chat(chat: ChatRequest) -> Self {
        Self { chat, turns: None, native: Native::Chat, thread: None, resumes: None }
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
        Ok(Self { chat, turns: Some(turns), native, thread, resumes: None })
    }

    /// Has this answer its conversation's open question, for a caller that knows of no tasks.
    pub(crate) fn answering(self, snapshot: &Snapshot) -> Self {
        let question = self.thread.as_ref().and_then(Thread::question);
        Self {
            resumes: question
                .filter(|(asker, place)| snapshot.member(asker, &place.endpoint).is_some()),
            ..self
        }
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
