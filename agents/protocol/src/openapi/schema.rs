//! Turns a document's schemas into JSON Schemas that stand alone.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::value::Edit;

/// References within references are written out as deep as fits, trying each of these.
const DEPTHS: [usize; 5] = [8, 4, 3, 2, 1];
const MAX_CHAINED_REFERENCES: usize = 16;
const MAX_NESTING: usize = 48;

/// The keywords whose value is a schema or a list of them, and those that name schemas.
const HOLD_SCHEMAS: [&str; 7] =
    ["items", "prefixItems", "additionalProperties", "allOf", "anyOf", "oneOf", "not"];
const NAME_SCHEMAS: [&str; 2] = ["properties", "patternProperties"];
/// The others that tell a caller what to send.
const KEPT: [&str; 19] = [
    "type",
    "description",
    "format",
    "enum",
    "const",
    "default",
    "required",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "deprecated",
];

#[derive(Clone, Copy)]
pub(super) struct Document<'a>(pub(super) &'a Value);

impl<'a> Document<'a> {
    /// `value`, or what it refers to. No other document is ever read.
    pub(super) fn follow(self, mut value: &'a Value) -> Option<&'a Value> {
        for _ in 0..MAX_CHAINED_REFERENCES {
            let Some(reference) = value.text("$ref") else { return Some(value) };
            let pointer = percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
            value = self.0.pointer(&pointer)?;
        }
        None
    }

    /// `schema` with its references written out, as many clients need it. What is recursive, or does
    /// not fit in `max_values`, takes any value and is left to the server.
    pub(super) fn inline(self, schema: &'a Value, max_values: usize) -> Value {
        let attempt = |depth| {
            Inliner { document: self, within: Vec::new(), depth, room: max_values }
                .schema(schema, 0)
        };
        DEPTHS.into_iter().find_map(attempt).unwrap_or_else(|| self.outline(schema))
    }

    fn outline(self, schema: &'a Value) -> Value {
        let mut outline = json!({});
        for key in ["type", "description"] {
            outline.set(key, self.follow(schema).map(|schema| schema[key].clone()));
        }
        outline
    }
}

struct Inliner<'a> {
    document: Document<'a>,
    /// The references that are being written out.
    within: Vec<&'a str>,
    depth: usize,
    room: usize,
}

impl<'a> Inliner<'a> {
    /// `None` once the room is used up.
    fn schema(&mut self, schema: &'a Value, nesting: usize) -> Option<Value> {
        let fields = match schema {
            Value::Object(fields) if nesting < MAX_NESTING => fields,
            Value::Array(all) if nesting < MAX_NESTING => {
                return all.iter().map(|one| self.schema(one, nesting + 1)).collect();
            }
            Value::Bool(_) => return Some(schema.clone()),
            _ => return Some(json!({})),
        };
        self.room = self.room.checked_sub(1 + fields.len() + schema.each("enum").len())?;
        let mut written = match schema.text("$ref") {
            Some(reference) => self.reference(reference, schema, nesting)?,
            None => json!({}),
        };
        for (key, value) in fields {
            match key.as_str() {
                key if HOLD_SCHEMAS.contains(&key) => {
                    written.set(key, self.schema(value, nesting + 1)?)
                }
                key if NAME_SCHEMAS.contains(&key) => {
                    written.set(key, self.named(value, nesting + 1)?)
                }
                key if KEPT.contains(&key) => written.set(key, value.clone()),
                _ => {}
            }
        }
        self.modernise(schema, &mut written);
        Some(written)
    }

    fn reference(
        &mut self,
        reference: &'a str,
        schema: &'a Value,
        nesting: usize,
    ) -> Option<Value> {
        let may_enter = self.within.len() < self.depth && !self.within.contains(&reference);
        let Some(target) = self.document.follow(schema).filter(|_| may_enter) else {
            return Some(self.document.outline(schema));
        };
        self.within.push(reference);
        let written = self.schema(target, nesting + 1);
        self.within.pop();
        written
    }

    fn named(&mut self, schemas: &'a Value, nesting: usize) -> Option<Map<String, Value>> {
        let mut written = Map::new();
        for (name, schema) in schemas.as_object().into_iter().flatten() {
            if !self.is_read_only(schema) {
                written.insert(name.clone(), self.schema(schema, nesting)?);
            }
        }
        Some(written)
    }

    fn is_read_only(&self, schema: &'a Value) -> bool {
        schema["readOnly"] == true
            || self.document.follow(schema).is_some_and(|own| own["readOnly"] == true)
    }

    /// Rewrites what OpenAPI 3.0 says in a way of its own.
    fn modernise(&self, schema: &'a Value, written: &mut Value) {
        if schema["nullable"] == true && written["type"].is_string() {
            written.set("type", json!([written["type"], "null"]));
        }
        for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
            if let Some(is_exclusive) = written[flag].as_bool() {
                let limit = is_exclusive.then(|| written.remove(bound));
                written.set(flag, limit);
            }
        }
        if let Value::Array(mut names) = written.remove("required") {
            let is_sent = |name: &str| !self.is_read_only(&schema["properties"][name]);
            names.retain(|name| name.as_str().is_some_and(is_sent));
            written.set("required", Some(names).filter(|names| !names.is_empty()));
        }
    }
}
