//! Reads pieces of a JSON document in place, so that the rest can pass through untouched.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// An object's key, copied only if it has an escape.
#[derive(Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// Where `piece`, which was borrowed from `document`, lies in it.
pub(crate) fn span(document: &[u8], piece: &RawValue) -> Range<usize> {
    let start = piece.get().as_ptr().addr() - document.as_ptr().addr();
    start..start + piece.get().len()
}

/// The text of a JSON string, or `None` for any other value.
///
/// JavaScript clients that cut an emoji in half send a lone surrogate. Agents accept that, so it
/// becomes a replacement character here instead of an error.
pub(crate) fn text(value: &[u8]) -> Option<Cow<'_, str>> {
    let inside = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
    let in_full = || serde_json::Deserializer::from_slice(value).deserialize_bytes(LossyText).ok();
    unescape_simply(simdutf8::basic::from_utf8(inside).ok()?).or_else(in_full)
}

/// `None` at a rarer escape. The string was checked when it was found, so this need look only for
/// backslashes, which is several times quicker than reading it again.
fn unescape_simply(inside: &str) -> Option<Cow<'_, str>> {
    let (mut text, mut rest) = (String::new(), inside);
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
        let meant = match rest.as_bytes().get(at + 1)? {
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            same @ (b'"' | b'\\' | b'/') => char::from(*same),
            _ => return None,
        };
        text.reserve(rest.len());
        text.push_str(&rest[..at]);
        text.push(meant);
        rest = &rest[at + 2..];
    }
    Some(if text.is_empty() { inside.into() } else { (text + rest).into() })
}

/// [`text`] for a field that may be absent.
pub(crate) fn text_of(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    text(value?.get().as_bytes())
}

/// A field that may be absent, or `None` if it has another shape. For a string, use [`text_of`].
pub(crate) fn parsed<'a, T: Deserialize<'a>>(value: Option<&'a RawValue>) -> Option<T> {
    // serde would unescape a string, and then quote all of it in an error.
    serde_json::from_str(value.filter(|value| !value.get().starts_with('"'))?.get()).ok()
}

/// A whole number, which some peers write as `12.0`.
pub(crate) fn whole_number(value: &RawValue) -> Option<u64> {
    value.get().parse().ok().or_else(|| {
        let number: f64 = value.get().parse().ok()?;
        (number >= 0.0 && number.fract() == 0.0).then_some(number as u64)
    })
}

struct LossyText;

impl<'de> Visitor<'de> for LossyText {
    type Value = Cow<'de, str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(lossy(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(Cow::Owned(lossy(bytes).into_owned()))
    }
}

fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    // The strict check is several times quicker, and nearly always enough.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
