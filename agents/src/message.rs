//! The neutral form of a message and its answer. Each protocol has one codec to and from it.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::value::{self, MAX_ANSWER_VALUES, MAX_REQUEST_VALUES};

/// What a caller or an agent speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI chat completions.
    OpenAi,
    /// Agent2Agent.
    A2a,
    /// The Model Context Protocol.
    Mcp,
    /// None: the agent is a graph of calls to others, which the gateway makes itself.
    Workflow,
}

impl Protocol {
    /// Whether its agents tell their own skills, and seldom their usage.
    pub fn describes_itself(self) -> bool {
        matches!(self, Self::A2a | Self::Mcp)
    }

    /// Its key in the policy.
    pub fn key(self) -> &'static str {
        match self {
            Self::OpenAi => "openai",
            Self::A2a => "a2a",
            Self::Mcp => "mcp",
            Self::Workflow => "workflow",
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenAi => "OpenAI chat",
            Self::A2a => "A2A",
            Self::Mcp => "MCP",
            Self::Workflow => "Usher workflow",
        })
    }
}

/// One piece of a message. Stored conversations hold these as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// Text.
    Text(String),
    /// Structured data.
    Data(Value),
    /// A picture, a sound or a document.
    File(File),
}

/// An attachment.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct File {
    /// Where its bytes are.
    pub source: Source,
    /// Its type, such as `image/png`.
    pub media_type: Option<String>,
    /// Its name.
    pub name: Option<String>,
}

/// Where a file's bytes are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// Here.
    Base64(String),
    /// Elsewhere. Usher never fetches it.
    Url(String),
}

impl File {
    pub(crate) fn new(source: Source, media_type: &Value, name: &Value) -> Self {
        let [media_type, name] = [media_type, name].map(|text| text.as_str().map(str::to_owned));
        Self { source, media_type, name }
    }

    /// A file from a URL, which may be a `data:` URL.
    pub(crate) fn at(url: &str) -> Self {
        let (media_type, source) =
            match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((kind, bytes)) => (Some(kind.to_owned()), Source::Base64(bytes.to_owned())),
                None => (None, Source::Url(url.to_owned())),
            };
        Self { source, media_type, name: None }
    }

    pub(crate) fn url(&self) -> Cow<'_, str> {
        match &self.source {
            Source::Url(url) => url.into(),
            Source::Base64(bytes) => format!("data:{};base64,{bytes}", self.kind()).into(),
        }
    }

    pub(crate) fn kind(&self) -> &str {
        self.media_type.as_deref().unwrap_or("application/octet-stream")
    }

    pub(crate) fn is_image(&self) -> bool {
        self.kind().starts_with("image/")
    }
}

impl Part {
    /// This part for a reader that takes only text. A file becomes a Markdown link.
    pub fn as_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Data(data) => data.to_string().into(),
            Self::File(file) => {
                let mark = if file.is_image() { "!" } else { "" };
                let label = file.name.as_deref().unwrap_or(file.kind()).replace(['[', ']'], " ");
                format!("{mark}[{label}](<{}>)", file.url()).into()
            }
        }
    }

    /// Adds this to the end of `parts`. A piece of text continues the text before it.
    pub fn append_to(self, parts: &mut Vec<Self>) {
        match (parts.last_mut(), self) {
            (Some(Self::Text(text)), Self::Text(more)) => text.push_str(&more),
            (_, part) => parts.push(part),
        }
    }
}

/// `parts` for a reader that takes only text.
pub fn text_of(parts: &[Part]) -> String {
    parts.iter().map(Part::as_text).collect::<Vec<_>>().join("\n\n")
}

fn first_data(parts: &[Part]) -> Option<&Value> {
    parts.iter().find_map(|part| match part {
        Part::Data(data) => Some(data),
        _ => None,
    })
}

/// The first data part, or else the text read as JSON.
pub fn data_of(parts: &[Part]) -> Option<Cow<'_, Value>> {
    let given = first_data(parts).map(Cow::Borrowed);
    given.or_else(|| {
        value::parse(text_of(parts).as_bytes(), MAX_REQUEST_VALUES).ok().map(Cow::Owned)
    })
}

/// Who wrote a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    /// Whoever set the conversation up.
    System,
    /// The end user.
    User,
    /// An agent.
    Agent,
    /// A tool, answering an agent's call.
    Tool,
}

/// One message of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Who wrote it.
    pub speaker: Speaker,
    /// What it says.
    pub parts: Vec<Part>,
}

/// News of an answer that is under way.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// More of the answer.
    Part(Part),
    /// A word on how the work is going, which is no part of the answer.
    Progress(String),
}

/// How an agent left a turn.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    /// It answered.
    #[default]
    Completed,
    /// It asked a question, and waits for the next turn.
    InputRequired,
    /// It could not, or would not, do the work.
    Failed,
}

/// The whole of an agent's answer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Ending {
    /// How it ended.
    pub state: State,
    /// The answer, the question or the cause of the failure.
    pub parts: Vec<Part>,
    /// The same answer as data, where the agent gave it in both forms.
    pub data: Option<Value>,
}

impl Ending {
    /// An answer in words.
    pub fn text(state: State, text: impl Into<String>) -> Self {
        Self { state, parts: vec![Part::Text(text.into())], data: None }
    }

    /// A finished answer.
    pub fn of(parts: Vec<Part>) -> Self {
        Self { parts, ..Self::default() }
    }

    /// Its data, if it came as data.
    pub fn given_data(&self) -> Option<&Value> {
        self.data.as_ref().or_else(|| first_data(&self.parts))
    }

    /// Its data, or else its text read as JSON. A model often puts that in a code fence.
    pub fn read_data(&self) -> Option<Cow<'_, Value>> {
        self.given_data().map(Cow::Borrowed).or_else(|| {
            let text = text_of(&self.parts);
            let read = |json: &str| value::parse(json.as_bytes(), MAX_ANSWER_VALUES).ok();
            let fenced = || read(text.split("```").nth(1)?.split_once('\n')?.1);
            read(&text).or_else(fenced).map(Cow::Owned)
        })
    }
}
