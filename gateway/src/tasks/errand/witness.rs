//! Stands where a caller would, while a task's call is under way.

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use usher_agents::a2a;
use usher_agents::buffer::Buffer;
use usher_agents::message::{Ending, Event, Part};
use usher_agents::openai::streamed_text;
use usher_router::Target;

use super::Errand;
use super::wait::Turns;
use crate::path::{CallerLeft, Downstream, Error, Exchange, Listener, Place};
use crate::tasks::{Content, Run, State, Task};

pub(super) struct Witness<'a, 't> {
    errand: &'a Errand<'a>,
    request_id: String,
    /// Its places at the heads of its lines, until it has one at the agent.
    turns: &'t mut Turns<'a>,
    /// What an A2A agent has sent an A2A caller.
    task: a2a::Task,
    message: Option<Value>,
}

impl<'a, 't> Witness<'a, 't> {
    pub(super) fn new(
        errand: &'a Errand<'a>,
        exchange: &Exchange<'_>,
        turns: &'t mut Turns<'a>,
    ) -> Self {
        let request_id = exchange.id().to_string();
        Self { errand, request_id, turns, task: a2a::Task::default(), message: None }
    }

    pub(super) fn into_native(mut self) -> Option<Content> {
        // The caller has the messages, and one of them is its own request.
        self.task.keep_history(0);
        let task = self.task.id().map(|_| json!({"task": self.task}));
        self.message.or(task).map(Content::A2a)
    }
}

#[async_trait]
impl Listener for Witness<'_, '_> {
    async fn commit(&mut self, target: &Target, place: &Place) -> Result<(), Error> {
        *self.turns = Turns::default();
        let (run, address) = (self.errand.run, self.errand.address);
        if let Some(mirror) =
            run.mirror.as_ref().filter(|_| address.is_none() && place.task.is_none())
        {
            mirror.start_afresh();
        }
        let sent_to = (target.to_string(), place.clone());
        if let Some(lock) = self.errand.lock {
            lock.note_sent((&run.id, address), &self.request_id, &sent_to).await;
        }
        let change = |task: &mut Task| {
            task.outcome.state = State::Working;
            let call = task.call_mut(address);
            call.outcome = State::Working.into();
            call.sent_to = Some(sent_to);
            call.open_request = Some(self.request_id.clone());
            call.note_request(&self.request_id);
            // If this is the first, it must not count as a request again after a crash.
            call.attempts = call.attempts.max(1);
        };
        run.save(None, change).await.map_err(|_| Error::Unavailable("the task could not be stored"))
    }

    async fn run_steps(&mut self, exchange: &mut Exchange<'_>) -> Result<Ending, Error> {
        *self.turns = Turns::default();
        self.errand.edit(|call| call.attempts = call.attempts.max(1));
        self.errand.subject.run_steps(self.errand.run, exchange).await
    }

    async fn hear(&mut self, event: Event, _: &mut Exchange<'_>) -> Result<(), Error> {
        self.errand.run.tell(event);
        Ok(())
    }

    async fn hear_a2a(
        &mut self,
        update: Value,
        _: &Place,
        _: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        self.task.apply(&update);
        if update["message"].is_object() {
            self.message = Some(update);
        } else if let Some(mirror) = &self.errand.run.mirror {
            mirror.hear_a2a(update);
        }
        Ok(())
    }
}

/// Keeps the stream that an OpenAI agent sends an OpenAI caller.
pub(super) struct Capture<'a> {
    run: &'a Run,
    events: Vec<u8>,
    limit: u64,
}

impl<'a> Capture<'a> {
    pub(super) fn new(run: &'a Run, limit: u64) -> Self {
        Self { run, events: Vec::new(), limit }
    }

    pub(super) fn into_events(self) -> Vec<u8> {
        self.events
    }
}

#[async_trait]
impl Downstream for Capture<'_> {
    async fn read_body(&mut self, buffer: Buffer) -> Result<Bytes, Error> {
        Ok(buffer.finish())
    }

    async fn start(
        &mut self,
        _: StatusCode,
        _: HeaderMap,
        _: Option<usize>,
    ) -> Result<(), CallerLeft> {
        Ok(())
    }

    async fn write(&mut self, events: Bytes, _: bool) -> Result<(), CallerLeft> {
        let text = streamed_text(&events);
        if !text.is_empty() {
            self.run.tell(Event::Part(Part::Text(text)));
        }
        self.events.extend_from_slice(&events);
        (self.events.len() as u64 <= self.limit).then_some(()).ok_or(CallerLeft)
    }

    async fn closed(&mut self) {
        std::future::pending().await
    }
}
