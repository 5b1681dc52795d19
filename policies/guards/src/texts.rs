//! Visits every text of a message. A field that is not known to be an id or bytes counts as text, so
//! that a new field of any protocol is read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Number, Value};
use usher_protocol::{AgentError, Answer, Message, Part, Source};

/// Ids, names, addresses and signatures, which are of no use once they are changed.
const LABELS: [&str; 32] = [
    "_meta",
    "artifactId",
    "call_id",
    "contextId",
    "encrypted_content",
    "extra_content",
    "file_id",
    "file_url",
    "id",
    "item_id",
    "messageId",
    "model",
    "name",
    "obfuscation",
    "previous_response_id",
    "prompt_cache_key",
    "referenceTaskIds",
    "requestState",
    "result_id",
    "role",
    "safety_identifier",
    "signature",
    "system_fingerprint",
    "taskId",
    "timestamp",
    "tool_call_id",
    "tool_use_id",
    "type",
    "uri",
    "user",
    "user_id",
    "encrypted_index",
];
/// These hold one of a protocol's own words, which a detector could take for a name or an address.
const KEYWORDS: [&str; 11] = [
    "finish_reason",
    "kind",
    "mediaType",
    "media_type",
    "method",
    "mimeType",
    "object",
    "service_tier",
    "state",
    "status",
    "stop_reason",
];
/// The application's own definitions.
const DEFINITIONS: [&str; 6] =
    ["format", "functions", "requestedSchema", "response_format", "tool_choice", "tools"];
/// These hold JSON of any shape, in which no key is a label.
const DATA: [&str; 5] = ["arguments", "data", "input", "inputResponses", "structuredContent"];
/// These hold a file's bytes or its URL.
const FILES: [&str; 7] = ["blob", "bytes", "data", "file_data", "image_url", "raw", "url"];
const MEDIA_TYPES: [&str; 3] = ["mediaType", "media_type", "mimeType"];
/// A longer value is prose, which its key does not make a secret.
const MAX_FIELD_BYTES: usize = 2048;

/// Where a text stands in its message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// In a tool's result that a request hands to a model.
    ToolResult,
    /// It is a key or a number of structured data.
    Structure,
    /// It is a field of structured data, shown again after its key, which may say what it is.
    Field,
    /// Anywhere else.
    Other,
}

/// Something with texts that a guard reads.
pub trait Texts {
    /// Shows `visitor` each text, always in the same order.
    fn visit(&mut self, visitor: &mut Visitor<'_>);
}

/// Reads each text, and may replace it.
pub struct Visitor<'a> {
    replace: &'a mut dyn FnMut(&str, Origin) -> Option<String>,
    origin: Origin,
    drops_tokens: bool,
    has_changed: bool,
}

impl<'a> Visitor<'a> {
    /// `replace` returns `None` to keep a text.
    pub fn new(replace: &'a mut dyn FnMut(&str, Origin) -> Option<String>) -> Self {
        Self { replace, origin: Origin::Other, drops_tokens: false, has_changed: false }
    }

    /// Has it empty an answer's `logprobs`, which spell the text again.
    pub fn dropping_tokens(self, drops_tokens: bool) -> Self {
        Self { drops_tokens, ..self }
    }

