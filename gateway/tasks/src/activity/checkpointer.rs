//! Reads the frames of a task's call: it stores each checkpoint, and keeps the answer.

use jiff::Timestamp;
use serde_json::{Value, json};
use usher_agents::{Affinity, Frame, Interrupt, Polled, Response};
use usher_pipeline::{AccessLog, Error, ResponseStream};
use usher_protocol::{Answer, AnswerState, Delta, Draft, Envelope, Part, Request, a2a, value};
use usher_store::TaskState;

use super::Activity;
use super::wait::Tickets;
use crate::content::Content;
use crate::record::Task;

pub(super) struct Checkpointer<'a, 'r> {
    activity: &'a Activity<'a>,
    request: &'r Request,
    log: &'r AccessLog,
    /// Held until the call has a permit at its agent.
    tickets: &'r mut Tickets<'a>,
    /// What a model has streamed to a caller of its own API.
    events: Vec<u8>,
    max_event_bytes: u64,
    /// What an A2A agent has sent an A2A caller.
    task: a2a::Task,
    message: Option<Value>,
}

impl<'a, 'r> Checkpointer<'a, 'r> {
    pub(super) fn new(
        activity: &'a Activity<'a>,
        request: &'r Request,
        log: &'r AccessLog,
        tickets: &'r mut Tickets<'a>,
        max_event_bytes: u64,
    ) -> Self {
        let task = a2a::Task::default();
        Self {
            activity,
            request,
            log,
            tickets,
            events: Vec::new(),
            max_event_bytes,
            task,
            message: None,
        }
    }

    pub(super) async fn read(&mut self, mut stream: ResponseStream<'_>) -> Result<Response, Error> {
        loop {
            match stream.next().await {
                Polled::Frame(frame) => {
                    self.take(frame).await.unwrap_or_else(|cause| stream.fail(cause))
                }
                Polled::End(result) => return result,
            }
        }
    }

    async fn take(&mut self, frame: Frame) -> Result<(), Interrupt> {
        match frame {
            Frame::Checkpoint(affinity) => self.store(*affinity).await?,
            Frame::Started { .. } => {
                *self.tickets = Tickets::default();
                self.activity.edit(|call| call.attempts = call.attempts.max(1));
            }
            Frame::Raw(events) => self.keep_events(&events)?,
            Frame::Update(update) => self.keep_update(update),
            frame => match frame.into_delta() {
                Some(Delta::Part { part, .. }) if !part.is_plain() => {}
                Some(delta) => self.activity.run.tell(delta),
                None => {}
            },
        }
        Ok(())
    }

    /// The call goes on only once the store says where it is.
    async fn store(&mut self, affinity: Affinity) -> Result<(), Interrupt> {
        *self.tickets = Tickets::default();
        let Activity { run, address, lock, .. } = *self.activity;
        if let Some(mirror) =
            run.mirror.as_ref().filter(|_| address.is_none() && affinity.task.is_none())
        {
            mirror.start_afresh();
        }
        let request_id = &**self.log.id();
        let sent_to =
            (self.log.target().map(|target| target.to_string()).unwrap_or_default(), affinity);
        if let Some(lock) = lock {
            lock.note_sent((&run.id, address), request_id, &sent_to).await;
        }
        let change = |task: &mut Task| {
            task.outcome.state = TaskState::Working;
            let call = task.call_mut(address);
            call.outcome = TaskState::Working.into();
            call.sent_to = Some(sent_to);
            call.open_request = Some(request_id.to_owned());
            call.note_request(request_id);
            // If this is the first, it must not count as a request again after a crash.
            call.attempts = call.attempts.max(1);
        };
        run.save(None, change)
            .await
            .map_err(|_| Interrupt::Unavailable("the task could not be stored"))
    }

    /// A task stops reading an answer that is too large to store, as a caller would.
    fn keep_events(&mut self, events: &[u8]) -> Result<(), Interrupt> {
        let mut draft = Draft::default();
        self.request.api().inspect(|api| api.read_events(events, &mut draft));
        let text = draft.text();
        if !text.is_empty() {
            self.activity.run.tell(Delta::part(Part::Text(text)));
        }
        self.events.extend_from_slice(events);
        (self.events.len() as u64 <= self.max_event_bytes)
            .then_some(())
            .ok_or(Interrupt::CallerLeft)
    }

    fn keep_update(&mut self, update: Value) {
        self.task.apply(&update);
        if update["message"].is_object() {
            self.message = Some(update);
        } else if let Some(mirror) = &self.activity.run.mirror {
            mirror.add_update(update);
        }
    }

    /// The answer, and the same in its caller's protocol where the neutral form would lose some of it.
    pub(super) fn finish(mut self, response: Response, agent: &str) -> (Answer, Option<Content>) {
        match (response, self.request.api()) {
            (Response::Raw(reply), api) => {
                let content = api.map(|api| match self.request.stream {
                    true => {
                        self.events.extend_from_slice(&reply);
                        Content::of_reply(api, api.fold(&self.events))
                    }
                    false => Content::of_reply(api, value::read(&reply).unwrap_or_default()),
                });
                (Answer::default(), content)
            }
            (Response::Decoded(answer, Some(result)), _) => (answer, Some(Content::Tool(result))),
            (Response::Decoded(answer, None), Some(api))
                if answer.state == AnswerState::Completed && !answer.is_plain() =>
            {
                let id = &self.activity.run.id;
                let created = Timestamp::now().as_second();
                let encoder = api.encoder(Envelope {
                    id,
                    model: agent,
                    created,
                    request: Some(self.request),
                });
                let reply = encoder.whole(&answer, self.log.usage());
                (answer, Some(Content::of_reply(api, reply)))
            }
            (Response::Decoded(answer, None), _) => {
                // The caller has the messages, and one of them is its own request.
                self.task.keep_history(0);
                let task = self.task.id().map(|_| json!({"task": self.task}));
                (answer, self.message.or(task).map(Content::A2a))
            }
        }
    }
}
