//! A model request's bytes, with the places of their top-level fields. Usher's few changes are
//! spliced in, and everything else goes to the agent as it came.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytes::Bytes;
use serde::de::{self, DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{InvalidRequest, json};

/// The most messages in a request, and the most content parts in all of them.
pub(crate) const MAX_ITEMS: usize = 100_000;
const MAX_FIELDS: usize = 1000;
const SMALL_BYTES: usize = 64 << 10;
const MESSAGES: &str = "messages";

/// A JSON object that is not empty.
#[derive(Debug, Clone)]
pub struct JsonBody {
    bytes: Bytes,
    /// All but a list of `messages` that was read with them.
    fields: Vec<Field>,
}

#[derive(Debug, Clone)]
struct Field {
    /// Set if it is one that Usher reads or rewrites.
    name: Option<&'static str>,
    key: Range<usize>,
    value: Range<usize>,
}

pub(crate) fn without_byte_order_mark(bytes: Bytes) -> Bytes {
    if bytes.starts_with("\u{feff}".as_bytes()) { bytes.slice(3..) } else { bytes }
}

pub(crate) fn must_be(name: &'static str, expected: impl fmt::Display) -> InvalidRequest {
    InvalidRequest::of(name, format_args!("`{name}` must be {expected}"))
}

impl JsonBody {
    /// Reads `bytes` in one pass, building no tree and copying no message. `known` names the
    /// fields that Usher reads, and `kind` the request.
    pub(crate) fn read<'a, M: Deserialize<'a>>(
        bytes: &'a Bytes,
        known: &'static [&'static str],
        kind: &str,
    ) -> Result<(Self, Vec<M>), InvalidRequest> {
        let (body, messages) = Self::visit(bytes, known, kind, Some(MESSAGES))?;
        if messages.is_empty() {
            return Err(must_be(MESSAGES, "a list of at least one message"));
        }
        Ok((body, messages))
    }

    /// The same for a request that has an `input` in place of `messages`.
    pub(crate) fn read_fields(
        bytes: &Bytes,
        known: &'static [&'static str],
        kind: &str,
    ) -> Result<Self, InvalidRequest> {
        let (body, _) = Self::visit::<IgnoredAny>(bytes, known, kind, None)?;
        Some(body).filter(|body| !body.fields.is_empty()).ok_or_else(|| must_be("input", "given"))
    }

    fn visit<'a, M: Deserialize<'a>>(
        bytes: &'a Bytes,
        known: &'static [&'static str],
        kind: &str,
        list: Option<&'static str>,
    ) -> Result<(Self, Vec<M>), InvalidRequest> {
        let invalid = |cause: &dyn fmt::Display| {
            InvalidRequest::new(format_args!("the body is not a JSON {kind} request: {cause}"))
        };
        let text = simdutf8::compat::from_utf8(bytes).map_err(|error| invalid(&error))?;
        let mut json = serde_json::Deserializer::from_str(text);
        let read = json.deserialize_map(BodyVisitor { bytes, known, list, messages: PhantomData });
        let (fields, messages) =
            read.and_then(|read| json.end().map(|()| read)).map_err(|error| invalid(&error))?;
        Ok((Self { bytes: bytes.clone(), fields }, messages))
    }

    /// The caller's bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == Some(name))
    }

    /// Where a known field's value is, unless it is absent or `null`.
    pub(crate) fn span(&self, name: &str) -> Option<Range<usize>> {
        Some(self.field(name)?.value.clone()).filter(|span| self.bytes[span.clone()] != *b"null")
    }

    pub(crate) fn value(&self, name: &str) -> Option<&[u8]> {
        Some(&self.bytes[self.span(name)?])
    }

    /// Whether a known field is there and not `null`.
    pub fn has(&self, name: &str) -> bool {
        self.span(name).is_some()
    }

    /// The key of each field that Usher does not read, and where its value is.
    pub(crate) fn other_fields(&self) -> impl Iterator<Item = (&[u8], Range<usize>)> {
        let others = self.fields.iter().filter(|field| field.name.is_none());
        others.map(|field| (&self.bytes[field.key.clone()], field.value.clone()))
    }

    /// The value of one of those.
    pub(crate) fn other_field(&self, name: &str) -> Option<Value> {
        crate::value::parse(&self.bytes[self.other_span(name)?], crate::value::MAX_REQUEST_VALUES)
            .ok()
    }

    fn other_span(&self, name: &str) -> Option<Range<usize>> {
        let is_it = |(key, _): &(&[u8], _)| json::text(key).is_some_and(|key| key == name);
        self.other_fields().find(is_it).map(|(_, span)| span)
    }

    /// Any field as a tree, if it is small enough to cost nothing.
    pub(crate) fn small_tree(&self, name: &str) -> Option<Value> {
        let span = self.span(name).or_else(|| self.other_span(name))?;
        (span.len() <= SMALL_BYTES).then(|| self.tree(name))
    }

    /// Any field as a tree, or `null`.
    pub(crate) fn tree(&self, name: &str) -> Value {
        let known = |json| crate::value::parse(json, crate::value::MAX_REQUEST_VALUES).ok();
        self.value(name).and_then(known).or_else(|| self.other_field(name)).unwrap_or_default()
    }

    /// A known field, unread.
    pub(crate) fn raw(&self, name: &str) -> Option<&RawValue> {
        serde_json::from_slice(self.value(name)?).ok()
    }

    /// A body of [`JsonBody::read_fields`] that starts with `first`, a key and its value, and lacks
    /// the known fields `removed`.
    pub(crate) fn rebuilt(&self, first: &str, removed: &[&str]) -> Bytes {
        let mut bytes = [b"{", first.as_bytes()].concat();
        for field in &self.fields {
            if field.name.is_none_or(|name| !removed.contains(&name)) {
                bytes.push(b',');
                bytes.extend_from_slice(&self.bytes[field.key.start..field.value.end]);
            }
        }
        bytes.push(b'}');
        bytes.into()
    }

    pub(crate) fn read_field<T>(
        &self,
        name: &'static str,
        expected: &str,
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<Option<T>, InvalidRequest> {
        self.value(name).map(|value| read(value).ok_or_else(|| must_be(name, expected))).transpose()
    }

    pub(crate) fn parsed<T: DeserializeOwned>(
        &self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, InvalidRequest> {
        self.read_field(name, expected, |value| serde_json::from_slice(value).ok())
    }

    pub(crate) fn text(&self, name: &'static str) -> Result<Option<String>, InvalidRequest> {
        self.read_field(name, "a string", |value| json::text(value).map(Cow::into_owned))
    }

    /// Some servers read a cap of 0 or -1 as "no limit", which no budget could hold.
    pub(crate) fn count(&self, name: &'static str) -> Result<Option<u64>, InvalidRequest> {
        self.read_field(name, "a whole number of at least 1", |value| {
            json::whole_number(serde_json::from_slice(value).ok()?).filter(|count| *count > 0)
        })
    }

    /// The body in pieces, with each known field of `set` replaced or added, and without `removed`.
    pub(crate) fn splice(&self, set: Vec<(&str, Value)>, removed: Option<&str>) -> Vec<Bytes> {
        // New fields go last, after a comma, since the object is never empty.
        let closing_brace = self.bytes.trim_ascii_end().len() - 1;
        let edit = |(name, value): (&str, Value)| match self.field(name) {
            Some(field) => (field.value.clone(), value.to_string()),
            None => (closing_brace..closing_brace, format!(",\"{name}\":{value}")),
        };
        let mut edits: Vec<_> = set.into_iter().map(edit).collect();
        let removed = removed.and_then(|name| self.field(name));
        edits.extend(removed.map(|field| (self.with_comma(field), String::new())));
        edits.sort_by_key(|(span, _)| span.start);

        let mut pieces = Vec::with_capacity(2 * edits.len() + 1);
        let mut kept_from = 0;
        for (span, replacement) in edits {
            if kept_from < span.start {
                pieces.push(self.bytes.slice(kept_from..span.start));
            }
            pieces.push(replacement.into());
            kept_from = span.end;
        }
        pieces.push(self.bytes.slice(kept_from..));
        pieces.retain(|piece| !piece.is_empty());
        pieces
    }

    /// A field, with the comma that parts it from a neighbour.
    fn with_comma(&self, field: &Field) -> Range<usize> {
        let before = self.bytes[..field.key.start].trim_ascii_end();
        if before.ends_with(b",") {
            return before.len() - 1..field.value.end;
        }
        let after = self.bytes[field.value.end..].trim_ascii_start();
        field.key.start..self.bytes.len() - after.len() + 1
    }
}

struct BodyVisitor<'a, M> {
    bytes: &'a [u8],
    known: &'static [&'static str],
    /// The key of the messages, if they are to be read in the same pass.
    list: Option<&'static str>,
    messages: PhantomData<M>,
}

