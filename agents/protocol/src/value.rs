//! Reads and edits JSON of any shape. `value[key] = …` panics on all but objects, and peers send anything.

use std::borrow::Cow;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json;

/// The most values in a request that is read as a tree. Each costs some hundred bytes to hold, and
/// only two to send.
pub const MAX_REQUEST_VALUES: usize = 100_000;
/// The same for an agent's answer, which is held once and has been paid for.
pub const MAX_ANSWER_VALUES: usize = 1_000_000;

/// serde_json reads the string under this key as JSON.
const RAW_VALUE_KEY: &str = "$serde_json::private::RawValue";

/// Why bytes were not read as a tree.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// It would take too much memory.
    #[error("it has more than {0} JSON values")]
    TooMany(usize),
    /// It is something else.
    #[error("it is not JSON: {0}")]
    NotJson(#[from] serde_json::Error),
}

/// [`read`], for JSON of at most `most` values.
pub fn parse(json: &[u8], most: usize) -> Result<Value, Unreadable> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    if json.len() > most && count_values(json) > most {
        return Err(Unreadable::TooMany(most));
    }
    Ok(read(json)?)
}

/// Reads JSON as [`well_formed`] leaves it. Its size must be bounded already.
pub fn read(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json).or_else(|_| serde_json::from_slice(&well_formed(json)))
}

/// `json` with a replacement character for each lone surrogate, which serde_json refuses.
/// JavaScript writes one when it cuts an emoji in half.
pub fn well_formed(json: &[u8]) -> Cow<'_, [u8]> {
    let code_unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut mended = Cow::Borrowed(json);
    let mut next = 0;
    for at in memchr::memchr_iter(b'\\', json) {
        if at < next {
            continue;
        }
        next = at + 2;
        match code_unit(at) {
            Some(0xD800..0xDC00) if matches!(code_unit(at + 6), Some(0xDC00..0xE000)) => {
                next = at + 12;
            }
            Some(0xD800..0xE000) => mended.to_mut()[at..at + 6].copy_from_slice(br"\ufffd"),
            _ => {}
        }
    }
    mended
}

/// `value` as JSON. `to_string` would pass each fragment through a formatter.
pub fn to_bytes(value: &Value) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

/// Reads `value` as a `T`. `from_value` would refuse an integer of 65 to 128 bits wherever serde
/// buffers it, as in a tagged enum.
pub fn convert<T: DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    serde_json::from_slice(&to_bytes(value))
}

/// About how many values `json` has, found without building any.
pub(crate) fn count_values(mut json: &[u8]) -> usize {
    let mut count = 0;
    loop {
        let quote = memchr::memchr(b'"', json).unwrap_or(json.len());
        count += json[..quote].iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        let Some(rest) = json.get(quote + 1..).and_then(after_string) else { return count };
        if is_raw_value_key(&json[quote..json.len() - rest.len()]) {
            return count + rest.len();
        }
        json = rest;
    }
}

fn is_raw_value_key(string: &[u8]) -> bool {
    // An escape takes six bytes.
    matches!(string, [_, b'$' | b'\\', rest @ ..] if rest.len() <= 6 * RAW_VALUE_KEY.len())
        && json::text(string).as_deref() == Some(RAW_VALUE_KEY)
}

/// What follows the string that `json` starts within.
fn after_string(mut json: &[u8]) -> Option<&[u8]> {
    loop {
        let found = memchr::memchr2(b'"', b'\\', json)?;
        if json[found] == b'"' {
            return json.get(found + 1..);
        }
        json = json.get(found + 2..)?;
    }
}

/// The items of a list, or else the value alone, unless it is `null`.
pub fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

/// Edits that do nothing where the shape is wrong.
pub trait Edit {
    /// Sets a field of an object, or removes it for `null`. `null` itself becomes an object.
    fn set(&mut self, key: &str, value: impl Into<Value>);

    /// Removes a field, and returns it or `null`.
    fn remove(&mut self, key: &str) -> Value;

    /// The items of a list, or the value itself, under `key`.
    fn each_mut(&mut self, key: &str) -> &mut [Value];

    /// The items of the list under `key`.
    fn each(&self, key: &str) -> &[Value];

    /// The text under `key`, unless it is empty.
    fn text(&self, key: &str) -> Option<&str>;

    /// Adds to the list under `key`.
    fn push(&mut self, key: &str, item: Value);

    /// Gives each of these fields its own spelling alone. Protobuf also reads `task_id` as `taskId`,
    /// and Go `TaskID`, so another spelling would slip past what Usher checks and rewrites.
    fn respell(&mut self, names: &[&str]);
}

impl Edit for Value {
    fn respell(&mut self, names: &[&str]) {
        let Some(fields) = self.as_object_mut() else { return };
        let folded = |key: &str| key.replace(['_', '-'], "").to_uppercase().to_lowercase();
        let misspelt = fields.keys().filter(|key| !names.contains(&key.as_str()));
        let meant = |key: &String| {
            Some((key.clone(), *names.iter().find(|name| folded(name) == folded(key))?))
        };
        for (key, name) in misspelt.filter_map(meant).collect::<Vec<_>>() {
            let value = fields.swap_remove(&key).unwrap_or_default();
            fields.entry(name).or_insert(value);
        }
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match (value.into(), self) {
            (Value::Null, this) => drop(this.remove(key)),
            (value, this @ (Value::Null | Value::Object(_))) => this[key] = value,
            _ => {}
        }
    }

    fn remove(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
    }

    fn each_mut(&mut self, key: &str) -> &mut [Value] {
        match self.get_mut(key) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) | None => &mut [],
            Some(one) => std::slice::from_mut(one),
        }
    }

    fn each(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self[key].as_str().filter(|text| !text.is_empty())
    }

    fn push(&mut self, key: &str, item: Value) {
        match self.get_mut(key) {
            Some(Value::Array(items)) => items.push(item),
            _ => self.set(key, vec![item]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn values_that_hide_in_a_string_are_counted() {
        for key in [RAW_VALUE_KEY, r"\u0024serde_json::private::R\u0061wValue"] {
            let json = format!(r#"{{"{key}": "[{}0]"}}"#, "0,".repeat(100));
            assert!(matches!(parse(json.as_bytes(), 50), Err(Unreadable::TooMany(50))), "{key}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_lone_surrogates_are_replaced(
            units in prop::collection::vec(prop::sample::select(&[0xD83D, 0xDE00, 0x5C, 0xE9][..]), 0..8),
        ) {
            let escapes: String = units.iter().map(|unit| format!(r"\u{unit:04x}")).collect();
            let read = parse(format!(r#""\\ud83d{escapes}""#).as_bytes(), 100).unwrap();
            prop_assert_eq!(read, format!(r"\ud83d{}", String::from_utf16_lossy(&units)));
        }
    }
}
