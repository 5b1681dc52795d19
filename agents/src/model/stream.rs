//! Reads a model's stream event by event, and meters it on the way.

use bytes::{Bytes, BytesMut};
use usher_protocol::memory::Buffer;
use usher_protocol::sse::{Event, Parser};
use usher_protocol::{AgentError, Api, EventKind, Meter, Secrets};

use crate::http::HttpResponse;

/// A streamed answer. It leaves out the last event, so that the call can be settled before the
/// caller sees that.
pub(super) struct ModelStream<'a> {
    /// Absent when the whole answer is in hand.
    source: Option<(HttpResponse<'a>, Parser, Buffer)>,
    relay: Relay<'a>,
}

pub(super) struct Relay<'a> {
    api: &'static dyn Api,
    wants_usage: bool,
    secrets: &'a Secrets,
    events: BytesMut,
    last_event: BytesMut,
    end: Option<Result<(), AgentError>>,
}

impl<'a> Relay<'a> {
    pub(super) fn new(api: &'static dyn Api, wants_usage: bool, secrets: &'a Secrets) -> Self {
        Self {
            api,
            wants_usage,
            secrets,
            events: BytesMut::new(),
            last_event: BytesMut::new(),
            end: None,
        }
    }

    pub(super) fn read(self, response: HttpResponse<'a>, buffer: Buffer) -> ModelStream<'a> {
        let parser = Parser::new(buffer.limit() as usize);
        ModelStream { source: Some((response, parser, buffer)), relay: self }
    }

    /// Streams a whole reply, from an agent that ignored `stream`. Clients would otherwise read it
    /// as an empty stream, with no error.
    pub(super) fn replay(mut self, reply: &[u8]) -> ModelStream<'a> {
        let events = self.api.unfold(reply, self.wants_usage);
        // The reply has been metered, and no event is larger than all of them.
        drop(
            Parser::new(events.len())
                .push(&events, |event| self.on_event(event, &mut Meter::default())),
        );
        ModelStream { source: None, relay: self }
    }

    fn on_event(&mut self, event: Event<'_>, meter: &mut Meter) {
        if self.end.is_some() || event.data.trim_ascii().is_empty() {
            return;
        }
        match self.api.meter_event(event, meter) {
            EventKind::End => {
                match self.api.end_event() {
                    Some(usual) => self.last_event.extend_from_slice(usual),
                    None => event.write_to(&mut self.last_event),
                }
                self.end = Some(Ok(()));
            }
            EventKind::Error(message) => self.end = Some(Err(self.secrets.reported(&message))),
            EventKind::Overloaded => self.end = Some(Err(AgentError::Overloaded)),
            EventKind::Usage if !self.wants_usage => {}
            EventKind::Output | EventKind::Usage => event.write_to(&mut self.events),
        }
    }

    /// Some agents leave out the blank line after the last event. Any other loose end is a cut.
    fn on_loose_end(&mut self, event: Event<'_>, meter: &mut Meter) {
        let mut alone = Meter::default();
        self.api.meter_event(event, &mut alone);
        if alone.has_ended() || alone.has_report() {
            self.on_event(event, meter);
        }
    }

    /// Some leave out the last event too, which is no loss once they have said why they stopped.
    fn on_close(&mut self, meter: &Meter) {
        if self.end.is_none() {
            let usual = self.api.end_event().filter(|_| meter.has_ended());
            self.end = Some(
                usual.map(|usual| self.last_event.extend_from_slice(usual)).ok_or(AgentError::Cut),
            );
        }
    }
}

impl ModelStream<'_> {
    /// The events that have arrived, in wire form, or `None` once the agent has sent its last.
    pub(super) async fn next(&mut self, meter: &mut Meter) -> Result<Option<Bytes>, AgentError> {
        let relay = &mut self.relay;
        loop {
            if !relay.events.is_empty() {
                return Ok(Some(std::mem::take(&mut relay.events).freeze()));
            }
            if let Some(end) = relay.end.take() {
                return end.map(|()| None);
            }
            let (response, parser, buffer) = self.source.as_mut().ok_or(AgentError::Cut)?;
            response.set_has_content(meter.output_bytes() > 0 || meter.has_ended());
            let Some(bytes) = response.chunk().await? else {
                drop(parser.push(b"\n\n", |event| relay.on_loose_end(event, meter)));
                relay.on_close(meter);
                continue;
            };
            relay.events.reserve(bytes.len());
            let pushed = parser.push(&bytes, |event| relay.on_event(event, meter));
            let counted = buffer.count(parser.pending() as u64).map_err(|full| full.to_string());
            if let Err(cause) = pushed.map_err(|too_large| too_large.to_string()).and(counted) {
                relay.end.get_or_insert(Err(AgentError::TooLarge(cause)));
            }
        }
    }

    /// That of a stream that has ended well.
    pub(super) fn last_event(&mut self) -> Bytes {
        std::mem::take(&mut self.relay.last_event).freeze()
    }

    /// Frees the connection of a finished stream for another call.
    pub(super) fn recycle(self) {
        self.source.into_iter().for_each(|(response, ..)| response.recycle());
    }
}
