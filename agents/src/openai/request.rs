//! A chat request: the caller's bytes, and the few facts that routing and metering need.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytes::Bytes;
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::message::{Message, Outline, Part, PartKind, Role, WireMessage};
use crate::json;

/// The most messages in a request, and the most content parts in all of them.
const MAX_ITEMS: usize = 100_000;
/// As at OpenAI.
const MAX_CHOICES: u64 = 128;
const MAX_USER_BYTES: usize = 256;
const MAX_OTHER_FIELDS: usize = 1000;

/// Why a body is not a chat request.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InvalidRequest {
    /// The cause, for the caller.
    pub message: String,
    /// The field at fault, if there is one.
    pub param: Option<&'static str>,
}

/// The top-level fields that Usher reads or rewrites.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Model,
    Stream,
    StreamOptions,
    MaxTokens,
    MaxCompletionTokens,
    Choices,
    User,
    SafetyIdentifier,
    Tools,
    Functions,
    ResponseFormat,
    Prediction,
    Messages,
}

const FIELDS: [(Field, &str); 13] = [
    (Field::Model, "model"),
    (Field::Stream, "stream"),
    (Field::StreamOptions, "stream_options"),
    (Field::MaxTokens, "max_tokens"),
    (Field::MaxCompletionTokens, "max_completion_tokens"),
    (Field::Choices, "n"),
    (Field::User, "user"),
    (Field::SafetyIdentifier, "safety_identifier"),
    (Field::Tools, "tools"),
    (Field::Functions, "functions"),
    (Field::ResponseFormat, "response_format"),
    (Field::Prediction, "prediction"),
    (Field::Messages, "messages"),
];

impl Field {
    pub(super) fn name(self) -> &'static str {
        FIELDS[self as usize].1
    }

    fn invalid(self, expected: &str) -> InvalidRequest {
        let message = format!("`{}` must be {expected}", self.name());
        InvalidRequest { message, param: Some(self.name()) }
    }
}

/// A decoded request. Fields that Usher does not need stay unread, for the agent to judge.
#[derive(Debug, Clone)]
pub struct ChatRequest {
    /// The `model` field.
    pub model: Option<String>,
    /// Whether the answer is to be streamed.
    pub stream: bool,
    /// Whether the caller asked for the usage chunk of a stream.
    pub wants_usage: bool,
    /// The caller's own cap on each choice's output.
    pub output_cap: Option<u64>,
    /// How many choices are asked for.
    pub choices: u64,
    /// The end user that the caller names.
    pub user: Option<String>,
    pub(super) body: Bytes,
    pub(super) parts: Vec<Part>,
    /// Where each field that Usher reads has its key and its value.
    spans: [Option<(Range<usize>, Range<usize>)>; FIELDS.len()],
    /// The same for the rest.
    pub(super) other_fields: Vec<(Range<usize>, Range<usize>)>,
    messages: Vec<Outline>,
    /// Which of those are the user's.
    user_turns: Vec<usize>,
}

impl ChatRequest {
    /// Reads `body` in one pass, building no tree and copying no message.
    pub fn decode(mut body: Bytes) -> Result<Self, InvalidRequest> {
        if body.starts_with("\u{feff}".as_bytes()) {
            body = body.slice(3..);
        }
        let invalid = |cause: &dyn fmt::Display| InvalidRequest {
            message: format!("the body is not a JSON chat request: {cause}"),
            param: None,
        };
        let text = str::from_utf8(&body).map_err(|error| invalid(&error))?;
        let wire: Wire<'_> = serde_json::from_str(text).map_err(|error| invalid(&error))?;

        let mut parts = Vec::with_capacity(wire.messages.len());
        let mut messages = Vec::with_capacity(wire.messages.len());
        for message in &wire.messages {
            messages.push(message.outline(&body, &mut parts));
            if parts.len() > MAX_ITEMS {
                return Err(Field::Messages.invalid(&format!("at most {MAX_ITEMS} parts in all")));
            }
        }
        if messages.is_empty() {
            return Err(Field::Messages.invalid("a list of at least one message"));
        }

        let user = wire.text(Field::SafetyIdentifier)?.or(wire.text(Field::User)?);
        if user.as_ref().is_some_and(|user| user.len() > MAX_USER_BYTES) {
            return Err(Field::User.invalid(&format!("at most {MAX_USER_BYTES} bytes long")));
        }
        let choices = wire.count(Field::Choices)?.unwrap_or(1);
        if choices > MAX_CHOICES {
            return Err(Field::Choices.invalid(&format!("at most {MAX_CHOICES}")));
        }
        let locate = |(key, value)| (json::span(&body, key), json::span(&body, value));
        Ok(Self {
            model: wire.text(Field::Model)?,
            stream: wire.parsed(Field::Stream, "true or false")?.unwrap_or(false),
            wants_usage: wire.wants_usage()?,
            // Agents differ on which of the two wins, so plan for the larger.
            output_cap: wire.count(Field::MaxTokens)?.max(wire.count(Field::MaxCompletionTokens)?),
            choices,
            user: user.filter(|user| !user.is_empty()),
            spans: wire.fields.map(|field| field.map(locate)),
            other_fields: wire.other_fields.iter().copied().map(locate).collect(),
            user_turns: (0..messages.len())
                .filter(|index| messages[*index].role == Role::User)
                .collect(),
            parts,
            messages,
            body,
        })
    }

