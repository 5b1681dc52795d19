//! Turns an agent's answer into a task's updates, and those into the caller's reply.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_agents::a2a::{TaskState, rename_ids};
use usher_agents::message::{Ending, Event, Part, State};
use usher_agents::value::Edit;

use super::Wire;
use super::reading::ends_turn;
use super::tasks::LiveTask;
use super::turns::Running;
use crate::path::{Answer, Claim, Error, Exchange, Kept, Listener, Place, Served};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// One reply, when the turn ends.
    Wait,
    /// One reply, as soon as there is a task.
    Return,
    Stream,
}

pub(super) struct Writer {
    live: Arc<LiveTask>,
    running: Running,
    wire: Wire,
    mode: Mode,
    /// The caller's message, until it has joined the task's history.
    message: Option<Value>,
    claim: Claim,
    /// The question that the message answers.
    question: Option<Value>,
    has_replied: bool,
    has_artifact: bool,
    /// The update that ends the turn. It waits until the call is settled.
    last: Option<Value>,
}

impl Writer {
    pub(super) fn new(
        running: Running,
        wire: Wire,
        mode: Mode,
        mut message: Value,
        claim: Claim,
    ) -> Self {
        let live = Arc::clone(&running.live);
        message.set("taskId", live.id.as_str());
        message.set("contextId", live.context.as_str());
        let question = live.state().ends_turn().then(|| live.task().0.remove("status"));
        Self {
            live,
            running,
            wire,
            mode,
            message: Some(message),
            claim,
            question,
            has_replied: false,
            has_artifact: false,
            last: None,
        }
    }

    /// Stores the task, and shows it to a caller that does not wait. A stream must begin with it.
    async fn announce(&mut self, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        if self.join_history(exchange) {
            self.live.save();
        }
        if self.mode == Mode::Wait || std::mem::replace(&mut self.has_replied, true) {
            return Ok(());
        }
        self.claim.keep(Ok(Kept::Task(self.live.id.clone())), exchange);
        self.live.gateway.notes.share().await;
        let task = json!({"task": self.live.task()});
        self.wire.update(task, (self.mode == Mode::Stream).then_some(false), exchange).await
    }

    /// Returns whether the message had not joined it before.
    fn join_history(&mut self, exchange: &Exchange<'_>) -> bool {
        let mut record = self.live.record.lock();
        record.target = exchange.target().map(ToString::to_string).unwrap_or_default();
        self.message.take().map(|message| record.task.add_to_history(message)).is_some()
    }

    async fn publish(&mut self, update: Value, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        self.live.apply(&update);
        match self.mode {
            Mode::Stream => self.wire.update(update, Some(false), exchange).await,
            _ => Ok(()),
        }
    }

    fn artifact_update(&mut self, parts: &[Part], is_last: bool) -> Value {
        self.live.artifact_update(parts, std::mem::replace(&mut self.has_artifact, true), is_last)
    }

    /// The last update, for an agent that has no tasks of its own.
    async fn close(&mut self, ending: Ending, exchange: &mut Exchange<'_>) -> Result<Value, Error> {
        let Ending { state, parts, data } = ending;
        if state == State::Failed {
            return Ok(self.live.moved_to(TaskState::Failed, &parts));
        }
        let mut rest = if self.has_artifact { Vec::new() } else { parts };
        rest.extend(data.map(Part::Data));
        if !rest.is_empty() {
            let update = self.artifact_update(&rest, true);
            self.publish(update, exchange).await?;
        }
        let (mut update, usage) = (self.live.moved_to(TaskState::Completed, &[]), exchange.usage());
        update["statusUpdate"].set(
            "metadata",
            json!({"usage": {"input_tokens": usage.input(), "output_tokens": usage.output}}),
        );
        Ok(update)
    }

