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
    if value.first() != Some(&b'"') {
        return None;
    }
    serde_json::Deserializer::from_slice(value).deserialize_bytes(LossyText).ok()
}

/// [`text`] for a field that may be absent.
pub(crate) fn text_of(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    text(value?.get().as_bytes())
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
