//! The events of a stream, which tell of each item in turn and end with the whole response.

use bytes::BytesMut;
use memchr::memmem;
use serde_json::{Value, json};

use crate::sse::{Event, Parser};
use crate::value::{self, Edit};
use crate::{Fragment, Fragments};

/// Writes events, and numbers them.
#[derive(Default)]
pub(super) struct Writer {
    pub(super) events: BytesMut,
    next: u64,
    /// Events with a lower number are left out.
    first: u64,
}

/// How one kind of content is streamed.
#[derive(Clone, Copy)]
struct Kind {
    /// The key of its position in its item, and the key of its text.
    position: &'static str,
    text: &'static str,
    /// How the names of the events start: those about the part, and those about its text.
    part_event: &'static str,
    text_event: &'static str,
}

impl Kind {
    fn of(part: &Value) -> Self {
        let usual = Self {
            position: "content_index",
            text: "text",
            part_event: "content_part",
            text_event: "output_text",
        };
        match part.text("type") {
            Some("refusal") => Self { text: "refusal", text_event: "refusal", ..usual },
            Some("reasoning_text") => Self { text_event: "reasoning_text", ..usual },
            Some("summary_text") => Self {
                position: "summary_index",
                part_event: "reasoning_summary_part",
                text_event: "reasoning_summary_text",
                ..usual
            },
            _ => usual,
        }
    }
}

/// An item and its place in the output.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a>(pub(super) usize, pub(super) &'a Value);

impl Writer {
    fn write(&mut self, name: &str, fields: Value) {
        let name = format!("response.{name}");
        let mut data = json!({"type": name, "sequence_number": self.next});
        if let (Some(data), Value::Object(fields)) = (data.as_object_mut(), fields) {
            data.extend(fields);
        }
        if self.next >= self.first {
            Event { name: name.as_bytes(), data: data.to_string().as_bytes() }
                .write_to(&mut self.events);
        }
        self.next = self.next.saturating_add(1);
    }

    pub(super) fn begin(&mut self, response: &Value) {
        let mut begun = response.clone();
        if let Some(fields) = begun.as_object_mut() {
            let empty = [("output", json!([])), ("usage", Value::Null), ("error", Value::Null)];
            fields.extend(empty.map(|(key, value)| (key.to_owned(), value)));
        }
        begun.set("status", "in_progress");
        self.write("created", json!({"response": begun}));
        self.write("in_progress", json!({"response": begun}));
    }

    pub(super) fn end(&mut self, response: &Value) {
        let name = match response.text("status") {
            Some("failed" | "cancelled") => "failed",
            Some("incomplete") => "incomplete",
            _ => "completed",
        };
        self.write(name, json!({"response": response}));
    }

    pub(super) fn begin_item(&mut self, Placed(index, item): Placed<'_>) {
        let mut empty = item.clone();
        for (key, nothing) in
            [("content", json!([])), ("summary", json!([])), ("arguments", json!(""))]
        {
            empty.get_mut(key).into_iter().for_each(|field| *field = nothing.clone());
        }
        empty.set("status", item.get("status").map(|_| "in_progress"));
        self.write("output_item.added", json!({"output_index": index, "item": empty}));
    }

    pub(super) fn end_item(&mut self, Placed(index, item): Placed<'_>) {
        if item["type"] == "function_call" {
            let mut call = place(index, item);
            call.set("name", item["name"].clone());
            call.set("arguments", item["arguments"].clone());
            self.write("function_call_arguments.done", call);
        }
        self.write("output_item.done", json!({"output_index": index, "item": item}));
    }

    pub(super) fn more_arguments(&mut self, Placed(index, item): Placed<'_>, json: &str) {
        let mut fields = place(index, item);
        fields.set("delta", json);
        self.write("function_call_arguments.delta", fields);
    }

    pub(super) fn begin_part(&mut self, item: Placed<'_>, position: usize, part: &Value) {
        let (kind, mut fields) = place_part(item, position, part);
        let mut empty = part.clone();
        empty.set(kind.text, "");
        fields.set("part", empty);
        self.write(&format!("{}.added", kind.part_event), fields);
    }

    pub(super) fn more_text(
        &mut self,
        item: Placed<'_>,
        position: usize,
        part: &Value,
        text: &str,
    ) {
        let (kind, mut fields) = place_part(item, position, part);
        fields.set("delta", text);
        fields.set("logprobs", (part["type"] == "output_text").then(|| json!([])));
        self.write(&format!("{}.delta", kind.text_event), fields);
    }

