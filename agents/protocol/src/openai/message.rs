//! Indexes the messages of a chat request.

use std::fmt;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::index::{MAX_ID_BYTES, PieceKind, SHORTEST_COUNTED_FIELD, TEXT_MEDIA_TYPES};
use crate::json::{self, Key};
use crate::json_body::Few;
use crate::{Index, Speaker};

const MAX_FIELDS: usize = 64;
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
    others: Vec<(PieceKind, &'a RawValue)>,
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
                "audio" => self.others.push((PieceKind::Audio, value)),
                _ => self.others.push((PieceKind::Structure, value)),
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

impl WireMessage<'_> {
    /// Odd shapes are left for the agent to judge.
    pub(super) fn add_to(&self, index: &mut Index, body: &[u8]) {
        add_content(self.content, index, body);
        let mut add = |kind, value| index.add(kind, json::span(body, value));
        match json::parsed::<Few<&RawValue>>(self.images) {
            Some(list) => list.0.into_iter().for_each(|image| add(PieceKind::Image, image)),
            None => self.images.into_iter().for_each(|odd| add(PieceKind::Structure, odd)),
        }
        self.others.iter().for_each(|(kind, value)| add(*kind, value));
        let speaker = speaker_of(&json::text_of(self.role).unwrap_or_default());
        index.end_message(speaker, self.tool_call_id.map(|id| json::span(body, id)));
    }
}

/// Adds a text, or a list of parts.
pub(super) fn add_content(content: Option<&RawValue>, index: &mut Index, body: &[u8]) {
    let mut add = |kind, value| index.add(kind, json::span(body, value));
    match content {
        Some(null) if null.get() == "null" => {}
        Some(text) if text.get().starts_with('"') => add(PieceKind::Text, text),
        Some(other) => match json::parsed::<Few<&RawValue>>(content) {
            Some(list) => list.0.into_iter().for_each(|part| classify(part, &mut add)),
            None => add(PieceKind::Structure, other),
        },
        None => {}
    }
}

pub(super) fn speaker_of(role: &str) -> Speaker {
    match role.to_ascii_lowercase().as_str() {
        "user" => Speaker::User,
        "assistant" => Speaker::Agent,
        "system" | "developer" => Speaker::System,
        // A role that Usher does not know must not speak with the system's authority.
        _ => Speaker::Tool,
    }
}

fn classify<'a>(raw: &'a RawValue, add: &mut impl FnMut(PieceKind, &'a RawValue)) {
    #[derive(Deserialize)]
    struct Image {
        detail: String,
    }

    let Ok(part) = serde_json::from_str::<WirePart<'_>>(raw.get()) else {
        let is_text = raw.get().starts_with('"');
        return add(if is_text { PieceKind::Text } else { PieceKind::Structure }, raw);
    };
    let kind = match json::text_of(part.kind).as_deref() {
        Some("image_url" | "image" | "input_image") => {
            let image =
                part.image_url.and_then(|raw| serde_json::from_str::<Image>(raw.get()).ok());
            match image {
                Some(image) if image.detail == "low" => PieceKind::LowDetailImage,
                _ => PieceKind::Image,
            }
        }
        Some("input_audio" | "audio_url") => PieceKind::Audio,
        Some("file" | "input_file" | "document" | "video_url" | "video") => {
            let head = &raw.get()[..raw.get().floor_char_boundary(MEDIA_TYPE_WITHIN_BYTES)];
            let is_text = TEXT_MEDIA_TYPES.iter().any(|kind| head.contains(kind));
            if is_text { PieceKind::TextFile } else { PieceKind::File }
        }
        _ => match part.text.or(part.refusal) {
            Some(text) if text.get().starts_with('"') => return add(PieceKind::Text, text),
            _ => return add(PieceKind::Structure, raw),
        },
    };
    add(kind, raw);
    // A server that ignores the type would read this instead.
    part.text.into_iter().for_each(|text| add(PieceKind::Structure, text));
}
