//! Chat requests and completions, to and from the neutral form.

use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use super::{ChatRequest, InvalidRequest};
use crate::message::{File, Part, Source, Speaker, Turn};
use crate::sse::Event;
use crate::value::{self, Edit, MAX_REQUEST_VALUES};
use crate::{Protocol, Usage};

impl ChatRequest {
    /// A request that holds `turns`. See [`check_files`] for what it cannot carry.
    pub fn from_turns(turns: &[Turn], model: &str, stream: bool) -> Result<Self, InvalidRequest> {
        let messages: Value = turns.iter().map(write_turn).collect();
        let mut body = json!({"model": model, "messages": messages});
        body.set("stream", stream.then_some(true));
        Self::decode(body.to_string().into())
    }

    /// The conversation, for an agent that speaks `protocol`. What that cannot carry is refused.
    pub fn turns(&self, protocol: Protocol) -> Result<Vec<Turn>, InvalidRequest> {
        let body =
            value::parse(&self.body, MAX_REQUEST_VALUES).map_err(|cause| InvalidRequest {
                message: format!("the request cannot be sent to an {protocol} agent: {cause}"),
                param: None,
            })?;
        let refuse = |param: &'static str, what: &str| InvalidRequest {
            message: format!("{what} cannot be sent to an {protocol} agent"),
            param: Some(param),
        };
        let format = body["response_format"].text("type");
        for (is_used, param, what) in [
            (self.has_tools(), "tools", "`tools`"),
            (self.choices > 1, "n", "an `n` above 1"),
            (format.is_some_and(|kind| kind != "text"), "response_format", "`response_format`"),
        ] {
            if is_used {
                return Err(refuse(param, what));
            }
        }
        let read = |message: &Value| {
            read_turn(message).ok_or_else(|| refuse("messages", "a content part of that type"))
        };
        body.each("messages").iter().map(read).collect()
    }
}

/// Refuses the files that chat has no content part for.
pub fn check_files(parts: &[Part]) -> Result<(), InvalidRequest> {
    let is_link = |part: &Part| match part {
        Part::File(file) => matches!(file.source, Source::Url(_)) && !file.is_image(),
        _ => false,
    };
    if parts.iter().any(is_link) {
        let message = "a file given by URL cannot be sent to an OpenAI agent, unless its media \
                       type is a picture's";
        return Err(InvalidRequest { message: message.to_owned(), param: None });
    }
    Ok(())
}

fn write_turn(Turn { speaker, parts }: &Turn) -> Value {
    let has_files = parts.iter().any(|part| matches!(part, Part::File(_)));
    let content = match speaker {
        Speaker::User if has_files => parts.iter().map(write_part).collect(),
        _ => Value::from(crate::message::text_of(parts)),
    };
    let role = match speaker {
        Speaker::System => "system",
        Speaker::User | Speaker::Tool => "user",
        Speaker::Agent => "assistant",
    };
    json!({"role": role, "content": content})
}

fn write_part(part: &Part) -> Value {
    let Part::File(file) = part else { return json!({"type": "text", "text": part.as_text()}) };
    match (&file.source, file.kind().strip_prefix("audio/")) {
        _ if file.is_image() => json!({"type": "image_url", "image_url": {"url": file.url()}}),
        (Source::Base64(data), Some(format)) => {
            let format = if format == "mpeg" { "mp3" } else { format };
            json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
        }
        _ => {
            let name = file.name.as_deref().unwrap_or("file");
            json!({"type": "file", "file": {"filename": name, "file_data": file.url()}})
        }
    }
}

fn read_turn(message: &Value) -> Option<Turn> {
    let speaker = match message.text("role").map(str::to_ascii_lowercase).as_deref() {
        Some("user") => Speaker::User,
        Some("assistant") => Speaker::Agent,
        Some("system" | "developer") => Speaker::System,
        // A role that Usher does not know must not speak with the system's authority.
        _ => Speaker::Tool,
    };
    let mut parts = match &message["content"] {
        Value::Null => Vec::new(),
        Value::Array(parts) => parts.iter().map(read_part).collect::<Option<_>>()?,
        one => vec![read_part(one)?],
    };
    // Without the call, a tool's output would answer nothing.
    let calls = message.each("tool_calls").iter().map(|call| &call["function"]);
    for call in calls.chain([&message["function_call"]]) {
        let arguments = call.text("arguments").unwrap_or_default();
        let told = call.text("name").map(|name| format!("(called the tool {name}: {arguments})"));
        parts.extend(told.map(Part::Text));
    }
    Some(Turn { speaker, parts })
}

