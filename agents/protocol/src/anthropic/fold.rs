//! Makes one message of a stream's events, and events of a message.

use bytes::BytesMut;
use serde_json::{Value, json};

use super::write_event;
use crate::sse::Parser;
use crate::value::{self, Edit, MAX_ANSWER_VALUES};
use crate::{Fragment, Fragments};

/// The type of each delta that is text, its key, and the block's field that it continues.
const TEXT_DELTAS: [(&str, &str, &str); 4] = [
    ("text_delta", "text", "text"),
    ("thinking_delta", "thinking", "thinking"),
    ("signature_delta", "signature", "signature"),
    ("input_json_delta", "partial_json", "partial_json"),
];

pub(super) fn fragments(event: &Value) -> Fragments {
    let key = format!("{}/", event["index"]);
    let mut fragments = Fragments::default();
    match TEXT_DELTAS.iter().find(|(kind, ..)| event["delta"]["type"] == *kind) {
        Some((_, "signature", _)) => fragments.ended.push(key),
        Some((_, field, _)) => {
            fragments.found.push(Fragment { key, pointer: format!("/delta/{field}") })
        }
        None if event["type"] == "content_block_stop" => fragments.ended.push(key),
        None => {}
    }
    fragments
}

pub(super) fn fold(events: &[u8]) -> Value {
    let mut message = json!({});
    // No event is larger than all of them, so this cannot fail.
    drop(Parser::new(events.len()).push(events, |event| {
        add(&mut message, value::parse(event.data, MAX_ANSWER_VALUES).unwrap_or_default());
    }));
    for block in message.each_mut("content") {
        let json = block.remove("partial_json");
        if let Some(Ok(input)) =
            json.as_str().map(|json| value::parse(json.as_bytes(), MAX_ANSWER_VALUES))
        {
            block.set("input", input);
        }
    }
    message
}

fn add(message: &mut Value, mut event: Value) {
    let kind = event.remove("type");
    match kind.as_str() {
        Some("message_start") => *message = event.remove("message"),
        Some("content_block_start") => message.push("content", event.remove("content_block")),
        Some("content_block_delta") => {
            let index = event["index"].as_u64().unwrap_or_default() as usize;
            if let Some(block) = message.each_mut("content").get_mut(index) {
                continue_block(block, event.remove("delta"));
            }
        }
        Some("message_delta") => {
            merge(message, &event["delta"]);
            message.each_mut("usage").iter_mut().for_each(|usage| merge(usage, &event["usage"]));
        }
        _ => {}
    }
}

fn continue_block(block: &mut Value, mut delta: Value) {
    if delta["type"] == "citations_delta" {
        return block.push("citations", delta.remove("citation"));
    }
    let Some((_, key, field)) = TEXT_DELTAS.iter().find(|(kind, ..)| delta["type"] == *kind) else {
        return;
    };
    let more = delta.text(key).unwrap_or_default();
    match block.get_mut(field) {
        Some(Value::String(text)) => text.push_str(more),
        _ => block.set(field, more),
    }
}

fn merge(whole: &mut Value, news: &Value) {
    for (key, value) in news.as_object().into_iter().flatten().filter(|(_, new)| !new.is_null()) {
        whole.set(key, value.clone());
    }
}

pub(super) fn unfold(reply: &[u8]) -> BytesMut {
    let mut message = value::read(reply).unwrap_or_default();
    let blocks = message.remove("content");
    message.set("content", json!([]));
    let mut events = BytesMut::new();
    write_event(&json!({"type": "message_start", "message": message}), &mut events);
    for (index, block) in blocks.as_array().into_iter().flatten().enumerate() {
        write_block(index, block.clone(), &mut events);
    }
    let stop =
        json!({"stop_reason": message["stop_reason"], "stop_sequence": message["stop_sequence"]});
    let end = json!({"type": "message_delta", "delta": stop, "usage": message["usage"]});
    write_event(&end, &mut events);
    events
}

/// A whole block as events. Clients that show a stream read only its deltas.
pub(super) fn write_block(index: usize, mut block: Value, events: &mut BytesMut) {
    let mut deltas = Vec::new();
    for (kind, key, field) in TEXT_DELTAS {
        if let Some(Value::String(text)) = block.get_mut(field) {
            deltas.push(json!({"type": kind, key: std::mem::take(text)}));
        }
    }
    if let Some(input) = block.get_mut("input") {
        let json = std::mem::replace(input, json!({})).to_string();
        deltas.push(json!({"type": "input_json_delta", "partial_json": json}));
    }
    let start = json!({"type": "content_block_start", "index": index, "content_block": block});
    write_event(&start, events);
    for delta in deltas {
        write_event(
            &json!({"type": "content_block_delta", "index": index, "delta": delta}),
            events,
        );
    }
    write_event(&json!({"type": "content_block_stop", "index": index}), events);
}