    /// Whether anything has been replaced.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    fn replacement(&mut self, text: &str, origin: Origin) -> Option<String> {
        let new = (!text.is_empty()).then(|| (self.replace)(text, origin)).flatten();
        self.has_changed |= new.is_some();
        new
    }

    fn text(&mut self, text: &mut String) {
        if let Some(new) = self.replacement(text, self.origin) {
            *text = new;
        }
    }

    fn data(&mut self, data: &mut Value) {
        match data {
            Value::String(text) => self.text(text),
            Value::Number(number) => {
                if let Some(new) = self.replacement(&without_exponent(number), Origin::Structure) {
                    *data = new.into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.data(item)),
            Value::Object(fields) => {
                for (position, (key, mut value)) in std::mem::take(fields).into_iter().enumerate() {
                    self.data(&mut value);
                    self.field(&key, &mut value);
                    // Two keys may get the same marker.
                    let new = self.replacement(&key, Origin::Structure);
                    fields.insert(new.map_or(key, |new| format!("{new} {position}")), value);
                }
            }
            Value::Bool(_) | Value::Null => {}
        }
    }

    fn field(&mut self, key: &str, value: &mut Value) {
        let label = format!("{key}: \"");
        let field = match &value {
            Value::String(text) if text.len() <= MAX_FIELD_BYTES => format!("{label}{text}\""),
            Value::Number(number) => format!("{label}{}\"", without_exponent(number)),
            _ => return,
        };
        let new = self.replacement(&field, Origin::Field);
        if let Some(new) = new.as_ref().and_then(|new| new.strip_prefix(&label)?.strip_suffix('"'))
        {
            *value = new.into();
        }
    }

    /// A file is read only if it is text.
    fn file(&mut self, media_type: &str, encoded: &mut String, start: usize) {
        let is_text = media_type.starts_with("text/")
            || ["json", "xml", "yaml"].iter().any(|ending| media_type.ends_with(ending));
        let bytes = is_text.then(|| BASE64_STANDARD.decode(&encoded[start..]).ok()).flatten();
        let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
        if let Some(new) = self.replacement(&text, self.origin) {
            encoded.replace_range(start.., &BASE64_STANDARD.encode(new));
        }
    }

    fn file_or_url(&mut self, media_type: Option<&str>, value: &mut String) {
        let inline = value.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
        match inline.map(|(kind, bytes)| (kind.to_owned(), value.len() - bytes.len())) {
            Some((media_type, start)) => self.file(&media_type, value, start),
            None => self.file(media_type.unwrap_or_default(), value, 0),
        }
    }

    fn fields(&mut self, fields: &mut Map<String, Value>) {
        let label = |key: &str| fields.get(key).and_then(Value::as_str);
        let kind = label("type").unwrap_or_default();
        let media_type = MEDIA_TYPES.into_iter().find_map(label).map(str::to_owned);
        let is_data_text = kind == "text" || fields.len() == 1 || fields.contains_key("level");
        let is_picture = kind == "image_generation_call";
        let is_citation = fields.contains_key("title");
        let outer = self.origin;
        if matches!(label("role"), Some("tool" | "function"))
            || ["tool_result", "_output"].iter().any(|ending| kind.ends_with(ending))
        {
            self.origin = Origin::ToolResult;
        }
        for (key, value) in
            fields.iter_mut().filter(|(key, _)| !DEFINITIONS.contains(&key.as_str()))
        {
            match (key.as_str(), value) {
                ("logprobs", tokens) => self.drop_tokens(tokens),
                ("result" | "partial_image_b64", _) if is_picture => {}
                ("data", Value::String(text)) if is_data_text => self.text(text),
                ("url", Value::String(text)) if is_citation => self.text(text),
                (key, Value::String(file)) if FILES.contains(&key) => {
                    self.file_or_url(media_type.as_deref(), file);
                }
                (key, _) if LABELS.contains(&key) => {}
                (key, Value::String(word)) if KEYWORDS.contains(&key) && is_keyword(word) => {}
                // A list under `input` is a request's own items.
                ("input", items @ Value::Array(_)) => items.visit(self),
                (key, data) if DATA.contains(&key) => self.data(data),
                (_, value) => value.visit(self),
            }
        }
        self.origin = outer;
    }

    fn drop_tokens(&mut self, tokens: &mut Value) {
        let empty = if tokens.is_array() { Value::Array(Vec::new()) } else { Value::Null };
        if self.drops_tokens && *tokens != empty {
            *tokens = empty;
            self.has_changed = true;
        }
    }
}

fn is_keyword(text: &str) -> bool {
    text.len() <= 40 && text.chars().all(|c| c.is_ascii_alphabetic() || "_-./".contains(c))
}

/// A message in any protocol's own form.
impl Texts for Value {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        match self {
            Self::String(text) => visitor.text(text),
            Self::Array(items) => items.visit(visitor),
            Self::Object(fields) => visitor.fields(fields),
            _ => {}
        }
    }
}

impl Texts for String {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        visitor.text(self);
    }
}

impl Texts for Part {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        match self {
            Self::Text(text) | Self::Refusal(text) => visitor.text(text),
            Self::Data(data) => visitor.data(data),
            Self::File(file) => {
                file.name.visit(visitor);
                if let (Source::Base64(bytes), Some(kind)) = (&mut file.source, &file.media_type) {
                    visitor.file(kind, bytes, 0);
                }
            }
            Self::ToolCall(call) => visitor.text(&mut call.arguments),
            Self::ToolResult(result) => result.parts.visit(visitor),
            Self::Reasoning(reasoning) => visitor.text(&mut reasoning.text),
            Self::CacheMarker(_) => {}
        }
    }
}

impl Texts for Message {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.parts.visit(visitor);
    }
}

impl Texts for Answer {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.parts.visit(visitor);
        self.data.iter_mut().for_each(|data| visitor.data(data));
    }
}

/// An agent's own words for a failure may quote anything.
impl Texts for AgentError {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        match self {
            Self::Reported(message) => visitor.text(message),
            Self::Rpc(error) => {
                visitor.text(&mut error.message);
                visitor.data(&mut error.data);
            }
            Self::Refused(refusal) => {
                if let Some(new) =
                    visitor.replacement(&String::from_utf8_lossy(&refusal.body), Origin::Other)
                {
                    refusal.body = new.into();
                }
            }
            _ => {}
        }
    }
}

impl<T: Texts> Texts for [T] {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.iter_mut().for_each(|item| item.visit(visitor));
    }
}

impl<T: Texts + ?Sized> Texts for &mut T {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        (**self).visit(visitor);
    }
}

impl<A: Texts, B: Texts> Texts for (A, B) {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
        self.1.visit(visitor);
    }
}

impl<T: Texts> Texts for Option<T> {
    fn visit(&mut self, visitor: &mut Visitor<'_>) {
        self.as_mut_slice().visit(visitor);
    }
}

/// Java writes a card number that it holds in a double as `4.111111111111111E15`.
fn without_exponent(number: &Number) -> String {
    let is_short_enough = |double: &f64| (1.0..1e21).contains(&double.abs());
    let double = number.as_str().contains(['e', 'E']).then(|| number.as_f64()).flatten();
    double.filter(is_short_enough).map_or_else(|| number.to_string(), |double| double.to_string())
}
