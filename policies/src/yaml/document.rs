//! Reads someone else's YAML document, such as an OpenAPI one, as JSON.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// An error is the cause.
pub(crate) fn read_document(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_nodes: 4_000_000,
            max_events: 16_000_000,
            enforce_alias_anchor_ratio: false,
        },
    };
    let read = serde_saphyr::from_str_with_options::<Lenient>(text, options);
    read.map(|document| document.0).map_err(|error| error.to_string())
}

/// Unlike `Value`, this takes an integer beyond 64 bits, as JavaScript writes the bounds of one.
struct Lenient(Value);

impl<'de> Deserialize<'de> for Lenient {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($method:ident($kind:ty) $(as $cast:ty)?;)*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(Value::from(value $(as $cast)?))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars! {
        visit_bool(bool);
        visit_i64(i64);
        visit_u64(u64);
        visit_i128(i128) as f64;
        visit_u128(u128) as f64;
        visit_f64(f64);
        visit_str(&str);
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let next = || items.next_element().map(|item| item.map(|Lenient(value)| value)).transpose();
        std::iter::from_fn(next).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Lenient(value))) = entries.next_entry()? {
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}
