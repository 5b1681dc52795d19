//! The messages of a chat request, as places in the caller's bytes.

use std::borrow::Cow;
use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::json;

/// Who wrote a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The end user.
    User,
    /// An agent, in an earlier turn.
    Assistant,
    /// A tool, answering an agent's call.
    Tool,
    /// `system`, `developer`, or a role that only the agent knows.
    Other,
}

/// One message as it is on the wire.
#[derive(Deserialize)]
#[serde(expecting = "a message object")]
pub(super) struct WireMessage<'a> {
    #[serde(borrow)]
    role: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct WirePart<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    refusal: Option<&'a RawValue>,
    #[serde(borrow)]
    image_url: Option<&'a RawValue>,
}

#[derive(Debug, Clone)]
pub(super) struct Part {
    pub(super) kind: PartKind,
    pub(super) span: Range<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum PartKind {
    /// A JSON string.
    Text,
    /// JSON that the model reads, such as tool calls.
    Structure,
    Image,
    LowDetailImage,
    Audio,
    /// A document, a video or any other encoded attachment.
    File,
}

/// A message's role, and which of the request's parts are its own.
#[derive(Debug, Clone)]
pub(super) struct Outline {
    role: Role,
    parts: Range<usize>,
}

impl WireMessage<'_> {
    /// Appends this message's parts to `parts`. Odd shapes are left for the agent to judge.
    pub(super) fn outline(&self, body: &[u8], parts: &mut Vec<Part>) -> Outline {
        let first = parts.len();
        let mut add = |kind, value| parts.push(Part { kind, span: json::span(body, value) });
        match self.content {
            Some(text) if text.get().starts_with('"') => add(PartKind::Text, text),
            Some(content) => {
                match serde_json::from_str::<super::request::Few<&RawValue>>(content.get()) {
                    Ok(list) => {
                        list.0.into_iter().map(classify).for_each(|(kind, part)| add(kind, part))
                    }
                    Err(_) => add(PartKind::Structure, content),
                }
            }
            None => {}
        }
        if let Some(calls) = self.tool_calls {
            add(PartKind::Structure, calls);
        }
        let role = match json::text_of(self.role).as_deref() {
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("tool" | "function") => Role::Tool,
            _ => Role::Other,
        };
        Outline { role, parts: first..parts.len() }
    }
}

fn classify(raw: &RawValue) -> (PartKind, &RawValue) {
    #[derive(Deserialize)]
    struct Image {
        detail: String,
    }

    let Ok(part) = serde_json::from_str::<WirePart<'_>>(raw.get()) else {
        let is_text = raw.get().starts_with('"');
        return (if is_text { PartKind::Text } else { PartKind::Structure }, raw);
    };
    let kind = match json::text_of(part.kind).as_deref() {
        Some("image_url" | "image" | "input_image") => {
            let image =
                part.image_url.and_then(|raw| serde_json::from_str::<Image>(raw.get()).ok());
            match image {
                Some(image) if image.detail == "low" => PartKind::LowDetailImage,
                _ => PartKind::Image,
            }
        }
        Some("input_audio" | "audio_url") => PartKind::Audio,
        Some("file" | "input_file" | "document" | "video_url" | "video") => PartKind::File,
        _ => match part.text.or(part.refusal) {
            Some(text) if text.get().starts_with('"') => return (PartKind::Text, text),
            _ => PartKind::Structure,
        },
    };
    (kind, raw)
}

/// One message of a request.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    /// Who wrote it.
    pub role: Role,
    body: &'a [u8],
    parts: &'a [Part],
}

impl<'a> Message<'a> {
    pub(super) fn new(outline: &Outline, body: &'a [u8], parts: &'a [Part]) -> Self {
        Self { role: outline.role, body, parts: &parts[outline.parts.clone()] }
    }

    /// Its text parts, in order.
    pub fn texts(self) -> impl Iterator<Item = Cow<'a, str>> {
        let texts = self.parts.iter().filter(|part| part.kind == PartKind::Text);
        texts.filter_map(move |part| json::text(&self.body[part.span.clone()]))
    }
}
