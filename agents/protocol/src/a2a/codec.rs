//! A2A's messages, to and from the neutral form.

use serde_json::{Value, json};

use crate::message::{File, Message, Part, Source, Speaker};
use crate::value::Edit;

/// The role of a caller's message.
pub const USER: &str = "ROLE_USER";
/// The role of an agent's message.
pub const AGENT: &str = "ROLE_AGENT";
/// How Google's ADK, kagent and others mark a model's reasoning, in a part's metadata.
const THOUGHT_MARKS: [&str; 3] = ["adk_thought", "kagent_thought", "thought"];

/// The parts of a message or an artifact, or `None` for one that holds nothing that A2A defines.
pub fn read_parts(holder: &Value) -> impl Iterator<Item = Option<Part>> {
    holder.each("parts").iter().map(read_part)
}

/// The same for an agent's answer, without its reasoning and its empty parts.
pub(super) fn read_answer(holder: &Value) -> impl Iterator<Item = Option<Part>> {
    let is_thought = |part: &Value| THOUGHT_MARKS.iter().any(|mark| part["metadata"][mark] == true);
    let is_label = |key: &String| ["filename", "mediaType", "metadata"].contains(&key.as_str());
    let is_empty = move |part: &Value| part.as_object().is_some_and(|p| p.keys().all(is_label));
    let parts = holder.each("parts").iter();
    parts.filter(move |part| !is_thought(part) && !is_empty(part)).map(read_part)
}

fn read_part(part: &Value) -> Option<Part> {
    let text = |key: &str| part[key].as_str().map(str::to_owned);
    let file = |source| Part::File(File::new(source, &part["mediaType"], &part["filename"]));
    let source = || text("raw").map(Source::Base64).or_else(|| text("url").map(Source::Url));
    let data = || part.get("data").cloned().map(Part::Data);
    text("text").map(Part::Text).or_else(|| source().map(file)).or_else(data)
}

/// One part, as A2A has it.
pub fn write_part(part: &Part) -> Value {
    match part {
        Part::Data(data) => json!({"data": data}),
        Part::File(file) => {
            let mut part = match &file.source {
                Source::Base64(bytes) => json!({"raw": bytes}),
                Source::Url(url) => json!({"url": url}),
            };
            part.set("mediaType", file.media_type.as_deref());
            part.set("filename", file.name.as_deref());
            part
        }
        _ => json!({"text": part.as_text()}),
    }
}

/// A message from `role`.
pub fn message(id: &str, role: &str, parts: &[Part]) -> Value {
    json!({"messageId": id, "role": role, "parts": parts.iter().map(write_part).collect::<Value>()})
}

/// Earlier turns as parts to put before a new message, since A2A has no other place for them.
pub fn transcript(turns: &[Message]) -> Vec<Part> {
    let mut parts = Vec::new();
    for turn in turns.iter().filter(|turn| !turn.parts.is_empty()) {
        let label = match turn.speaker {
            Speaker::System => "System:",
            Speaker::User => "User:",
            Speaker::Agent => "Agent:",
            Speaker::Tool => "Tool output:",
        };
        Part::Text(label.to_owned()).append_to(&mut parts);
        for part in &turn.parts {
            match part {
                Part::File(_) => parts.push(part.clone()),
                _ => Part::Text(format!(" {}", part.as_text())).append_to(&mut parts),
            }
        }
        Part::Text("\n\n".to_owned()).append_to(&mut parts);
    }
    if !parts.is_empty() {
        Part::Text("User: ".to_owned()).append_to(&mut parts);
    }
    parts
}
