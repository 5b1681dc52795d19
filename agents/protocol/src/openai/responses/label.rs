//! Gives a response Usher's id, and the fields that its caller sent in place of those that its agent got.

use bytes::{Bytes, BytesMut};
use memchr::memmem;
use serde_json::{Value, json};

use super::Continuation;
use crate::JsonBody;
use crate::sse::{Event, Parser};
use crate::value::{self, MAX_ANSWER_VALUES};

/// The id of the response to the request or the task `id`.
pub fn response_id(id: &str) -> String {
    format!("resp_{}", id.replace('-', ""))
}

/// The fields of a response that are Usher's to say.
#[derive(Debug)]
pub struct Label(Value);

impl Label {
    /// For the response `id` to the request `body`.
    pub fn new(id: &str, body: &JsonBody, continuation: &Continuation) -> Self {
        Self(json!({
            "id": id,
            "previous_response_id": continuation.previous,
            "background": continuation.is_background,
            "store": continuation.is_stored,
            // The agent would repeat a skill's instructions too.
            "instructions": body.tree("instructions"),
        }))
    }

    /// Writes it into a response.
    pub fn apply(&self, response: &mut Value) {
        if let (Some(fields), Some(own)) = (response.as_object_mut(), self.0.as_object()) {
            fields.extend(own.clone());
        }
    }

    /// Writes it into each of `events` that holds a response. Also returns the last such response.
    pub fn apply_to_events(&self, events: Bytes) -> (Bytes, Option<Value>) {
        const KEY: &str = "response";
        let may_hold_one = |json: &[u8]| memmem::find(json, br#""response""#).is_some();
        if !may_hold_one(&events) {
            return (events, None);
        }
        let mut written = BytesMut::new();
        let mut last = None;
        // No event is larger than all of them, so this cannot fail.
        drop(Parser::new(events.len()).push(&events, |event| {
            let data =
                may_hold_one(event.data).then(|| value::parse(event.data, MAX_ANSWER_VALUES));
            match data.and_then(Result::ok).filter(|data| data[KEY].is_object()) {
                Some(mut data) => {
                    self.apply(&mut data[KEY]);
                    Event { data: data.to_string().as_bytes(), ..event }.write_to(&mut written);
                    last = Some(data[KEY].take());
                }
                None => event.write_to(&mut written),
            }
        }));
        (written.freeze(), last)
    }
}
