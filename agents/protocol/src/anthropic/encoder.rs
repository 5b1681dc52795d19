//! Writes another protocol's answer as a message, or as a stream of events.

use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use super::fold::write_block;
use super::write_prompt::write_call;
use super::{STOP_EVENT, write_event};
use crate::value::Edit;
use crate::{Answer, Encoder, Envelope, Part, StopReason, ToolCall, Usage, text_of};

pub(super) struct MessageEncoder {
    id: String,
    model: String,
    /// A caller that did not ask for thinking expects the answer in the first block.
    shows_reasoning: bool,
    has_begun: bool,
    /// How many blocks have been started.
    blocks: usize,
    open: Option<OpenBlock>,
}

#[derive(Clone, Copy, PartialEq)]
enum OpenBlock {
    /// Text, and whether the last part was text, which more text continues.
    Text {
        is_continuable: bool,
    },
    Reasoning,
    /// It is whole from its start.
    Redacted,
    /// The call at this index of the answer. Blocks cannot interleave as calls may, so the parts
    /// after it wait for the end.
    Call(usize),
}

impl MessageEncoder {
    pub(super) fn new(Envelope { id, model, request, .. }: Envelope<'_>) -> Self {
        let body = request.and_then(|request| request.body());
        let thinking = body.and_then(|body| body.other_field("thinking")).unwrap_or_default();
        Self {
            id: format!("msg_{}", id.replace('-', "")),
            model: model.to_owned(),
            shows_reasoning: thinking.text("type").is_some_and(|kind| kind != "disabled"),
            has_begun: false,
            blocks: 0,
            open: None,
        }
    }

    fn message(&self, content: Vec<Value>, stop: &Value, usage: Value) -> Value {
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": stop["stop_reason"],
            "stop_sequence": stop["stop_sequence"],
            "usage": usage,
        })
    }

    /// The usage is not known yet. Clients take the last event's in its place.
    fn begin(&mut self) -> BytesMut {
        let mut events = BytesMut::new();
        if !std::mem::replace(&mut self.has_begun, true) {
            let usage = json!({"input_tokens": 0, "output_tokens": 0});
            let message = self.message(Vec::new(), &Value::Null, usage);
            write_event(&json!({"type": "message_start", "message": message}), &mut events);
        }
        events
    }

    fn start_block(&mut self, kind: OpenBlock, block: Value, events: &mut BytesMut) {
        self.stop_block(events);
        let start =
            json!({"type": "content_block_start", "index": self.blocks, "content_block": block});
        write_event(&start, events);
        self.blocks += 1;
        self.open = Some(kind);
    }

    fn stop_block(&mut self, events: &mut BytesMut) {
        if self.open.take().is_some() {
            write_event(&json!({"type": "content_block_stop", "index": self.blocks - 1}), events);
        }
    }

    fn block_of(&self, part: &Part) -> Option<Value> {
        match part {
            // Only a call that was cut short has broken arguments, and the stop reason says so.
            Part::ToolCall(call) => {
                write_call(call).or_else(|| write_call(&without_arguments(call)))
            }
            Part::Reasoning(reasoning) => {
                (self.shows_reasoning || reasoning.is_redacted).then(|| reasoning.to_block())
            }
            _ => Some(json!({"type": "text", "text": part.as_text()})),
        }
    }
}

fn without_arguments(call: &ToolCall) -> ToolCall {
    ToolCall { arguments: String::new(), ..call.clone() }
}

impl Encoder for MessageEncoder {
    fn delta(&mut self, index: usize, part: &Part) -> Bytes {
        let is_hidden =
            matches!(part, Part::Reasoning(own) if !own.is_redacted) && !self.shows_reasoning;
        if is_hidden || matches!(self.open, Some(OpenBlock::Call(open)) if open != index) {
            return Bytes::new();
        }
        let mut events = self.begin();
        let delta = match part {
            Part::ToolCall(call) => {
                if self.open != Some(OpenBlock::Call(index)) {
                    let block = write_call(&without_arguments(call)).unwrap_or_default();
                    self.start_block(OpenBlock::Call(index), block, &mut events);
                }
                json!({"type": "input_json_delta", "partial_json": call.arguments})
            }
            Part::Reasoning(reasoning) if reasoning.is_redacted => {
                self.start_block(OpenBlock::Redacted, reasoning.to_block(), &mut events);
                return events.freeze();
            }
            Part::Reasoning(reasoning) => {
                if self.open != Some(OpenBlock::Reasoning) {
                    let block = json!({"type": "thinking", "thinking": "", "signature": ""});
                    self.start_block(OpenBlock::Reasoning, block, &mut events);
                }
                json!({"type": "thinking_delta", "thinking": reasoning.text})
            }
            _ => {
                let is_text = matches!(part, Part::Text(_) | Part::Refusal(_));
                let kind = OpenBlock::Text { is_continuable: is_text };
                let mut gap = "";
                match self.open {
                    Some(OpenBlock::Text { is_continuable }) if is_continuable && is_text => {}
                    Some(OpenBlock::Text { .. }) => gap = "\n\n",
                    _ => self.start_block(kind, json!({"type": "text", "text": ""}), &mut events),
                }
                self.open = Some(kind);
                json!({"type": "text_delta", "text": format!("{gap}{}", part.as_text())})
            }
        };
        let event =
            json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta});
        write_event(&event, &mut events);
        events.freeze()
    }

    fn finish(&mut self, answer: &Answer, usage: Usage) -> Bytes {
        let mut events = self.begin();
        let waiting = match self.open {
            Some(OpenBlock::Call(index)) => answer.parts.get(index + 1..).unwrap_or_default(),
            _ => &[],
        };
        self.stop_block(&mut events);
        let blocks = waiting.iter().filter_map(|part| self.block_of(part));
        for (index, block) in (self.blocks..).zip(blocks) {
            write_block(index, block, &mut events);
        }
        let usage = write_usage(answer, usage);
        let end = json!({"type": "message_delta", "delta": write_stop(answer), "usage": usage});
        write_event(&end, &mut events);
        events.extend_from_slice(STOP_EVENT);
        events.freeze()
    }

    fn whole(&self, answer: &Answer, usage: Usage) -> Value {
        let block = |run: &[Part]| match run {
            [one] => self.block_of(one),
            plain => self.block_of(&Part::Text(text_of(plain))),
        };
        let runs = answer.parts.chunk_by(|one, next| one.is_plain() && next.is_plain());
        self.message(
            runs.filter_map(block).collect(),
            &write_stop(answer),
            write_usage(answer, usage),
        )
    }
}

fn write_stop(answer: &Answer) -> Value {
    let has_refused = answer.parts.iter().any(|part| matches!(part, Part::Refusal(_)));
    let (reason, sequence) = match &answer.stop {
        _ if has_refused => ("refusal", None),
        StopReason::Sequence(sequence) => ("stop_sequence", Some(sequence)),
        StopReason::ToolCalls => ("tool_use", None),
        StopReason::Length => ("max_tokens", None),
        StopReason::ContentFilter | StopReason::Other(_) => ("refusal", None),
        StopReason::End => ("end_turn", None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

fn write_usage(answer: &Answer, usage: Usage) -> Value {
    let mut counts = json!({
        "input_tokens": usage.fresh_input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cached_input,
        "output_tokens": usage.output,
    });
    if answer.reasoning_tokens > 0 {
        counts.set("output_tokens_details", json!({"thinking_tokens": answer.reasoning_tokens}));
    }
    counts
}
