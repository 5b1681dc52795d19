//! Finds the answer in a service's reply: a whole one, server-sent events, or JSON lines.

use serde_json::{Value, json};
use usher_policies::backend::ReplyTemplates;
use usher_policies::template::Template;
use usher_protocol::sse::{Event, Parser};
use usher_protocol::value::{self, Edit, MAX_ANSWER_VALUES};
use usher_protocol::{AgentError, Answer, Part, Secrets};

const MAX_ID_BYTES: usize = 1024;
const LINE_TYPES: [&str; 4] = ["ndjson", "jsonl", "json-seq", "stream+json"];
const RECORD_SEPARATOR: &[u8] = b"\x1e";

/// Cuts a stream into its pieces.
pub(super) enum Framing {
    Events(Parser),
    /// It holds the line that is not whole yet.
    Lines(Vec<u8>),
}

impl Framing {
    /// `None` unless that is a stream's type.
    pub(super) fn of(content_type: &str, limit: usize) -> Option<Self> {
        match content_type.to_ascii_lowercase() {
            kind if kind == "text/event-stream" => Some(Self::Events(Parser::new(limit))),
            kind => {
                LINE_TYPES.iter().any(|name| kind.contains(name)).then(|| Self::Lines(Vec::new()))
            }
        }
    }

    /// Reads more of the stream or, with `None`, its end.
    pub(super) fn push(
        &mut self,
        bytes: Option<&[u8]>,
        reader: &mut Reader<'_>,
    ) -> Result<(), AgentError> {
        reader.is_at_end = bytes.is_none();
        let bytes = bytes.unwrap_or(b"\n\n");
        match self {
            Self::Events(parser) => {
                let mut read = Ok(());
                let pushed = parser.push(bytes, |event| {
                    if read.is_ok() {
                        read = reader.read_event(event);
                    }
                });
                pushed.map_err(|too_large| AgentError::TooLarge(too_large.to_string())).and(read)
            }
            Self::Lines(partial) => {
                bytes.split_inclusive(|byte| *byte == b'\n').try_for_each(|piece| {
                    partial.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        reader.read_line(&std::mem::take(partial))
                    } else {
                        Ok(())
                    }
                })
            }
        }
    }

    pub(super) fn pending(&self) -> usize {
        match self {
            Self::Events(parser) => parser.pending(),
            Self::Lines(partial) => partial.len(),
        }
    }
}

pub(super) struct Reader<'a> {
    templates: &'a ReplyTemplates,
    secrets: &'a Secrets,
    parts: Vec<Part>,
    /// Those that have not been passed on.
    new_parts: Vec<Part>,
    held_bytes: usize,
    has_ended: bool,
    /// Whether the stream has ended, so that what is left of it may be half an event.
    is_at_end: bool,
    pub(super) conversation: Option<String>,
    pub(super) input_tokens: Option<u64>,
    pub(super) output_tokens: Option<u64>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(templates: &'a ReplyTemplates, secrets: &'a Secrets) -> Self {
        Self {
            templates,
            secrets,
            parts: Vec::new(),
            new_parts: Vec::new(),
            held_bytes: 0,
            has_ended: false,
            is_at_end: false,
            conversation: None,
            input_tokens: None,
            output_tokens: None,
        }
    }

    pub(super) fn read_whole(&mut self, body: &[u8], is_json: bool) -> Result<(), AgentError> {
        match value::parse(body, MAX_ANSWER_VALUES) {
            Ok(reply) if is_json || reply.is_object() => self.read(reply, true),
            // Frameworks label a stream of lines as JSON too.
            _ if is_json => {
                body.split(|byte| *byte == b'\n').try_for_each(|line| self.read_line(line))
            }
            _ => self.read(String::from_utf8_lossy(body).into(), true),
        }
    }

    fn read_line(&mut self, line: &[u8]) -> Result<(), AgentError> {
        match line.strip_prefix(RECORD_SEPARATOR).unwrap_or(line).trim_ascii() {
            b"" => Ok(()),
            json => {
                let reply = value::parse(json, MAX_ANSWER_VALUES);
                self.read(reply.map_err(|cause| AgentError::Unusable(cause.to_string()))?, true)
            }
        }
    }

    fn read_event(&mut self, event: Event<'_>) -> Result<(), AgentError> {
        self.has_ended |= event.is_done();
        if self.has_ended {
            return Ok(());
        }
        let text = String::from_utf8_lossy(event.data);
        // A bare token, such as `1.50`, stays as it was written.
        let json =
            text.starts_with(['{', '[']).then(|| value::parse(event.data, MAX_ANSWER_VALUES).ok());
        if self.is_at_end && json == Some(None) {
            return Err(AgentError::Cut);
        }
        let reply = json.flatten().unwrap_or_else(|| text.as_ref().into());
        if event.name == b"error" {
            return Err(self.secrets.reported(reply.text("message").unwrap_or(&text)));
        }
        let name = if event.name.is_empty() { b"message" } else { event.name };
        let wanted = &self.templates.events;
        self.read(reply, wanted.is_empty() || wanted.iter().any(|one| one.as_bytes() == name))
    }

    fn read(&mut self, reply: Value, may_answer: bool) -> Result<(), AgentError> {
        let templates = self.templates;
        let values = json!({"reply": reply});
        let find = |template: &Template| {
            let is_there = template.references().iter().any(|one| !one.look_up(&values).is_null());
            is_there.then(|| template.fill_from(&values))
        };
        let count = |template: &Option<Template>| {
            let found = find(template.as_ref()?)?;
            let number = found.as_f64().or_else(|| found.as_str()?.parse().ok());
            number.filter(|number| *number >= 0.0).map(|number| number as u64)
        };
        self.input_tokens = count(&templates.input_tokens).or(self.input_tokens);
        self.output_tokens = count(&templates.output_tokens).or(self.output_tokens);
        let id = templates.conversation.as_ref().and_then(find).map(as_text);
        self.conversation =
            id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())).or(self.conversation.take());
        let error = templates.error.as_ref().and_then(find);
        if let Some(error) =
            error.filter(|error| ![json!(false), json!(""), json!([]), json!({})].contains(error))
        {
            let message = error.text("message").map(str::to_owned);
            return Err(self.secrets.reported(&message.unwrap_or_else(|| as_text(error))));
        }
        if let Some(found) = find(&templates.answer).filter(|_| may_answer) {
            self.add(found);
        }
        Ok(())
    }

    fn add(&mut self, found: Value) {
        let part = match found {
            Value::String(text) => Part::Text(text),
            data => Part::Data(data),
        };
        let size = part.as_text().len();
        if self.templates.has_snapshots {
            self.held_bytes = size;
            self.parts = vec![part];
        } else {
            self.held_bytes += size;
            self.new_parts.extend((size > 0).then(|| part.clone()));
            part.append_to(&mut self.parts);
        }
    }

    pub(super) fn take_new_parts(&mut self) -> Vec<Part> {
        std::mem::take(&mut self.new_parts)
    }

    /// The size of the answer so far.
    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The last snapshot becomes a new part only now, since any before it may be rewritten.
    pub(super) fn finish(&mut self) -> Result<Answer, AgentError> {
        if self.parts.is_empty() {
            let places: Vec<_> =
                self.templates.answer.references().iter().map(|one| one.0).collect();
            return Err(AgentError::Unusable(format!(
                "it has nothing at `{}`",
                places.join("` or `")
            )));
        }
        if self.templates.has_snapshots {
            self.new_parts.clone_from(&self.parts);
        }
        Ok(Answer::of(std::mem::take(&mut self.parts)))
    }
}

fn as_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}
