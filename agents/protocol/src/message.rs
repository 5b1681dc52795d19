//! The neutral form of a message. Each protocol has one codec to and from it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::value::{self, MAX_REQUEST_VALUES};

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
    /// A model's call of one of the caller's tools.
    ToolCall(ToolCall),
    /// What such a call gave.
    ToolResult(ToolResult),
    /// What a model thought before it answered.
    Reasoning(Reasoning),
    /// A model's reason for not answering.
    Refusal(String),
    /// Asks that the prompt be cached up to here. It holds the `cache_control` object.
    CacheMarker(Value),
}

/// A call of a tool. In a [`Delta`](crate::Delta), only the first piece has the id and the name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// What its result will name.
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// JSON, as the model wrote it.
    pub arguments: String,
}

/// The result of a [`ToolCall`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The id of the call.
    pub id: String,
    /// Text and files.
    pub parts: Vec<Part>,
    /// Whether the tool failed.
    pub is_error: bool,
}

/// A model's reasoning. Its provider takes it back only with the signature that it gave.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reasoning {
    /// What can be read of it.
    pub text: String,
    /// Empty if its provider signs nothing.
    pub signature: String,
    /// Whether the signature is the reasoning itself, encrypted.
    pub is_redacted: bool,
}

impl Reasoning {
    pub(crate) const OF_CALL: &str = "usher.call:";

    /// Carries the `extra_content` of the tool call that follows it. Gemini has its thought
    /// signature there, and refuses the call's result without that.
    pub(crate) fn carrying(extra_content: &Value) -> Self {
        let signature = format!("{}{extra_content}", Self::OF_CALL);
        Self { text: String::new(), signature, is_redacted: true }
    }

    /// Whether Anthropic would take it back.
    pub(crate) fn is_anthropics(&self) -> bool {
        self.is_signed() && !self.signature.starts_with(Self::OF_CALL)
    }

    /// What [`Reasoning::carrying`] was given.
    pub(crate) fn extra_content(&self) -> Option<Value> {
        serde_json::from_str(self.signature.strip_prefix(Self::OF_CALL)?).ok()
    }

    /// Reads a `thinking` or `redacted_thinking` block, the form in which every API passes one on.
    pub(crate) fn of_block(block: &Value) -> Option<Self> {
        let text = |key: &str| block[key].as_str().unwrap_or_default().to_owned();
        match block["type"].as_str()? {
            "thinking" => Some(Self {
                text: text("thinking"),
                signature: text("signature"),
                is_redacted: false,
            }),
            "redacted_thinking" => {
                Some(Self { text: String::new(), signature: text("data"), is_redacted: true })
            }
            _ => None,
        }
    }

    pub(crate) fn to_block(&self) -> Value {
        match self.is_redacted {
            true => json!({"type": "redacted_thinking", "data": self.signature}),
            false => {
                json!({"type": "thinking", "thinking": self.text, "signature": self.signature})
            }
        }
    }

    pub(crate) fn is_signed(&self) -> bool {
        !self.signature.is_empty()
    }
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

    /// OpenAI tells a PDF by its name's ending.
    pub(crate) fn name_or_usual(&self) -> Cow<'_, str> {
        let name = self.name.as_deref().unwrap_or("file");
        let lacks_ending =
            self.kind() == "application/pdf" && !name.to_lowercase().ends_with(".pdf");
        if lacks_ending { format!("{name}.pdf").into() } else { name.into() }
    }

    pub(crate) fn is_image(&self) -> bool {
        self.kind().starts_with("image/")
    }
}

impl Part {
    /// This part for a reader that takes only text. A file becomes a Markdown link.
    pub fn as_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Refusal(text) => text.into(),
            Self::Data(data) => data.to_string().into(),
            Self::File(file) => {
                let mark = if file.is_image() { "!" } else { "" };
                let label = file.name.as_deref().unwrap_or(file.kind()).replace(['[', ']'], " ");
                format!("{mark}[{label}](<{}>)", file.url()).into()
            }
            Self::ToolCall(ToolCall { name, arguments, .. }) => {
                format!("(called the tool {name}: {arguments})").into()
            }
            Self::ToolResult(result) => text_of(&result.parts).into(),
            Self::Reasoning(_) | Self::CacheMarker(_) => "".into(),
        }
    }

    /// Whether every protocol can carry it. The other kinds exist only in model APIs.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Data(_) | Self::File(_))
    }

    /// The plain parts that stand for this one.
    pub(crate) fn into_plain(self) -> Vec<Self> {
        match self {
            Self::Text(_) | Self::Data(_) | Self::File(_) => vec![self],
            // Without the call, a tool's output would answer nothing.
            Self::ToolCall(_) | Self::Refusal(_) => vec![Self::Text(self.as_text().into_owned())],
            Self::ToolResult(result) => result.parts.into_iter().filter(Self::is_plain).collect(),
            Self::Reasoning(_) | Self::CacheMarker(_) => Vec::new(),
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

/// The plain ones of `parts`, for a reader that takes only text.
pub fn text_of(parts: &[Part]) -> String {
    parts.iter().filter(|part| part.is_plain()).map(Part::as_text).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn first_data(parts: &[Part]) -> Option<&Value> {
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

/// Who wrote a message.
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
pub struct Message {
    /// Who wrote it.
    pub speaker: Speaker,
    /// What it says.
    pub parts: Vec<Part>,
}

impl Message {
    /// A message of the end user.
    pub fn user(parts: Vec<Part>) -> Self {
        Self { speaker: Speaker::User, parts }
    }

    /// Instructions for the agent.
    pub fn system(text: impl Into<String>) -> Self {
        Self { speaker: Speaker::System, parts: vec![Part::Text(text.into())] }
    }
}
