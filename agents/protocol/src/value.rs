//! Reads and edits JSON of any shape. `value[key] = …` panics on all but objects, and peers send anything.

use bytes::Bytes;
use serde_json::Value;

/// The most values in a request that is read as a tree. Each costs some hundred bytes to hold, and
/// only two to send.
pub const MAX_REQUEST_VALUES: usize = 100_000;
/// The same for an agent's answer, which is held once and has been paid for.
pub const MAX_ANSWER_VALUES: usize = 1_000_000;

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

/// Reads JSON of at most `most` values.
pub fn parse(json: &[u8], most: usize) -> Result<Value, Unreadable> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    if json.len() > most && count_values(json) > most {
        return Err(Unreadable::TooMany(most));
    }
    Ok(serde_json::from_slice(json)?)
}

/// `value` as JSON. `to_string` would pass each fragment through a formatter.
pub fn to_bytes(value: &Value) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

/// About how many values `json` has, found without building any.
pub(crate) fn count_values(mut json: &[u8]) -> usize {
    let mut count = 0;
    loop {
        let quote = memchr::memchr(b'"', json).unwrap_or(json.len());
        count += json[..quote].iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count();
        let Some(rest) = json.get(quote + 1..).and_then(after_string) else { return count };
        json = rest;
    }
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
