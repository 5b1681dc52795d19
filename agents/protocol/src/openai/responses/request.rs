//! A Responses request's bytes: what Usher reads of them, and what it changes.

use bytes::Bytes;
use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{OWN_ITEM, Responses};
use crate::index::{MAX_ID_BYTES, PieceKind};
use crate::json_body::{Few, must_be, without_byte_order_mark};
use crate::openai::message::{add_content, speaker_of};
use crate::openai::request::read_user;
use crate::value::{self, Edit, MAX_REQUEST_VALUES};
use crate::{Index, InvalidRequest, JsonBody, Request, Speaker, Surcharge, Wire, json};

/// The top-level fields that Usher reads or rewrites.
const FIELDS: [&str; 15] = [
    "model",
    "input",
    "instructions",
    "stream",
    "stream_options",
    "max_output_tokens",
    "max_tool_calls",
    "user",
    "safety_identifier",
    "tools",
    "prompt",
    "previous_response_id",
    "conversation",
    "background",
    "store",
];

type Field<'a> = Option<&'a RawValue>;

#[derive(Default, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct WireItem<'a> {
    role: Field<'a>,
    content: Field<'a>,
    call_id: Field<'a>,
    output: Field<'a>,
}

/// The items of `input`, which may be one text.
pub(super) fn items(body: &JsonBody) -> Result<Vec<&RawValue>, InvalidRequest> {
    match body.raw("input") {
        None if body.has("previous_response_id") || body.has("prompt") => Ok(Vec::new()),
        Some(text) if text.get().starts_with('"') => Ok(vec![text]),
        list => json::parsed::<Few<&RawValue>>(list)
            .map(|list| list.0)
            .ok_or_else(|| must_be("input", "a text, or a list of at most 100000 items")),
    }
}

/// Odd shapes are left for the agent to judge.
fn add_item(raw: &RawValue, index: &mut Index, body: &[u8]) {
    let item: WireItem<'_> = json::parsed(Some(raw)).unwrap_or_default();
    match (json::text_of(item.role), item.output) {
        _ if raw.get().starts_with('"') => {
            add_content(Some(raw), index, body);
            index.end_message(Speaker::User, None);
        }
        (Some(role), _) => {
            add_content(item.content, index, body);
            index.end_message(speaker_of(&role), None);
        }
        (None, Some(output)) => {
            add_content(Some(output), index, body);
            let id = item.call_id.filter(|id| id.get().len() <= MAX_ID_BYTES);
            index.end_message(Speaker::Tool, id.map(|id| json::span(body, id)));
        }
        (None, None) => {
            index.add(PieceKind::Structure, json::span(body, raw));
            index.end_message(Speaker::Agent, None);
        }
    }
}

pub(super) fn decode(bytes: Bytes) -> Result<Request, InvalidRequest> {
    let bytes = without_byte_order_mark(bytes);
    let body = JsonBody::read_fields(&bytes, &FIELDS, "Responses")?;
    if body.has("conversation") {
        let cause = "Usher keeps no `conversation`; use `previous_response_id`";
        return Err(InvalidRequest::of("conversation", cause));
    }
    let mut index = Index::new(bytes.clone());
    for item in items(&body)? {
        add_item(item, &mut index, &bytes);
        index.check_size()?;
    }
    index.add_fields(&body, &["tools"], &["instructions", "prompt"]);
    Ok(Request {
        model: body.text("model")?,
        stream: body.parsed("stream", "true or false")?.unwrap_or(false),
        wants_usage: true,
        output_cap: body.count("max_output_tokens")?,
        choices: 1,
        user: read_user(&body)?,
        index,
        wire: Wire::Model(&Responses, body),
        messages: Vec::new(),
    })
}

/// Also drops the ids and the reasoning of turns that Usher translated, which a provider would look
/// for in vain.
pub(super) fn amend(
    body: &JsonBody,
    instructions: Option<&str>,
) -> Result<Option<Bytes>, InvalidRequest> {
    let mut set = Vec::new();
    if let Some(first) = instructions {
        let own = body.text("instructions")?.map(|own| format!("\n\n{own}"));
        set.push(("instructions", format!("{first}{}", own.unwrap_or_default()).into()));
    }
    let input = body.value("input").unwrap_or_default();
    if memmem::find(input, OWN_ITEM.as_bytes()).is_some()
        && let Ok(Value::Array(mut items)) = value::parse(input, MAX_REQUEST_VALUES)
    {
        items.retain_mut(|item| {
            let is_own = item.text("id").is_some_and(|id| id.contains(OWN_ITEM));
            if is_own {
                item.remove("id");
            }
            !is_own || item["type"] != "reasoning"
        });
        set.push(("input", items.into()));
    }
    Ok((!set.is_empty()).then(|| body.splice(set, None).concat().into()))
}

pub(super) fn surcharge(body: &JsonBody) -> Option<Surcharge> {
    let fields = [
        // A stored prompt brings input and tools that Usher cannot see.
        ("prompt", body.has("prompt")),
        ("reasoning", body.tree("reasoning")["mode"] == "pro"),
        ("context_management", body.tree("context_management")[0].is_object()),
        ("prompt_cache_options", body.tree("prompt_cache_options")["ttl"] == "12h"),
    ];
    fields
        .into_iter()
        .find(|(_, costs_more)| *costs_more)
        .map(|(name, _)| Surcharge::of_price(name))
}