    pub(super) fn end_part(&mut self, item: Placed<'_>, position: usize, part: &Value) {
        let (kind, mut fields) = place_part(item, position, part);
        let mut text = fields.clone();
        text.set(kind.text, part[kind.text].clone());
        text.set("logprobs", (part["type"] == "output_text").then(|| json!([])));
        self.write(&format!("{}.done", kind.text_event), text);
        fields.set("part", part.clone());
        self.write(&format!("{}.done", kind.part_event), fields);
    }

    /// Clients that show a stream read only its deltas.
    pub(super) fn whole_item(&mut self, placed: Placed<'_>) {
        let Placed(_, item) = placed;
        self.begin_item(placed);
        for list in ["summary", "content"] {
            for (position, part) in item.each(list).iter().enumerate() {
                let text = part.text(Kind::of(part).text).unwrap_or_default();
                self.begin_part(placed, position, part);
                self.more_text(placed, position, part, text);
                self.end_part(placed, position, part);
            }
        }
        if item["type"] == "function_call" {
            self.more_arguments(placed, item.text("arguments").unwrap_or_default());
        }
        self.end_item(placed);
    }
}

fn place(index: usize, item: &Value) -> Value {
    json!({"item_id": item["id"], "output_index": index})
}

fn place_part(Placed(index, item): Placed<'_>, position: usize, part: &Value) -> (Kind, Value) {
    let kind = Kind::of(part);
    let mut fields = place(index, item);
    fields.set(kind.position, position);
    (kind, fields)
}

/// The stream of a finished response, from the event with the number `first`.
pub fn replay(response: &Value, first: u64) -> BytesMut {
    let mut writer = Writer { first, ..Writer::default() };
    writer.begin(response);
    for (index, item) in response.each("output").iter().enumerate() {
        writer.whole_item(Placed(index, item));
    }
    writer.end(response);
    writer.events
}

/// The event with the number 0, for a response that has not finished.
pub fn opening_event(response: &Value) -> BytesMut {
    let mut writer = Writer::default();
    writer.write("created", json!({"response": response}));
    writer.events
}

pub(super) fn fragments(event: &Value) -> Fragments {
    let item = format!("{}/", event["output_index"]);
    let mut fragments = Fragments::default();
    match event.text("type").and_then(|kind| kind.rsplit_once('.')) {
        Some((kind, "delta")) if kind != "response.audio" && event["delta"].is_string() => {
            let key = format!("{item}{kind}/{}/{}", event["content_index"], event["summary_index"]);
            fragments.found.push(Fragment { key, pointer: "/delta".to_owned() });
        }
        Some((_, "done")) => fragments.ended.push(item),
        _ => {}
    }
    fragments
}

pub(super) fn fold(events: &[u8]) -> Value {
    let mut last = Vec::new();
    // No event is larger than all of them, so this cannot fail.
    drop(Parser::new(events.len()).push(events, |event| event.data.clone_into(&mut last)));
    value::read(&last).unwrap_or_default().remove("response")
}

/// The API documents the fields at the top, but OpenAI's own client raises only for an `error`.
pub(super) fn write_error(error: &Value, number: u64, events: &mut BytesMut) {
    let data = json!({
        "type": "error",
        "sequence_number": number,
        "code": error["code"],
        "message": error["message"],
        "param": error["param"],
        "error": error,
    });
    Event { name: b"error", data: data.to_string().as_bytes() }.write_to(events);
}

/// Follows a stream as it goes out, so that a failure can end it in order.
#[derive(Default)]
pub struct Sent {
    response: Option<Value>,
    next: u64,
}

impl Sent {
    /// Notes some more events, and the last response in them.
    pub fn note(&mut self, events: &[u8], response: Option<Value>) {
        const KEY: &[u8] = br#""sequence_number":"#;
        let after_key = memmem::rfind(events, KEY).map(|at| &events[at + KEY.len()..]);
        let number = after_key.and_then(|rest| {
            let digits = rest.trim_ascii_start().split(|byte| !byte.is_ascii_digit()).next()?;
            serde_json::from_slice::<u64>(digits).ok()
        });
        self.next = number.map_or(self.next, |last| last.saturating_add(1));
        self.response = response.or(self.response.take());
    }

    /// The events that end it with the `error` of an error reply, and the failed response. `None` if
    /// it has not begun.
    pub fn fail(self, error: &Value) -> Option<(BytesMut, Value)> {
        let mut response = self.response?;
        response.set("status", "failed");
        response.set("error", json!({"code": error["code"], "message": error["message"]}));
        let mut writer = Writer { next: self.next.saturating_add(1), ..Writer::default() };
        write_error(error, self.next, &mut writer.events);
        writer.end(&response);
        Some((writer.events, response))
    }
}
