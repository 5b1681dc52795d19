//! Reads typed values from the tree, with errors that know their path and quote no value.

use std::fmt::Display;
use std::slice;

use rust_decimal::Decimal;
use serde::de::{self, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use usher_router_config::{Mistake, suggestion};

use super::node::{Entry, Node, Value};

#[derive(Debug, thiserror::Error)]
#[error("{mistake}")]
pub(super) struct Error {
    pub(super) mistake: Mistake,
    /// Whether the last step of the path is itself the mistake.
    pub(super) is_about_key: bool,
}

impl Error {
    fn within(mut self, step: impl Display) -> Self {
        self.mistake.path.insert(0, step.to_string());
        self
    }
}

fn listed(names: &[&str]) -> String {
    names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self { mistake: Mistake::new(&[], message), is_about_key: false }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = expected.to_string();
        let expected = if expected.starts_with("struct") { "keys and values" } else { &expected };
        Self::custom(match found {
            Unexpected::Seq => format!("expected {expected}, but this is a list"),
            Unexpected::Unit => format!("expected {expected}, but there is no value"),
            Unexpected::Map if expected == "a string" => {
                "expected text, but this has keys; put quotes around text that contains `: `"
                    .to_owned()
            }
            _ => format!("expected {expected}"),
        })
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let is_nonzero = expected.to_string().contains("nonzero");
        Self::custom(if is_nonzero {
            "expected a number from 1 to 4294967295"
        } else {
            "this number is too large"
        })
    }

    fn unknown_variant(found: &str, known: &'static [&'static str]) -> Self {
        let hint = suggestion(found, known.iter().copied());
        Self::custom(format_args!("expected one of {}{hint}", listed(known)))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        let word = key.split([':', ' ', '=']).next().unwrap_or_default();
        let word = &word[..word.floor_char_boundary(32)];
        let more = if word.len() < key.len() { "…" } else { "" };
        let mut hint = suggestion(word, known.iter().copied());
        if hint.is_empty() {
            hint = format!("; the keys here are {}", listed(known));
        }
        Self {
            is_about_key: true,
            ..Self::custom(format_args!("unknown key `{word}{more}`{hint}"))
        }
    }

    fn missing_field(key: &'static str) -> Self {
        Self::custom(format_args!("`{key}` is missing"))
    }
}

impl Node {
    fn scalar<T>(&self, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, Error> {
        let parsed = match &self.value {
            Value::Scalar(text) => parse(text.trim()),
            _ => None,
        };
        parsed.ok_or_else(|| de::Error::custom(format_args!("expected {expected}")))
    }
}

/// Takes `2_000_000`, `2e6` and `2000000.0` alike.
fn whole_number(text: &str) -> Option<u64> {
    let number = text.parse::<Decimal>().or_else(|_| Decimal::from_scientific(text)).ok()?;
    u64::try_from(number).ok().filter(|_| number.is_integer())
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_unit(),
            Value::Scalar(text) => visitor.visit_borrowed_str(text),
            Value::List(items) => visitor.visit_seq(Items { items: items.iter(), index: 0 }),
            Value::Map(entries) => {
                visitor.visit_map(Entries { entries: entries.iter(), current: None })
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if matches!(self.value, Value::Null) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(self.scalar("true or false", |text| match &*text.to_lowercase() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            _ => None,
        })?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.scalar("a whole number, with no commas", whole_number)?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i32(self.scalar("a whole number", |text| text.parse().ok())?)
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f32(self.scalar("a number such as 0.75", |text| text.parse().ok())?)
    }

    /// A key with nothing under it is an empty list, and a lone value is a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_seq(Items { items: [].iter(), index: 0 }),
            Value::Scalar(_) => {
                visitor.visit_seq(Items { items: slice::from_ref(self).iter(), index: 0 })
            }
            Value::Map(_) => Err(de::Error::custom("expected a list, with `- ` before each item")),
            Value::List(_) => self.deserialize_any(visitor),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match &self.value {
            Value::Null => visitor.visit_map(Entries { entries: [].iter(), current: None }),
            Value::Map(_) => self.deserialize_any(visitor),
            _ => Err(de::Error::custom("expected keys and values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let text =
            self.scalar(&format!("one of {}", listed(variants)), |text| Some(text.to_owned()))?;
        let variant = variants.iter().copied().find(|variant| variant.eq_ignore_ascii_case(&text));
        visitor.visit_enum(variant.unwrap_or(&text).into_deserializer())
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match name {
            "SchemaSource" | "Template" => {
                visitor.visit_newtype_struct(self.to_json()).map_err(de::Error::custom)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i64 u8 u16 f64 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct identifier ignored_any
    }
}

struct Items<'de> {
    items: slice::Iter<'de, Node>,
    index: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let index = self.index;
        self.index += 1;
        self.items
            .next()
            .map(|item| seed.deserialize(item).map_err(|error| error.within(index)))
            .transpose()
    }
}

struct Entries<'de> {
    entries: slice::Iter<'de, Entry>,
    current: Option<&'de Entry>,
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        self.current = self.entries.next();
        let Some(Entry { key, .. }) = self.current else { return Ok(None) };
        seed.deserialize(key.as_str().into_deserializer())
            .map(Some)
            .map_err(|error: Error| error.within(key))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        let entry = self.current.take().ok_or_else(|| de::Error::custom("a value has no key"))?;
        seed.deserialize(&entry.node).map_err(|error| error.within(&entry.key))
    }
}
