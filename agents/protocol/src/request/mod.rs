//! A request in any protocol: the caller's own form, an index of it, and the neutral form on demand.

mod api;

use std::borrow::Cow;
use std::fmt::Display;

use serde_json::{Map, Value, json};

pub use self::api::{Api, ApiError, Encoder, Envelope, EventKind, Fragment, Fragments, Overrides};
use crate::hosted::{hosted_tools, max_hosted_calls};
use crate::value::{self, MAX_REQUEST_VALUES};
use crate::{
    Index, InvalidRequest, JsonBody, Message, Part, Prompt, Protocol, Speaker, Surcharge,
    Untranslatable,
};

/// A decoded request. Fields that Usher does not need stay unread, for the agent to judge.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The agent, skill or model that it names.
    pub model: Option<String>,
    /// Whether the answer is to be streamed.
    pub stream: bool,
    /// Whether the caller wants a stream to tell its usage.
    pub wants_usage: bool,
    /// The caller's own cap on each choice's output.
    pub output_cap: Option<u64>,
    /// How many choices are asked for.
    pub choices: u64,
    /// The end user that the caller names.
    pub user: Option<String>,
    /// What routing and estimates read.
    pub index: Index,
    /// What an agent of the same protocol is sent.
    pub wire: Wire,
    /// Empty for a model API, whose bytes hold the conversation.
    pub(crate) messages: Vec<Message>,
}

/// A request in its sender's own protocol.
#[derive(Debug, Clone, Default)]
pub enum Wire {
    /// It has none, since Usher wrote it: MCP's `ask`, a workflow's step or the judge's question.
    #[default]
    None,
    /// The body of a request to a model API.
    Model(&'static dyn Api, JsonBody),
    /// The body of a request for embeddings.
    Embeddings(JsonBody),
    /// The values for the templates of an `http` agent.
    Http(Value),
    /// An A2A message.
    A2a(A2aSend),
    /// An MCP request.
    Mcp(McpCall),
}

/// `SendMessage` or `SendStreamingMessage`.
#[derive(Debug, Clone, Default)]
pub struct A2aSend {
    /// Its parameters, in the shape of 1.0.
    pub params: Value,
    /// Whether the caller waits for the end, in one reply.
    pub blocks: bool,
    /// The tasks that it refers to: each one's agent, and that agent's id for it.
    pub references: Vec<(String, String)>,
}

/// A call of a tool, or a request for a prompt, a resource or a completion.
#[derive(Debug, Clone)]
pub struct McpCall {
    /// The JSON-RPC method.
    pub method: &'static str,
    /// Its parameters.
    pub params: Value,
    /// Whether the caller's revision has `input_required` results.
    pub is_modern: bool,
}

impl McpCall {
    /// The method that calls a tool.
    pub const CALL_TOOL: &str = "tools/call";

    /// A call of a tool.
    pub fn of_tool(params: Value) -> Self {
        Self { method: Self::CALL_TOOL, params, is_modern: false }
    }

    /// What it is routed, checked and estimated by.
    pub fn arguments(&self) -> Value {
        self.params.get("arguments").cloned().unwrap_or_else(|| json!({}))
    }
}

impl Request {
    /// A request for `target`, or else to be routed, from a caller that speaks no model API.
    pub fn new(messages: Vec<Message>, target: Option<&str>, stream: bool, wire: Wire) -> Self {
        Self {
            model: Some(target.unwrap_or("auto").to_owned()),
            stream,
            choices: 1,
            index: Index::of_messages(&messages),
            wire,
            messages,
            ..Self::default()
        }
    }

    /// A request of one user message, which names no agent.
    pub fn of_text(text: &str) -> Self {
        let messages = vec![Message::user(vec![Part::Text(text.to_owned())])];
        Self { model: None, ..Self::new(messages, None, false, Wire::None) }
    }

    /// This request with another conversation, for a caller that speaks no model API.
    pub fn with_messages(&self, messages: Vec<Message>, wire: Wire) -> Self {
        let model = self.model.clone();
        Self { model, output_cap: self.output_cap, ..Self::new(messages, None, self.stream, wire) }
    }

    /// The model API that its sender speaks.
    pub fn api(&self) -> Option<&'static dyn Api> {
        match self.wire {
            Wire::Model(api, _) => Some(api),
            _ => None,
        }
    }

    /// Its bytes, if it is in a model API.
    pub fn body(&self) -> Option<&JsonBody> {
        match &self.wire {
            Wire::Model(_, body) | Wire::Embeddings(body) => Some(body),
            _ => None,
        }
    }

    /// Its `metadata`, unless that is too large to be labels.
    pub fn metadata(&self) -> Map<String, Value> {
        let metadata = match &self.wire {
            Wire::Model(_, body) | Wire::Embeddings(body) => body.small_tree("metadata"),
            Wire::A2a(A2aSend { params, .. }) => {
                params.get("metadata").or(params["message"].get("metadata")).cloned()
            }
            _ => None,
        };
        match metadata {
            Some(Value::Object(fields)) => fields,
            _ => Map::new(),
        }
    }

    /// The protocol of an agent that could be sent it as it is.
    pub fn protocol(&self) -> Option<Protocol> {
        match &self.wire {
            Wire::None => None,
            Wire::Model(api, _) => Some(api.protocol()),
            Wire::Embeddings(_) => Some(Protocol::OpenAi),
            Wire::Http(_) => Some(Protocol::Http),
            Wire::A2a(_) => Some(Protocol::A2a),
            Wire::Mcp(_) => Some(Protocol::Mcp),
        }
    }

