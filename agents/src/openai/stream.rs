//! Relays an agent's stream event by event, and meters it on the way.

use bytes::{Bytes, BytesMut};
use serde_json::{Value, json};

use super::reply::Reply;
use crate::buffer::Buffer;
use crate::http::Response;
use crate::secrets::{Secrets, shortened};
use crate::sse::{Event, Parser};
use crate::{AgentError, Meter};

/// The end of a successful stream. [`ChatStream`] leaves it out, so that the call can be settled
/// before the caller sees it.
pub const DONE_EVENT: &[u8] = b"data: [DONE]\n\n";

/// A streamed answer.
pub struct ChatStream<'a> {
    /// Absent when the whole answer is in hand.
    source: Option<(Response<'a>, Parser, Buffer)>,
    relay: Relay<'a>,
}

struct Relay<'a> {
    wants_usage: bool,
    secrets: &'a Secrets,
    events: BytesMut,
    ending: Option<Result<(), AgentError>>,
}

impl<'a> ChatStream<'a> {
    pub(super) fn new(
        response: Response<'a>,
        buffer: Buffer,
        wants_usage: bool,
        secrets: &'a Secrets,
    ) -> Self {
        let relay = Relay { wants_usage, secrets, events: BytesMut::new(), ending: None };
        Self { source: Some((response, Parser::new(buffer.limit() as usize), buffer)), relay }
    }

    /// Streams a whole completion, for an agent that ignored `stream`. Clients would otherwise
    /// read it as an empty stream, with no error.
    pub(super) fn replay(completion: &[u8], wants_usage: bool, secrets: &'a Secrets) -> Self {
        let mut relay =
            Relay { wants_usage, secrets, events: BytesMut::new(), ending: Some(Ok(())) };
        let mut chunk: Value = serde_json::from_slice(completion).unwrap_or_default();
        let Some(fields) = chunk.as_object_mut() else { return Self { source: None, relay } };
        fields.insert("object".to_owned(), json!("chat.completion.chunk"));
        let usage = fields.remove("usage").filter(|_| wants_usage);
        let choices = fields.get_mut("choices").and_then(Value::as_array_mut).into_iter().flatten();
        for choice in choices.filter_map(Value::as_object_mut) {
            let mut delta = choice.remove("message").unwrap_or_else(|| json!({}));
            let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut);
            for (index, call) in
                calls.into_iter().flatten().filter_map(Value::as_object_mut).enumerate()
            {
                call.insert("index".to_owned(), index.into());
            }
            choice.insert("delta".to_owned(), delta);
        }
        Event::data(chunk.to_string().as_bytes()).write_to(&mut relay.events);
        if let Some(usage) = usage {
            chunk["choices"] = json!([]);
            chunk["usage"] = usage;
            Event::data(chunk.to_string().as_bytes()).write_to(&mut relay.events);
        }
        Self { source: None, relay }
    }

    /// The events that have arrived, in wire form, or `None` once the agent has sent `[DONE]`.
    pub async fn next(&mut self, meter: &mut Meter) -> Result<Option<Bytes>, AgentError> {
        loop {
            if !self.relay.events.is_empty() {
                return Ok(Some(std::mem::take(&mut self.relay.events).freeze()));
            }
            if let Some(ending) = self.relay.ending.take() {
                return ending.map(|()| None);
            }
            let Some((response, parser, buffer)) = &mut self.source else {
                return Err(AgentError::Cut);
            };
            let pushed = match response.chunk().await? {
                Some(bytes) => {
                    self.relay.events.reserve(bytes.len());
                    parser.push(&bytes, |event| self.relay.on_event(event, meter))
                }
                // Some agents end on `[DONE]` with no blank line. Any other loose end is a cut.
                None => {
                    self.relay.ending = Some(Err(AgentError::Cut));
                    parser.push(b"\n\n", |event| {
                        if is_done(event) {
                            meter.saw_end();
                            self.relay.ending = Some(Ok(()));
                        }
                    })
                }
            };
            let counted =
                buffer.count(parser.pending() as u64).map_err(|overflow| overflow.to_string());
            if let Err(cause) = pushed.map_err(|too_large| too_large.to_string()).and(counted) {
                self.relay.ending.get_or_insert(Err(AgentError::Unusable(cause)));
            }
        }
    }

    /// Frees the connection of a finished stream for another call.
    pub async fn recycle(self) {
        if let Some((response, ..)) = self.source {
            response.recycle().await;
        }
    }
}

fn is_done(event: Event<'_>) -> bool {
    event.data.trim_ascii() == b"[DONE]"
}

impl Relay<'_> {
    fn on_event(&mut self, event: Event<'_>, meter: &mut Meter) {
        if self.ending.is_some() || event.data.trim_ascii().is_empty() {
            return;
        }
        if is_done(event) {
            meter.saw_end();
            self.ending = Some(Ok(()));
            return;
        }
        let chunk = Reply::parse(event.data);
        if let Some(chunk) = &chunk {
            chunk.meter_chunk(meter);
        }
        let named_error =
            || (event.name == b"error").then(|| String::from_utf8_lossy(event.data).into());
        if let Some(message) = chunk.as_ref().and_then(Reply::error_message).or_else(named_error) {
            let message = shortened(self.secrets.blank_out(&message));
            self.ending = Some(Err(AgentError::Reported(message)));
        } else if self.wants_usage || !chunk.is_some_and(|chunk| chunk.is_only_usage()) {
            event.write_to(&mut self.events);
        }
    }
}
