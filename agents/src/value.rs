//! Edits JSON of any shape. `value[key] = …` panics on all but objects, and peers send anything.

use serde_json::Value;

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
}

impl Edit for Value {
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