    /// A request that holds one user message.
    pub fn from_text(text: &str) -> Result<Self, InvalidRequest> {
        let body = serde_json::json!({"messages": [{"role": "user", "content": text}]});
        Self::decode(body.to_string().into())
    }

    /// The caller's bytes.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The conversation, oldest message first.
    pub fn messages(&self) -> impl DoubleEndedIterator<Item = Message<'_>> {
        self.messages.iter().map(|outline| Message::new(outline, &self.body, &self.parts))
    }

    /// The user's messages, oldest first.
    pub fn user_turns(&self) -> impl DoubleEndedIterator<Item = Message<'_>> + ExactSizeIterator {
        self.user_turns
            .iter()
            .map(|index| Message::new(&self.messages[*index], &self.body, &self.parts))
    }

    /// Whether any message holds a picture.
    pub fn has_images(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part.kind, PartKind::Image | PartKind::LowDetailImage))
    }

    /// Whether it defines any tool.
    pub fn has_tools(&self) -> bool {
        let mut lists =
            [Field::Tools, Field::Functions].into_iter().filter_map(|field| self.span(field));
        lists.any(|span| self.body[span].contains(&b'{'))
    }

    /// Whether a field is there and not `null`.
    pub(super) fn has(&self, field: Field) -> bool {
        self.span(field).is_some_and(|span| self.body[span] != *b"null")
    }

    /// Where a field's value is, `null` included.
    pub(super) fn span(&self, field: Field) -> Option<Range<usize>> {
        self.spans[field as usize].clone().map(|(_, value)| value)
    }

    /// Where a field is, from its key to the end of its value.
    pub(super) fn member(&self, field: Field) -> Option<Range<usize>> {
        self.spans[field as usize].as_ref().map(|(key, value)| key.start..value.end)
    }
}

#[derive(Default)]
struct Wire<'a> {
    fields: [Option<(&'a RawValue, &'a RawValue)>; FIELDS.len()],
    other_fields: Vec<(&'a RawValue, &'a RawValue)>,
    messages: Vec<WireMessage<'a>>,
}

impl<'a> Wire<'a> {
    fn value(&self, field: Field) -> Option<&'a RawValue> {
        self.fields[field as usize].map(|(_, value)| value).filter(|value| value.get() != "null")
    }

    fn read<T>(
        &self,
        field: Field,
        expected: &str,
        read: impl FnOnce(&'a RawValue) -> Option<T>,
    ) -> Result<Option<T>, InvalidRequest> {
        self.value(field)
            .map(|value| read(value).ok_or_else(|| field.invalid(expected)))
            .transpose()
    }

    fn parsed<T: Deserialize<'a>>(
        &self,
        field: Field,
        expected: &str,
    ) -> Result<Option<T>, InvalidRequest> {
        self.read(field, expected, |value| serde_json::from_str(value.get()).ok())
    }

    fn text(&self, field: Field) -> Result<Option<String>, InvalidRequest> {
        self.read(field, "a string", |value| json::text_of(Some(value)).map(Cow::into_owned))
    }

    /// Some servers read a cap of 0 or -1 as "no limit", which no budget could hold.
    fn count(&self, field: Field) -> Result<Option<u64>, InvalidRequest> {
        let positive = |value| json::whole_number(value).filter(|count| *count > 0);
        self.read(field, "a whole number of at least 1", positive)
    }

    fn wants_usage(&self) -> Result<bool, InvalidRequest> {
        #[derive(Deserialize)]
        struct Options {
            include_usage: Option<bool>,
        }
        let expected = "an object whose `include_usage` is true or false";
        let object = |value: &RawValue| {
            let options = serde_json::from_str::<Options>(value.get()).ok();
            options.filter(|_| value.get().starts_with('{') && value.get().len() <= 4096)
        };
        let options = self.read(Field::StreamOptions, expected, object)?;
        Ok(options.and_then(|options| options.include_usage).unwrap_or(false))
    }
}

impl<'de> Deserialize<'de> for Wire<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Wire::default())
    }
}

