//! A Messages request's bytes: what Usher reads of them, and what it changes.

use bytes::Bytes;
use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Messages;
use crate::index::{MAX_ID_BYTES, PieceKind};
use crate::json_body::{Few, must_be, without_byte_order_mark};
use crate::value::{self, Edit, MAX_REQUEST_VALUES};
use crate::{Index, InvalidRequest, JsonBody, Reasoning, Request, Speaker, Wire, json};

/// As at Anthropic.
const MAX_USER_BYTES: usize = 512;
/// The top-level fields that Usher reads or rewrites, besides `messages`.
const FIELDS: [&str; 6] = ["model", "stream", "max_tokens", "metadata", "system", "tools"];

type Field<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"), expecting = "a message object")]
struct WireMessage<'a> {
    role: Field<'a>,
    content: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct WireBlock<'a> {
    #[serde(rename = "type")]
    kind: Field<'a>,
    text: Field<'a>,
    source: Field<'a>,
    tool_use_id: Field<'a>,
    content: Field<'a>,
}

impl<'a> WireBlock<'a> {
    /// Odd shapes are left for the agent to judge.
    fn of(raw: &'a RawValue) -> Self {
        json::parsed(Some(raw)).unwrap_or_default()
    }

    fn is(&self, kind: &str) -> bool {
        json::text_of(self.kind).is_some_and(|own| own == kind)
    }

    /// Its kind, and the JSON that counts.
    fn piece(&self, raw: &'a RawValue) -> (PieceKind, &'a RawValue) {
        let is_encoded = |source: Self| !source.is("text") && !source.is("content");
        match (self.text, self.source) {
            _ if raw.get().starts_with('"') => (PieceKind::Text, raw),
            (Some(text), _) if self.is("text") && text.get().starts_with('"') => {
                (PieceKind::Text, text)
            }
            _ if self.is("image") => (PieceKind::Image, raw),
            (_, Some(source)) if self.is("document") && is_encoded(Self::of(source)) => {
                (PieceKind::File, raw)
            }
            _ => (PieceKind::Structure, raw),
        }
    }
}

fn blocks_of(content: Field<'_>) -> impl Iterator<Item = (WireBlock<'_>, &RawValue)> {
    let listed = json::parsed::<Few<&RawValue>>(content).map(|list| list.0);
    let blocks = listed.unwrap_or_else(|| content.into_iter().collect());
    blocks.into_iter().map(|raw| (WireBlock::of(raw), raw))
}

pub(super) fn speaker_of(role: &str) -> Speaker {
    match role {
        "user" => Speaker::User,
        "assistant" => Speaker::Agent,
        "system" => Speaker::System,
        // A role that Usher does not know must not speak with the system's authority.
        _ => Speaker::Tool,
    }
}

impl WireMessage<'_> {
    /// Tools' results come in the user's role, but are no turn of the user's.
    fn add_to(&self, index: &mut Index, body: &[u8]) -> Result<(), InvalidRequest> {
        let (results, others): (Vec<_>, Vec<_>) =
            blocks_of(self.content).partition(|(block, _)| block.is("tool_result"));
        let add = |index: &mut Index, (block, raw): &(WireBlock<'_>, &RawValue)| {
            let (kind, counted) = block.piece(raw);
            index.add(kind, json::span(body, counted));
        };
        for (result, _) in &results {
            blocks_of(result.content).for_each(|block| add(index, &block));
            let id = result.tool_use_id.filter(|id| id.get().len() <= MAX_ID_BYTES);
            index.end_message(Speaker::Tool, id.map(|id| json::span(body, id)));
            index.check_size()?;
        }
        if results.is_empty() || !others.is_empty() {
            others.iter().for_each(|block| add(index, block));
            index.end_message(speaker_of(&json::text_of(self.role).unwrap_or_default()), None);
        }
        index.check_size()
    }
}

