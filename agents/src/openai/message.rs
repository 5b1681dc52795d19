//! The messages of a chat request, as places in the caller's bytes.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::request::Few;
use crate::json::{self, Key};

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

/// A short id or name is within what each message is allowed for its template.
pub(super) const SHORTEST_COUNTED_FIELD: usize = 48;
pub(super) const MAX_ID_BYTES: usize = 256;
const MAX_FIELDS: usize = 64;
const TEXT_MEDIA_TYPES: [&str; 4] = ["text/", "text\\/", "application/json", "application/xml"];
/// How far into an attachment its media type is looked for.
const MEDIA_TYPE_WITHIN_BYTES: usize = 1024;

/// One message as it is on the wire.
#[derive(Default)]
pub(super) struct WireMessage<'a> {
    role: Option<&'a RawValue>,
    content: Option<&'a RawValue>,
    tool_call_id: Option<&'a RawValue>,
    /// Ollama's list of pictures.
    images: Option<&'a RawValue>,
    /// Whatever else the model may read: tool calls, reasoning, or a vendor's own fields.
    others: Vec<(PartKind, &'a RawValue)>,
}

impl<'de: 'a, 'a> Deserialize<'de> for WireMessage<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(WireMessage::default())
    }
}

impl<'de> Visitor<'de> for WireMessage<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a message object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<_, &RawValue>()? {
            match &*key {
                "role" if self.role.is_none() => self.role = Some(value),
                "content" if self.content.is_none() => self.content = Some(value),
                "role" | "content" => {
                    return Err(de::Error::custom(format_args!("duplicate field `{key}`")));
                }
                "tool_call_id" if value.get().len() <= MAX_ID_BYTES => {
                    self.tool_call_id = Some(value)
                }
                "images" if self.images.is_none() => self.images = Some(value),
                _ if value.get().len() < SHORTEST_COUNTED_FIELD => {}
                _ if self.others.len() == MAX_FIELDS => {
                    return Err(de::Error::custom("a message has too many fields"));
                }
                "audio" => self.others.push((PartKind::Audio, value)),
                _ => self.others.push((PartKind::Structure, value)),
            }
        }
        Ok(self)
    }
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
    /// A document of plain text.
    TextFile,
    /// A document, a video or any other encoded attachment.
    File,
}

/// A message's role, and which of the request's parts are its own.
#[derive(Debug, Clone)]
pub(super) struct Outline {
    pub(super) role: Role,
    parts: Range<usize>,
    tool_call_id: Option<Range<usize>>,
}

impl WireMessage<'_> {
    /// Appends this message's parts to `parts`. Odd shapes are left for the agent to judge.
    pub(super) fn outline(&self, body: &[u8], parts: &mut Vec<Part>) -> Outline {
        let first = parts.len();
        let mut add = |kind, value| parts.push(Part { kind, span: json::span(body, value) });
        match self.content {
            Some(null) if null.get() == "null" => {}
            Some(text) if text.get().starts_with('"') => add(PartKind::Text, text),
            Some(content) => match json::parsed::<Few<&RawValue>>(self.content) {
                Some(list) => list.0.into_iter().for_each(|part| classify(part, &mut add)),
                None => add(PartKind::Structure, content),
            },
            None => {}
        }
        match json::parsed::<Few<&RawValue>>(self.images) {
            Some(list) => list.0.into_iter().for_each(|image| add(PartKind::Image, image)),
            None => self.images.into_iter().for_each(|odd| add(PartKind::Structure, odd)),
        }
        self.others.iter().for_each(|(kind, value)| add(*kind, value));
        let role = match json::text_of(self.role).map(|role| role.to_ascii_lowercase()).as_deref() {
            Some("user") => Role::User,
            Some("assistant") => Role::Assistant,
            Some("tool" | "function") => Role::Tool,
            _ => Role::Other,
        };
        Outline {
            role,
            parts: first..parts.len(),
            tool_call_id: self.tool_call_id.map(|id| json::span(body, id)),
        }
    }
}

fn classify<'a>(raw: &'a RawValue, add: &mut impl FnMut(PartKind, &'a RawValue)) {
    #[derive(Deserialize)]
    struct Image {
        detail: String,
    }

    let Ok(part) = serde_json::from_str::<WirePart<'_>>(raw.get()) else {
        let is_text = raw.get().starts_with('"');
        return add(if is_text { PartKind::Text } else { PartKind::Structure }, raw);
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
        Some("file" | "input_file" | "document" | "video_url" | "video") => {
            let head = &raw.get()[..raw.get().floor_char_boundary(MEDIA_TYPE_WITHIN_BYTES)];
            let is_text = TEXT_MEDIA_TYPES.iter().any(|kind| head.contains(kind));
            if is_text { PartKind::TextFile } else { PartKind::File }
        }
        _ => match part.text.or(part.refusal) {
            Some(text) if text.get().starts_with('"') => return add(PartKind::Text, text),
            _ => return add(PartKind::Structure, raw),
        },
    };
    add(kind, raw);
    // A server that ignores the type would read this instead.
    part.text.into_iter().for_each(|text| add(PartKind::Structure, text));
}

/// One message of a request.
#[derive(Debug, Clone, Copy)]
pub struct Message<'a> {
    /// Who wrote it.
    pub role: Role,
    body: &'a [u8],
    parts: &'a [Part],
    tool_call_id: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    pub(super) fn new(outline: &Outline, body: &'a [u8], parts: &'a [Part]) -> Self {
        Self {
            role: outline.role,
            body,
            parts: &parts[outline.parts.clone()],
            tool_call_id: outline.tool_call_id.clone().map(|span| &body[span]),
        }
    }

    /// The tool call that it answers.
    pub fn tool_call_id(self) -> Option<Cow<'a, str>> {
        json::text(self.tool_call_id?)
    }

    /// Its text parts, in order.
    pub fn texts(self) -> impl Iterator<Item = Cow<'a, str>> {
        let texts = self.parts.iter().filter(|part| part.kind == PartKind::Text);
        texts.filter_map(move |part| json::text(&self.body[part.span.clone()]))
    }
}