impl<'de, M: Deserialize<'de>> Visitor<'de> for BodyVisitor<'de, M> {
    type Value = (Vec<Field>, Vec<M>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields: Vec<Field> = Vec::new();
        let mut messages = None;
        let names = || self.list.iter().chain(self.known).copied();
        while let Some(raw_key) = map.next_key::<&RawValue>()? {
            let key = json::text_of(Some(raw_key)).unwrap_or_default();
            let exact = names().find(|name| key == *name);
            let name = exact.or_else(|| names().find(|name| same_to_go(&key, name)));
            match name {
                // If Usher read one spelling and the agent another, a cap could slip past a hold.
                Some(name) if key != name => {
                    return Err(de::Error::custom(format_args!("write `{key}` as `{name}`")));
                }
                Some(MESSAGES) if messages.is_none() => {
                    messages = Some(map.next_value::<Few<M>>()?.0);
                }
                Some(name) if name == MESSAGES || fields.iter().any(|f| f.name == Some(name)) => {
                    return Err(de::Error::duplicate_field(name));
                }
                _ if fields.len() == MAX_FIELDS => {
                    return Err(de::Error::custom(format_args!("over {MAX_FIELDS} fields")));
                }
                _ => fields.push(Field {
                    name,
                    key: json::span(self.bytes, raw_key),
                    value: json::span(self.bytes, map.next_value()?),
                }),
            }
        }
        Ok((fields, messages.unwrap_or_default()))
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
pub(crate) struct Few<T>(pub(crate) Vec<T>);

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