pub(super) fn read_part(part: &Value) -> Option<Part> {
    if let Some(text) = part.as_str().or(part["text"].as_str()).or(part["refusal"].as_str()) {
        return Some(Part::Text(text.to_owned()));
    }
    let kind = part.text("type")?;
    let (detail, is_mp3) = (&part[kind], part[kind]["format"] == "mp3");
    Some(Part::File(match kind {
        "image_url" => {
            let file = File::at(detail.text("url").or(detail.as_str())?);
            File { media_type: file.media_type.or(Some("image/*".to_owned())), ..file }
        }
        "input_audio" => File {
            source: Source::Base64(detail.text("data")?.to_owned()),
            media_type: Some(if is_mp3 { "audio/mpeg" } else { "audio/wav" }.to_owned()),
            name: None,
        },
        "file" => File {
            name: detail.text("filename").map(str::to_owned),
            ..File::at(detail.text("file_data").filter(|data| data.starts_with("data:"))?)
        },
        _ => return None,
    }))
}

/// Writes another protocol's answer as a completion, or as a stream of chunks.
#[derive(Debug)]
pub struct Completion {
    envelope: Value,
    has_begun: bool,
    /// Whether the last part was text, which more text continues.
    was_text: bool,
}

impl Completion {
    /// `created` is in seconds since 1970.
    pub fn new(id: &str, model: &str, created: i64) -> Self {
        let envelope = json!({"id": format!("chatcmpl-{id}"), "created": created, "model": model});
        Self { envelope, has_begun: false, was_text: false }
    }

    /// The whole answer.
    pub fn whole(&self, text: &str, usage: Usage) -> Value {
        let message = json!({"role": "assistant", "content": text});
        let choice = json!({"index": 0, "message": message, "finish_reason": "stop"});
        self.wrap("chat.completion", vec![choice], Some(usage))
    }

    /// The event for one more part.
    pub fn chunk(&mut self, part: &Part) -> Bytes {
        let is_text = matches!(part, Part::Text(_));
        let continues = std::mem::replace(&mut self.was_text, is_text) && is_text;
        let gap = if self.has_begun && !continues { "\n\n" } else { "" };
        let mut events = BytesMut::new();
        self.delta(json!({"content": format!("{gap}{}", part.as_text())}), None, &mut events);
        events.freeze()
    }

    /// The last events before `[DONE]`.
    pub fn finish(&mut self, usage: Option<Usage>) -> BytesMut {
        let mut events = BytesMut::new();
        self.delta(json!({}), Some("stop"), &mut events);
        if usage.is_some() {
            self.write(Vec::new(), usage, &mut events);
        }
        events
    }

    fn delta(&mut self, mut delta: Value, finish_reason: Option<&str>, events: &mut BytesMut) {
        delta.set("role", (!std::mem::replace(&mut self.has_begun, true)).then_some("assistant"));
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        self.write(vec![choice], None, events);
    }

    fn write(&self, choices: Vec<Value>, usage: Option<Usage>, events: &mut BytesMut) {
        let chunk = self.wrap("chat.completion.chunk", choices, usage);
        Event::data(chunk.to_string().as_bytes()).write_to(events);
    }

    fn wrap(&self, object: &str, choices: Vec<Value>, usage: Option<Usage>) -> Value {
        let mut reply = self.envelope.clone();
        reply.set("object", object);
        reply.set("choices", choices);
        let counts = |usage: Usage| {
            json!({
                "prompt_tokens": usage.input(),
                "completion_tokens": usage.output,
                "total_tokens": usage.total(),
            })
        };
        reply.set("usage", usage.map(counts));
        reply
    }
}
