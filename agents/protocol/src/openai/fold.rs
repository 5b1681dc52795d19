//! Makes one completion of a stream's chunks, and chunks of a completion.

use bytes::BytesMut;
use serde_json::{Value, json};

use crate::sse::{Event, Parser};
use crate::value::{self, Edit};

/// These are sent whole, and some agents repeat them in every chunk.
const LABELS: [&str; 5] = ["role", "id", "type", "name", "finish_reason"];

/// The completion that the agent would have sent in place of these whole events.
pub(super) fn fold_stream(events: &[u8]) -> Value {
    let mut completion = json!({"choices": []});
    // No event is larger than all of them, so this cannot fail.
    drop(Parser::new(events.len()).push(events, |event| {
        let Ok(Value::Object(chunk)) = value::read(event.data) else { return };
        for (key, value) in chunk.into_iter().filter(|(_, value)| !value.is_null()) {
            match key.as_str() {
                "choices" => add(&mut completion["choices"], value),
                _ => completion.set(&key, value),
            }
        }
    }));
    completion.set("object", "chat.completion");
    for choice in completion.each_mut("choices") {
        let mut message = choice.remove("delta");
        message.set("role", "assistant");
        message.each_mut("tool_calls").iter_mut().for_each(|call| drop(call.remove("index")));
        choice.set("message", message);
    }
    completion
}

/// Text continues text, and an item of a list continues the one with its `index`.
fn add(whole: &mut Value, piece: Value) {
    match (whole, piece) {
        (_, Value::Null) => {}
        (Value::String(text), Value::String(more)) => text.push_str(&more),
        (Value::Object(fields), Value::Object(more)) => {
            for (key, value) in more {
                let is_label = LABELS.contains(&key.as_str());
                let field = fields.entry(key).or_insert(Value::Null);
                if !is_label || field.as_str().is_none_or(str::is_empty) {
                    add(field, value);
                }
            }
        }
        (Value::Array(items), Value::Array(more)) => {
            for item in more {
                let index = item.get("index");
                match items.iter_mut().rfind(|known| index.is_some() && known.get("index") == index)
                {
                    Some(known) => add(known, item),
                    None => items.push(item),
                }
            }
        }
        (whole, piece) => *whole = piece,
    }
}

/// The chunks for a whole completion.
pub(super) fn unfold(completion: &[u8], wants_usage: bool) -> BytesMut {
    let mut chunk = value::read(completion).unwrap_or_default();
    chunk.set("object", "chat.completion.chunk");
    let usage = chunk.remove("usage");
    for choice in chunk.each_mut("choices") {
        let mut delta =
            Some(choice.remove("message")).filter(Value::is_object).unwrap_or(json!({}));
        for (index, call) in delta.each_mut("tool_calls").iter_mut().enumerate() {
            call.set("index", index);
        }
        choice.set("delta", delta);
    }
    let mut events = BytesMut::new();
    Event::data(chunk.to_string().as_bytes()).write_to(&mut events);
    if wants_usage && !usage.is_null() {
        chunk.set("choices", json!([]));
        chunk.set("usage", usage);
        Event::data(chunk.to_string().as_bytes()).write_to(&mut events);
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_tool_calls_and_usage_are_joined() {
        let call =
            |function| json!({"tool_calls": [{"index": 0, "id": "a", "function": function}]});
        let deltas = [
            json!({"role": "assistant", "content": null}),
            json!({"role": "assistant", "content": "One "}),
            json!({"content": "moment"}),
            call(json!({"name": "find", "arguments": "{\"q\""})),
            call(json!({"arguments": ":1}"})),
        ];
        let chunks =
            deltas.map(|delta| json!({"id": "c", "choices": [{"index": 0, "delta": delta}]}));
        let last = [
            json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]}),
            json!({"choices": [], "usage": {"total_tokens": 3}}),
        ];
        let events: String = chunks.iter().chain(&last).map(|c| format!("data: {c}\n\n")).collect();
        let message = json!({"role": "assistant", "content": "One moment", "tool_calls": [
            {"id": "a", "function": {"name": "find", "arguments": "{\"q\":1}"}},
        ]});
        assert_eq!(
            fold_stream(events.as_bytes()),
            json!({"id": "c", "object": "chat.completion", "usage": {"total_tokens": 3},
                   "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]})
        );
    }
}