    /// Whether an agent that is sent `other` speaks just as this one's sender does.
    pub fn speaks_like(&self, other: &Self) -> bool {
        self.protocol() == other.protocol()
            && self.api().map(Api::name) == other.api().map(Api::name)
    }

    /// Whether it asks for embeddings, and not for an answer.
    pub fn is_embedding(&self) -> bool {
        matches!(self.wire, Wire::Embeddings(_))
    }

    /// Whether it is MCP, and no call of a tool.
    pub fn is_mcp_lookup(&self) -> bool {
        matches!(&self.wire, Wire::Mcp(call) if call.method != McpCall::CALL_TOOL)
    }

    /// The conversation, unless the caller speaks a model API and so keeps that itself.
    pub fn kept_messages(&self) -> Option<&[Message]> {
        self.api().is_none().then_some(&self.messages)
    }

    /// The new turn of a kept conversation.
    pub fn last_parts(&self) -> &[Part] {
        self.messages.last().map_or(&[], |message| &message.parts)
    }

    /// The neutral form. `reader` is the protocol that an error names.
    pub fn prompt(&self, reader: impl Display) -> Result<Prompt, InvalidRequest> {
        let Wire::Model(api, body) = &self.wire else {
            return Ok(Prompt { messages: self.messages.clone(), ..Prompt::default() });
        };
        if self.choices > 1 {
            return Err(Untranslatable::new("n", "an `n` above 1").refusal_for(reader));
        }
        let body = value::parse(body.bytes(), MAX_REQUEST_VALUES).map_err(|cause| {
            InvalidRequest::new(format_args!(
                "the request cannot be sent to an {reader} agent: {cause}"
            ))
        })?;
        api.read_prompt(&body).map_err(|fault| fault.refusal_for(reader))
    }

    /// The conversation, for an agent that is no model. What that cannot carry is refused.
    pub fn plain_messages(&self, reader: Protocol) -> Result<Cow<'_, [Message]>, InvalidRequest> {
        if let Some(messages) = self.kept_messages() {
            return Ok(messages.into());
        }
        let refuse =
            |param| Untranslatable::new(param, format_args!("`{param}`")).refusal_for(reader);
        if self.index.has_tools() {
            return Err(refuse("tools"));
        }
        let prompt = self.prompt(reader)?;
        if prompt.format.is_some() {
            return Err(refuse(self.api().map_or("", Api::format_field)));
        }
        let flatten = |Message { speaker, parts }| Message {
            speaker,
            parts: parts.into_iter().flat_map(Part::into_plain).collect(),
        };
        Ok(prompt.messages.into_iter().map(flatten).collect())
    }

    /// The last user message, files included, for an agent that is no model.
    pub fn last_user_parts(&self, reader: Protocol) -> Result<Vec<Part>, InvalidRequest> {
        let messages = self.plain_messages(reader)?;
        let last = messages.iter().rfind(|message| message.speaker == Speaker::User);
        Ok(last.map(|message| message.parts.clone()).unwrap_or_default())
    }

    /// This request for an agent that speaks `api`, with `instructions` before its messages.
    pub fn for_api(
        &self,
        api: &'static dyn Api,
        instructions: Option<&str>,
    ) -> Result<Cow<'_, Self>, InvalidRequest> {
        let body = match &self.wire {
            Wire::Model(own, body) if own.name() == api.name() => {
                match api.amend(body, instructions)? {
                    Some(amended) => amended,
                    None => return Ok(Cow::Borrowed(self)),
                }
            }
            _ => {
                let mut prompt = self.prompt(api.title())?;
                prompt.messages.splice(..0, instructions.map(Message::system));
                let written = api.write_prompt(&prompt, self);
                crate::value::to_bytes(&written.map_err(|fault| fault.refusal_for(api.title()))?)
            }
        };
        api.decode(body).map(Cow::Owned)
    }

    /// Another request of this one's sender, for a whole answer to `prompt`.
    pub fn with_prompt(
        &self,
        prompt: &Prompt,
        output_cap: Option<u64>,
    ) -> Result<Self, InvalidRequest> {
        let Some(api) = self.api() else {
            return Ok(Self::new(prompt.messages.clone(), None, false, Wire::None));
        };
        let settings =
            Self { model: self.model.clone(), output_cap, choices: 1, ..Self::default() };
        let written = api.write_prompt(prompt, &settings);
        api.decode(crate::value::to_bytes(
            &written.map_err(|fault| fault.refusal_for(api.title()))?,
        ))
    }

    /// See [`Api::has_long_cache`].
    pub fn has_long_cache(&self) -> bool {
        matches!(&self.wire, Wire::Model(api, body) if api.has_long_cache(body))
    }

    /// The fields that go beyond `cap` tokens a choice, or beyond the price of plain text.
    pub fn surcharges(&self, cap: u64) -> Vec<Surcharge> {
        let Some(body) = self.body() else { return Vec::new() };
        let mut found = Surcharge::common(body, &self.index, cap, self.choices);
        found.extend(self.api().and_then(|api| api.own_surcharge(body)));
        found
    }

    /// The tools that it asks its provider to run and bill, such as `web_search`.
    pub fn hosted_tools(&self) -> Vec<String> {
        self.body().filter(|_| self.index.has_tools()).map(hosted_tools).unwrap_or_default()
    }

    /// The same request with a bound on their calls, if its API has one.
    pub fn with_hosted_bound(&self, most: u64) -> Option<Self> {
        let api = self.api()?;
        let bounded = api.decode(api.bound_hosted_calls(self.body()?, most)?).ok()?;
        bounded.max_hosted_calls().map(|_| bounded)
    }

    /// How often those may be called, if it says.
    pub fn max_hosted_calls(&self) -> Option<u64> {
        max_hosted_calls(self.body()?)
    }
}
