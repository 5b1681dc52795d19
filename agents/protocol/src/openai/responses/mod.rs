//! OpenAI's Responses API.
//!
//! Usher keeps responses itself, under ids of its own, so [`Responses`] is stateless like any other
//! [`Api`]. [`Continuation`] and [`Label`] are what a frontend needs for the rest.

mod continuation;
mod encoder;
mod events;
mod label;
mod meter;
mod output;
mod read_prompt;
mod request;
#[cfg(test)]
mod tests;
mod write_prompt;

use bytes::{Bytes, BytesMut};
use serde_json::Value;

pub use self::continuation::{Continuation, referenced_id, with_input};
use self::encoder::ResponseEncoder;
pub use self::encoder::unfinished;
pub use self::events::{Sent, opening_event, replay};
pub use self::label::{Label, response_id};
use super::Chat;
use crate::sse::Event;
use crate::value;
use crate::{
    AgentError, Api, ApiError, Draft, Encoder, Envelope, EventKind, Fragments, InvalidRequest,
    JsonBody, Meter, Overrides, Prompt, Protocol, Request, Surcharge, Untranslatable,
};

/// Follows the prefix in the id of each item that Usher wrote, which no provider would know.
const OWN_ITEM: &str = "_usher";
/// Before another provider's signature in `encrypted_content`, and before its redacted reasoning.
const SIGNED: &str = "usher.signed:";
const REDACTED: &str = "usher.redacted:";

/// `POST /v1/responses`.
#[derive(Debug)]
pub struct Responses;

impl Api for Responses {
    fn name(&self) -> &'static str {
        "responses"
    }

    fn title(&self) -> &'static str {
        "OpenAI Responses"
    }

    fn protocol(&self) -> Protocol {
        Protocol::OpenAi
    }

    fn format_field(&self) -> &'static str {
        "text.format"
    }

    fn messages_field(&self) -> &'static str {
        "input"
    }

    fn decode(&self, body: Bytes) -> Result<Request, InvalidRequest> {
        request::decode(body)
    }

    fn read_prompt(&self, body: &Value) -> Result<Prompt, Untranslatable> {
        read_prompt::read(body)
    }

    fn write_prompt(&self, prompt: &Prompt, request: &Request) -> Result<Value, Untranslatable> {
        write_prompt::write(prompt, request)
    }

    fn amend(
        &self,
        body: &JsonBody,
        instructions: Option<&str>,
    ) -> Result<Option<Bytes>, InvalidRequest> {
        request::amend(body, instructions)
    }

    fn rewrite(&self, request: &Request, body: &JsonBody, overrides: Overrides<'_>) -> Vec<Bytes> {
        body.splice(overrides.fields(request), None)
    }

    fn own_surcharge(&self, body: &JsonBody) -> Option<Surcharge> {
        request::surcharge(body)
    }

    fn bound_hosted_calls(&self, body: &JsonBody, most: u64) -> Option<Bytes> {
        Some(body.splice(vec![("max_tool_calls", most.into())], None).concat().into())
    }

    fn meter_reply(&self, body: &[u8], meter: &mut Meter) -> Result<(), AgentError> {
        meter::meter_reply(body, meter)
    }

    fn meter_event(&self, event: Event<'_>, meter: &mut Meter) -> EventKind {
        meter::meter_event(event, meter)
    }

    fn end_event(&self) -> Option<&'static [u8]> {
        None
    }

    fn read_output(&self, output: &Value, draft: &mut Draft) {
        output::read(output, draft);
    }

    fn fragments(&self, event: &Value) -> Fragments {
        events::fragments(event)
    }

    fn fold(&self, events: &[u8]) -> Value {
        events::fold(events)
    }

    fn unfold(&self, reply: &[u8], _wants_usage: bool) -> BytesMut {
        replay(&value::read(reply).unwrap_or_default(), 0)
    }

    fn encoder(&self, envelope: Envelope<'_>) -> Box<dyn Encoder> {
        Box::new(ResponseEncoder::new(envelope))
    }

    fn write_error(&self, error: ApiError<'_>) -> Bytes {
        Chat.write_error(error)
    }

    fn write_error_event(&self, error: &[u8], events: &mut BytesMut) {
        let reply = value::read(error).unwrap_or_default();
        events::write_error(&reply["error"], 0, events);
    }
}
