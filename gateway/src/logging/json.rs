//! An event as one line of JSON. tracing-subscriber's own format checks every fragment for UTF-8,
//! which made the log line a seventh of a request's instructions.

use std::fmt::Debug;

use jiff::Timestamp;
use serde::Serialize;
use tracing::Event;
use tracing::field::{Field, Visit};

pub(super) fn line(event: &Event<'_>) -> Vec<u8> {
    let mut object = Object(Vec::with_capacity(640));
    object.add("timestamp", format_args!("{:.6}", Timestamp::now()));
    object.add("level", event.metadata().level().as_str());
    event.record(&mut object);
    object.0.extend_from_slice(b"}\n");
    object.0
}

struct Object(Vec<u8>);

impl Object {
    /// Names are identifiers from the source, so only the value needs escaping.
    fn add(&mut self, name: &'static str, value: impl Serialize) {
        self.0.extend_from_slice(if self.0.is_empty() { b"{\"" } else { b",\"" });
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        // A scalar written to memory cannot fail.
        drop(serde_json::to_writer(&mut self.0, &value));
    }
}

impl Visit for Object {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.add(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field.name(), value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field.name(), format_args!("{value:?}"));
    }
}