impl<'de> Visitor<'de> for Wire<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut seen = [false; FIELDS.len()];
        while let Some(raw_key) = map.next_key::<&RawValue>()? {
            let key = json::text_of(Some(raw_key)).unwrap_or_default();
            let exact = FIELDS.iter().find(|(_, name)| key == *name);
            let Some(&(field, name)) =
                exact.or_else(|| FIELDS.iter().find(|(_, name)| same_to_go(&key, name)))
            else {
                if self.other_fields.len() == MAX_OTHER_FIELDS {
                    return Err(de::Error::custom(format_args!("over {MAX_OTHER_FIELDS} fields")));
                }
                self.other_fields.push((raw_key, map.next_value()?));
                continue;
            };
            // If Usher read one spelling and the agent another, a cap could be slipped past a hold.
            if key != name {
                return Err(de::Error::custom(format_args!("write `{key}` as `{name}`")));
            }
            if std::mem::replace(&mut seen[field as usize], true) {
                return Err(de::Error::duplicate_field(name));
            }
            match field {
                Field::Messages => self.messages = map.next_value::<Few<_>>()?.0,
                _ => self.fields[field as usize] = Some((raw_key, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

/// Servers written in Go match keys under Unicode case folding, where `ſ` is `s` and `K` is `k`.
fn same_to_go(key: &str, name: &str) -> bool {
    if key.is_ascii() {
        return key.eq_ignore_ascii_case(name);
    }
    key.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).eq(name.chars())
}

/// A list of at most [`MAX_ITEMS`], since each item costs more to hold than `{},` does to send.
pub(super) struct Few<T>(pub(super) Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Few<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FewVisitor(PhantomData))
    }
}

struct FewVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FewVisitor<T> {
    type Value = Few<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Few<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            if items.len() == MAX_ITEMS {
                return Err(de::Error::custom(format_args!("more than {MAX_ITEMS} messages")));
            }
            items.push(item);
        }
        Ok(Few(items))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde::de::IgnoredAny;

    use super::*;

    fn decode(fields: &str) -> Result<ChatRequest, InvalidRequest> {
        let body = format!(r#"{{"messages":[{{"role":"user","content":"hi"}}],{fields}}}"#);
        ChatRequest::decode(body.into())
    }

    #[test]
    fn lifts_out_what_metering_needs() {
        let request = decode(
            r#""max_tokens":5,"max_completion_tokens":9.0,"n":2,"stream":true,"user":"u1",
               "stream_options":{"include_usage":true},"model":"\u9000\u6b3e""#,
        )
        .unwrap();
        assert_eq!((request.output_cap, request.choices), (Some(9), 2));
        assert!(request.stream && request.wants_usage);
        assert_eq!((request.model.as_deref(), request.user.as_deref()), (Some("退款"), Some("u1")));
    }

    #[test]
    fn refuses_what_an_agent_might_read_differently() {
        for (fields, cause) in [
            (r#""max_tokens":1,"max_tokens":9999"#, "duplicate field `max_tokens`"),
            (r#""max_tokens":1,"max_tok\u0065ns":9999"#, "duplicate field `max_tokens`"),
            (r#""MAX_TOKENS":9999"#, "write `MAX_TOKENS` as `max_tokens`"),
            (r#""max_tokenſ":9999"#, "as `max_tokens`"),
            (r#""max_tokens":-1"#, "`max_tokens` must be a whole number"),
            (r#""n":129"#, "`n` must be at most 128"),
            (r#""n":"3""#, "`n` must be a whole number"),
            (r#""stream":"yes""#, "`stream` must be true or false"),
            (r#""stream_options":[true]"#, "`stream_options` must be an object"),
        ] {
            let message = decode(fields).unwrap_err().message;
            assert!(message.contains(cause), "{fields}: {message}");
        }
    }

    #[test]
    fn reads_text_from_strings_and_parts() {
        let body = r#"{"messages":[
            {"role":"system","content":"half an emoji \ud83d"},
            {"role":"assistant","content":null,"tool_calls":[]},
            {"role":"user","content":[{"type":"text","text":"a\nb"},
                {"type":"image_url","image_url":{"url":"x"}},{"type":"text","text":"c"}]}]}"#;
        let request = ChatRequest::decode(body.into()).unwrap();
        let messages: Vec<_> = request.messages().map(|m| (m.role, m.texts().count())).collect();
        assert_eq!(messages, [(Role::Other, 1), (Role::Assistant, 0), (Role::User, 2)]);
        assert!(request.messages().next_back().unwrap().texts().eq(["a\nb", "c"]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_comes_back(text: String) {
            let request = ChatRequest::from_text(&text).unwrap();
            prop_assert!(request.messages().flat_map(Message::texts).eq([text]));
        }

        #[test]
        fn any_escapes_come_back(text in r#"[\\"/\n\r\tnu\x01é]{0,8}"#) {
            let request = ChatRequest::from_text(&text).unwrap();
            prop_assert!(request.messages().flat_map(Message::texts).eq([text]));
        }

        #[test]
        fn a_damaged_body_is_refused_or_still_json(at in 0..80usize, byte: u8) {
            let mut body = br#"{"model":"a","messages":[{"role":"user","content":[{"type":"text","text":"x"}]}],"n":1}"#.to_vec();
            body[at] = byte;
            let is_json = serde_json::from_slice::<IgnoredAny>(&body).is_ok();
            prop_assert!(ChatRequest::decode(body.into()).is_err() || is_json);
        }
    }
}
