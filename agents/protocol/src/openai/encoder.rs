//! Writes another protocol's answer as a completion, or as a stream of chunks.

use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use super::DONE_EVENT;
use super::write_prompt::write_calls;
use crate::sse::Event;
use crate::value::Edit;
use crate::{Answer, Encoder, Envelope, Part, Reasoning, ToolCall, Usage, text_of};

pub(super) struct ChatEncoder {
    envelope: Value,
    wants_usage: bool,
    has_begun: bool,
    /// Once there has been content: whether the last of it was text, which more text continues.
    was_text: Option<bool>,
    /// The index of each tool call among the answer's parts. Chat counts its calls apart.
    calls: Vec<usize>,
}

impl ChatEncoder {
    pub(super) fn new(Envelope { id, model, created, request }: Envelope<'_>) -> Self {
        Self {
            envelope: json!({"id": format!("chatcmpl-{id}"), "created": created, "model": model}),
            wants_usage: request.is_some_and(|request| request.wants_usage),
            has_begun: false,
            was_text: None,
            calls: Vec::new(),
        }
    }

    fn call_delta(&mut self, index: usize, ToolCall { id, name, arguments }: &ToolCall) -> Value {
        let known = self.calls.iter().rposition(|call| *call == index);
        let mut call = json!({"index": known.unwrap_or(self.calls.len())});
        if known.is_none() {
            self.calls.push(index);
            call.set("id", id.as_str());
            call.set("type", "function");
        }
        let mut function = json!({});
        function.set("name", Some(name.as_str()).filter(|name| !name.is_empty()));
        function.set("arguments", arguments.as_str());
        call.set("function", function);
        json!({"tool_calls": [call]})
    }

    fn write_delta(
        &mut self,
        mut delta: Value,
        finish_reason: Option<&str>,
        events: &mut BytesMut,
    ) {
        delta.set("role", (!std::mem::replace(&mut self.has_begun, true)).then_some("assistant"));
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.write_chunk(vec![choice], Value::Null, events);
    }

    fn write_chunk(&self, choices: Vec<Value>, usage: Value, events: &mut BytesMut) {
        let chunk = self.wrap("chat.completion.chunk", choices, usage);
        Event::data(chunk.to_string().as_bytes()).write_to(events);
    }

    fn wrap(&self, object: &str, choices: Vec<Value>, usage: Value) -> Value {
        let mut reply = self.envelope.clone();
        reply.set("object", object);
        reply.set("choices", choices);
        reply.set("usage", usage);
        reply
    }
}

impl Encoder for ChatEncoder {
    fn delta(&mut self, index: usize, part: &Part) -> Bytes {
        let delta = match part {
            Part::ToolCall(call) => self.call_delta(index, call),
            Part::Refusal(text) => json!({"refusal": text}),
            Part::Reasoning(Reasoning { text, .. }) if !text.is_empty() => {
                json!({"reasoning_content": text})
            }
            _ if part.is_plain() => {
                let is_text = matches!(part, Part::Text(_));
                let is_apart = self.was_text.replace(is_text).is_some_and(|was| !(was && is_text));
                let gap = if is_apart { "\n\n" } else { "" };
                json!({"content": format!("{gap}{}", part.as_text())})
            }
            _ => return Bytes::new(),
        };
        let mut events = BytesMut::new();
        self.write_delta(delta, None, &mut events);
        events.freeze()
    }

    fn finish(&mut self, answer: &Answer, usage: Usage) -> Bytes {
        let mut events = BytesMut::new();
        // Whole and once, since clients do not know how to join the pieces of this field.
        let mut delta = json!({});
        delta.set("thinking_blocks", signed_reasoning(answer));
        self.write_delta(delta, Some(answer.stop.name()), &mut events);
        if self.wants_usage {
            self.write_chunk(Vec::new(), write_usage(answer, usage), &mut events);
        }
        events.extend_from_slice(DONE_EVENT);
        events.freeze()
    }

    fn whole(&self, answer: &Answer, usage: Usage) -> Value {
        let calls = write_calls(&answer.parts);
        let text = Some(text_of(&answer.parts)).filter(|text| calls.is_none() || !text.is_empty());
        let mut message = json!({"role": "assistant", "content": text});
        message.set("tool_calls", calls);
        let thoughts: String = reasoning(answer).map(|reasoning| reasoning.text.as_str()).collect();
        message.set("reasoning_content", Some(thoughts).filter(|text| !text.is_empty()));
        message.set("thinking_blocks", signed_reasoning(answer));
        let refusal = answer.parts.iter().find(|part| matches!(part, Part::Refusal(_)));
        message.set("refusal", refusal.map(Part::as_text));
        let choice = json!({"index": 0, "message": message, "finish_reason": answer.stop.name()});
        self.wrap("chat.completion", vec![choice], write_usage(answer, usage))
    }
}

fn reasoning(answer: &Answer) -> impl Iterator<Item = &Reasoning> {
    answer.parts.iter().filter_map(|part| match part {
        Part::Reasoning(reasoning) => Some(reasoning),
        _ => None,
    })
}

fn signed_reasoning(answer: &Answer) -> Option<Vec<Value>> {
    let blocks = reasoning(answer).filter(|one| one.is_signed()).map(Reasoning::to_block);
    Some(blocks.collect()).filter(|blocks: &Vec<_>| !blocks.is_empty())
}

fn write_usage(answer: &Answer, usage: Usage) -> Value {
    let mut counts = json!({
        "prompt_tokens": usage.input(),
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
    });
    if usage.input() > usage.fresh_input {
        let cache =
            json!({"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write});
        counts.set("prompt_tokens_details", cache);
    }
    if answer.reasoning_tokens > 0 {
        counts
            .set("completion_tokens_details", json!({"reasoning_tokens": answer.reasoning_tokens}));
    }
    counts
}
