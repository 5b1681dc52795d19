//! Writes another protocol's answer as a response, or as a stream of events.

use bytes::Bytes;
use serde_json::{Value, json};

use super::events::{Placed, Writer};
use super::{OWN_ITEM, REDACTED, SIGNED, response_id};
use crate::value::Edit;
use crate::{Answer, Encoder, Envelope, Part, Reasoning, StopReason, Usage, text_of};

/// The fields that a response repeats from its request.
const ECHOED: [&str; 10] = [
    "instructions",
    "max_output_tokens",
    "metadata",
    "parallel_tool_calls",
    "reasoning",
    "temperature",
    "text",
    "tool_choice",
    "tools",
    "top_p",
];

/// A response that has no output yet.
pub fn unfinished(Envelope { id, model, created, request }: Envelope<'_>) -> Value {
    let mut response = json!({
        "id": response_id(id),
        "object": "response",
        "created_at": created,
        "status": "queued",
        "model": model,
        "output": [],
        "error": null,
        "incomplete_details": null,
        "usage": null,
        "parallel_tool_calls": true,
        "tool_choice": "auto",
        "tools": [],
    });
    if let Some(body) = request.and_then(|request| request.body()) {
        let given = ECHOED.map(|key| (key, body.tree(key)));
        given
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(key, value)| response.set(key, value));
    }
    response
}

pub(super) struct ResponseEncoder {
    response: Value,
    /// What the ids of its items share.
    id: String,
    writer: Writer,
    has_begun: bool,
    /// The items that have been streamed to their end.
    output: Vec<Value>,
    open: Option<OpenItem>,
}

/// Clients expect one item at a time, so the parts after an open call wait for the end.
struct OpenItem {
    /// Its index among the answer's parts.
    index: usize,
    /// All of it so far. A plain part has become text.
    part: Part,
    /// Whether its last piece was text, which more text continues.
    was_text: bool,
    /// It as it began.
    item: Value,
}

impl ResponseEncoder {
    pub(super) fn new(envelope: Envelope<'_>) -> Self {
        Self {
            response: unfinished(envelope),
            id: format!("{OWN_ITEM}{}", envelope.id.replace('-', "")),
            writer: Writer::default(),
            has_begun: false,
            output: Vec::new(),
            open: None,
        }
    }

    fn item(&self, position: usize, part: &Part) -> Value {
        let id = |prefix: &str| format!("{prefix}{}_{position}", self.id);
        let message = |content: Value| json!({"id": id("msg"), "type": "message", "status": "completed", "role": "assistant", "content": [content]});
        match part {
            Part::ToolCall(call) => json!({
                "id": id("fc"),
                "type": "function_call",
                "status": "completed",
                "call_id": call.id,
                "name": call.name,
                "arguments": if call.arguments.is_empty() { "{}" } else { &call.arguments },
            }),
            Part::Reasoning(reasoning) => write_reasoning(&id("rs"), reasoning),
            Part::Refusal(text) => message(json!({"type": "refusal", "refusal": text})),
            _ => message(
                json!({"type": "output_text", "text": part.as_text(), "annotations": [], "logprobs": []}),
            ),
        }
    }

    fn begin(&mut self) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.writer.begin(&self.response);
        }
    }

    fn open_item(&mut self, index: usize, piece: &Part) -> OpenItem {
        let part = match piece {
            Part::Data(_) | Part::File(_) => Part::Text(piece.as_text().into_owned()),
            _ => piece.clone(),
        };
        let item = self.item(self.output.len(), &part);
        let placed = Placed(self.output.len(), &item);
        self.writer.begin_item(placed);
        content_of(&item)
            .into_iter()
            .for_each(|content| self.writer.begin_part(placed, 0, content));
        OpenItem { index, part, was_text: matches!(piece, Part::Text(_)), item }
    }

    fn close_item(&mut self, open: &OpenItem) {
        let item = self.item(self.output.len(), &open.part);
        let placed = Placed(self.output.len(), &item);
        content_of(&item).into_iter().for_each(|content| self.writer.end_part(placed, 0, content));
        self.writer.end_item(placed);
        self.output.push(item);
    }

    fn finished(&self, output: Vec<Value>, answer: &Answer, usage: Usage) -> Value {
        let cut = match answer.stop {
            StopReason::Length => Some("max_output_tokens"),
            StopReason::ContentFilter | StopReason::Other(_) => Some("content_filter"),
            _ => None,
        };
        let mut response = self.response.clone();
        response["status"] = if cut.is_some() { "incomplete" } else { "completed" }.into();
        response["incomplete_details"] = cut.map(|reason| json!({"reason": reason})).into();
        response["output"] = output.into();
        response["usage"] = json!({
            "input_tokens": usage.input(),
            "input_tokens_details": {"cached_tokens": usage.cached_input, "cache_write_tokens": usage.cache_write},
            "output_tokens": usage.output,
            "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            "total_tokens": usage.total(),
        });
        response
    }

    /// The items for `parts`, the first of which has the place `first` in the output.
    fn items(&self, first: usize, parts: &[Part]) -> Vec<Value> {
        let runs = parts.chunk_by(|one, next| one.is_plain() && next.is_plain());
        let item = |(position, run): (usize, &[Part])| match run {
            [one] => self.item(position, one),
            plain => self.item(position, &Part::Text(text_of(plain))),
        };
        (first..).zip(runs).map(item).collect()
    }
}