pub(super) fn decode(bytes: Bytes) -> Result<Request, InvalidRequest> {
    #[derive(Deserialize)]
    struct Metadata {
        user_id: Option<String>,
    }

    let bytes = without_byte_order_mark(bytes);
    let (body, messages) = JsonBody::read::<WireMessage<'_>>(&bytes, &FIELDS, "Messages")?;
    let mut index = Index::new(bytes.clone());
    messages.iter().try_for_each(|message| message.add_to(&mut index, &bytes))?;
    index.add_fields(&body, &["tools"], &["system"]);

    let expected = format!("an object whose `user_id` is text of at most {MAX_USER_BYTES} bytes");
    let user = body.parsed::<Metadata>("metadata", &expected)?.and_then(|given| given.user_id);
    if user.as_ref().is_some_and(|user| user.len() > MAX_USER_BYTES) {
        return Err(must_be("metadata", expected));
    }
    Ok(Request {
        model: body.text("model")?,
        stream: body.parsed("stream", "true or false")?.unwrap_or(false),
        wants_usage: true,
        output_cap: read_cap(&body)?,
        choices: 1,
        user: user.filter(|user| !user.is_empty()),
        index,
        wire: Wire::Model(&Messages, body),
        messages: Vec::new(),
    })
}

/// A cap of 0 only fills the cache.
fn read_cap(body: &JsonBody) -> Result<Option<u64>, InvalidRequest> {
    if body.value("max_tokens") == Some(b"0") { Ok(Some(0)) } else { body.count("max_tokens") }
}

fn mentions(body: &JsonBody, marks: &[&str]) -> bool {
    marks.iter().any(|mark| memmem::find(body.bytes(), mark.as_bytes()).is_some())
}

/// Also drops the unsigned reasoning of a turn that another provider's agent took, which Anthropic
/// would refuse.
pub(super) fn amend(
    body: &JsonBody,
    instructions: Option<&str>,
) -> Result<Option<Bytes>, InvalidRequest> {
    if !mentions(body, &[r#""signature":"""#, r#""signature": """#, Reasoning::OF_CALL]) {
        let system = |text| {
            let own = body.value("system").and_then(|own| serde_json::from_slice(own).ok());
            vec![("system", with_instructions(own.unwrap_or_default(), text))]
        };
        return Ok(instructions.map(|text| body.splice(system(text), None).concat().into()));
    }
    let mut tree = value::parse(body.bytes(), MAX_REQUEST_VALUES).map_err(InvalidRequest::new)?;
    for message in tree.each_mut("messages") {
        if let Some(Value::Array(blocks)) = message.get_mut("content") {
            blocks.retain(|block| Reasoning::of_block(block).is_none_or(|own| own.is_anthropics()));
        }
    }
    if let Some(Value::Array(messages)) = tree.get_mut("messages") {
        messages
            .retain(|message| message["role"] != "assistant" || message["content"] != json!([]));
    }
    if let Some(text) = instructions {
        let system = with_instructions(tree.remove("system"), text);
        tree.set("system", system);
    }
    Ok(Some(tree.to_string().into()))
}

fn with_instructions(system: Value, instructions: &str) -> Value {
    let block = |text: &str| json!({"type": "text", "text": text});
    let own = match system {
        Value::Array(blocks) => blocks,
        Value::String(text) if !text.is_empty() => vec![block(&text)],
        _ => Vec::new(),
    };
    [block(instructions)].into_iter().chain(own).collect()
}

/// Whether it lets the agent summarise the conversation first, which is billed beyond the cap.
pub(super) fn compacts(body: &JsonBody) -> bool {
    let is_compaction =
        |edit: &Value| edit.text("type").is_some_and(|kind| kind.starts_with("compact"));
    body.other_field("context_management")
        .is_some_and(|plan| plan.each("edits").iter().any(is_compaction))
}

pub(super) fn has_long_cache(body: &JsonBody) -> bool {
    fn asks(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(asks),
            Value::Object(fields) => {
                value["cache_control"]["ttl"] == "1h" || fields.values().any(asks)
            }
            _ => false,
        }
    }
    mentions(body, &[r#""1h""#, r"\u0031", r"\u0068"])
        && value::parse(body.bytes(), MAX_REQUEST_VALUES).map_or(true, |tree| asks(&tree))
}