    pub(super) async fn finish(
        mut self,
        served: Result<Served<'_>, Error>,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        let (mut last, error) = match (served, self.last.take()) {
            (Ok(Served { place, answer, .. }), last) => {
                self.live.record.lock().place = place;
                match (last, answer) {
                    (Some(last), _) => (last, None),
                    (None, Answer::Ended(ending, _)) => (self.close(ending, exchange).await?, None),
                    (None, Answer::Chat(_)) => {
                        (self.close(Ending::default(), exchange).await?, None)
                    }
                }
            }
            (Err(Error::Canceled), _) => {
                (self.live.status_update(self.live.task().0.remove("status")), None)
            }
            (Err(error), _) => match self.failure(&error, exchange) {
                Some(update) => (update, Some(error)),
                None if self.has_replied => return Err(error),
                None => {
                    self.claim.keep(Err(&error), exchange);
                    return Err(error);
                }
            },
        };
        if last["message"].is_object() && self.message.is_some() {
            self.claim.keep(Ok(Kept::Result(last.clone())), exchange);
            return self
                .wire
                .update(last, (self.mode == Mode::Stream).then_some(true), exchange)
                .await;
        }
        if let Some(message) = last.get("message") {
            last = self
                .live
                .status_update(super::tasks::status(TaskState::Completed, Some(message.clone())));
        }

        self.join_history(exchange);
        self.live.apply(&last);
        self.live.save();
        let (task, id) = (json!({"task": self.live.task()}), self.live.id.clone());
        match &error {
            // The caller that waits is told the cause, with its status, and never of the task.
            Some(error) if !self.has_replied || !exchange.has_run() => {
                self.claim.keep(Err(error), exchange)
            }
            _ => self.claim.keep(Ok(Kept::Task(id)), exchange),
        }
        let Self { live, running, wire, mode, has_replied, .. } = self;
        drop(running);
        live.gateway.notes.share().await;
        match (mode, has_replied, &error) {
            (Mode::Stream, true, _) => wire.update(last, Some(true), exchange).await?,
            (_, false, None) => {
                wire.update(task, (mode == Mode::Stream).then_some(true), exchange).await?
            }
            _ => {}
        }
        error.map_or(Ok(()), Err)
    }

    /// What an error does to the task, if anything.
    fn failure(&mut self, error: &Error, exchange: &Exchange<'_>) -> Option<Value> {
        let has_own_task = self.live.record.lock().place.task.is_some();
        match self.question.take() {
            _ if self.message.is_some() => None,
            // It goes on at its agent, where the next process will look for it.
            _ if has_own_task && matches!(error, Error::Unavailable(_)) => None,
            Some(question) if !exchange.has_run() => Some(self.live.status_update(question)),
            _ => Some(self.live.moved_to(TaskState::Failed, &[Part::Text(error.to_string())])),
        }
    }
}

#[async_trait]
impl Listener for Writer {
    async fn begin(&mut self, has_tasks: bool, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        // An agent with tasks of its own may answer with a plain message, and then there is none.
        if has_tasks && self.question.is_none() {
            return Ok(());
        }
        self.live.apply(&self.live.moved_to(TaskState::Working, &[]));
        self.announce(exchange).await
    }

    async fn hear(&mut self, event: Event, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let update = match event {
            Event::Part(part) => self.artifact_update(&[part], false),
            Event::Progress(text) => self.live.moved_to(TaskState::Working, &[Part::Text(text)]),
        };
        self.publish(update, exchange).await
    }

    async fn hear_a2a(
        &mut self,
        mut update: Value,
        place: &Place,
        exchange: &mut Exchange<'_>,
    ) -> Result<(), Error> {
        rename_ids(&mut update, &self.live.id, &self.live.context);
        if self.live.record.lock().place.task.is_none() {
            self.live.record.lock().place = place.clone();
        }
        if ends_turn(&update) {
            self.last = Some(update);
            return Ok(());
        }
        if update["task"].is_object() && !self.has_replied {
            self.live.apply(&update);
            return self.announce(exchange).await;
        }
        self.announce(exchange).await?;
        self.publish(update, exchange).await
    }
}