fn content_of(item: &Value) -> Option<&Value> {
    item.each("content").first().or(item.each("summary").first())
}

/// Another provider's signature travels in `encrypted_content`, which clients send back.
fn write_reasoning(id: &str, reasoning: &Reasoning) -> Value {
    let text = json!({"type": "summary_text", "text": reasoning.text});
    let summary = Vec::from_iter((!reasoning.is_redacted).then_some(text));
    let mut item = json!({"id": id, "type": "reasoning", "summary": summary});
    let mark = if reasoning.is_redacted { REDACTED } else { SIGNED };
    item.set(
        "encrypted_content",
        reasoning.is_signed().then(|| format!("{mark}{}", reasoning.signature)),
    );
    item
}

impl OpenItem {
    /// Adds `piece` if it continues this item, and returns the text that is new.
    fn extend(&mut self, index: usize, piece: &Part) -> Option<String> {
        let (text, more) = match (&mut self.part, piece) {
            (Part::ToolCall(call), Part::ToolCall(more)) => {
                call.name.push_str(&more.name);
                (&mut call.arguments, more.arguments.clone())
            }
            (Part::Reasoning(known), Part::Reasoning(more)) if index == self.index => {
                known.signature.push_str(&more.signature);
                (&mut known.text, more.text.clone())
            }
            (Part::Refusal(text), Part::Refusal(more)) => (text, more.clone()),
            (Part::Text(text), _) if piece.is_plain() => {
                let is_text = matches!(piece, Part::Text(_));
                let was_text = std::mem::replace(&mut self.was_text, is_text);
                let gap = if was_text && is_text { "" } else { "\n\n" };
                (text, format!("{gap}{}", piece.as_text()))
            }
            _ => return None,
        };
        text.push_str(&more);
        Some(more)
    }

    fn is_call(&self) -> bool {
        matches!(self.part, Part::ToolCall(_))
    }
}

fn text_in(piece: &Part) -> String {
    match piece {
        Part::ToolCall(call) => call.arguments.clone(),
        Part::Reasoning(reasoning) => reasoning.text.clone(),
        _ => piece.as_text().into_owned(),
    }
}

impl Encoder for ResponseEncoder {
    fn delta(&mut self, index: usize, piece: &Part) -> Bytes {
        if self.open.as_ref().is_some_and(|open| open.is_call() && open.index != index) {
            return Bytes::new();
        }
        self.begin();
        let mut open = self.open.take();
        let (open, more) = match (open.as_mut().and_then(|open| open.extend(index, piece)), open) {
            (Some(more), Some(open)) => (open, more),
            (_, ended) => {
                ended.iter().for_each(|ended| self.close_item(ended));
                (self.open_item(index, piece), text_in(piece))
            }
        };
        let placed = Placed(self.output.len(), &open.item);
        match content_of(&open.item) {
            _ if more.is_empty() => {}
            Some(content) => self.writer.more_text(placed, 0, content, &more),
            None => self.writer.more_arguments(placed, &more),
        }
        self.open = Some(open);
        self.writer.events.split().freeze()
    }

    fn finish(&mut self, answer: &Answer, usage: Usage) -> Bytes {
        self.begin();
        let mut waiting: &[Part] = &[];
        if let Some(open) = self.open.take() {
            self.close_item(&open);
            if open.is_call() {
                waiting = answer.parts.get(open.index + 1..).unwrap_or_default();
            }
        }
        for item in self.items(self.output.len(), waiting) {
            self.writer.whole_item(Placed(self.output.len(), &item));
            self.output.push(item);
        }
        let output = std::mem::take(&mut self.output);
        let response = self.finished(output, answer, usage);
        self.writer.end(&response);
        self.writer.events.split().freeze()
    }

    fn whole(&self, answer: &Answer, usage: Usage) -> Value {
        self.finished(self.items(0, &answer.parts), answer, usage)
    }
}
