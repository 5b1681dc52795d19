//! Turns an agent's answer into a task's updates, and those into the caller's reply.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use usher_agents::{Affinity, Frame, Response};
use usher_pipeline::{Claim, Error, StoredResponse};
use usher_protocol::a2a::{TaskState, rename_ids};
use usher_protocol::value::Edit;
use usher_protocol::{Answer, AnswerState, Delta, Part};

use super::Responder;
use super::reading::ends_turn;
use super::tasks::LiveTask;
use super::turns::Running;
use crate::reply::{FrameEncoder, Reply};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// One reply, when the turn ends.
    Wait,
    /// One reply, as soon as there is a task.
    Return,
    Stream,
}

pub(super) struct TaskEncoder {
    live: Arc<LiveTask>,
    running: Running,
    responder: Responder,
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
    /// Where the agent has the task, as of the last checkpoint.
    affinity: Affinity,
}

impl TaskEncoder {
    pub(super) fn new(
        running: Running,
        responder: Responder,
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
            responder,
            mode,
            message: Some(message),
            claim,
            question,
            has_replied: false,
            has_artifact: false,
            last: None,
            affinity: Affinity::default(),
        }
    }

    /// Stores the task, and shows it to a caller that does not wait. A stream must begin with it.
    async fn announce(&mut self, reply: &mut Reply<'_>) -> Result<(), Error> {
        if self.join_history(reply) {
            self.live.save();
        }
        if self.mode == Mode::Wait || std::mem::replace(&mut self.has_replied, true) {
            return Ok(());
        }
        self.claim.keep(Ok(StoredResponse::Task(self.live.id.clone())), reply.log());
        self.live.services().kv.share().await;
        let task = json!({"task": self.live.task()});
        self.responder.update(task, (self.mode == Mode::Stream).then_some(false), reply).await
    }

    /// Returns whether the message had not joined it before.
    fn join_history(&mut self, reply: &Reply<'_>) -> bool {
        let mut record = self.live.record.lock();
        record.target = reply.log().target().map(|target| target.to_string()).unwrap_or_default();
        self.message.take().map(|message| record.task.add_to_history(message)).is_some()
    }

    async fn publish(&mut self, update: Value, reply: &mut Reply<'_>) -> Result<(), Error> {
        self.live.apply(&update);
        match self.mode {
            Mode::Stream => self.responder.update(update, Some(false), reply).await,
            _ => Ok(()),
        }
    }

    fn artifact_update(&mut self, parts: &[Part], is_last: bool) -> Value {
        self.live.artifact_update(parts, std::mem::replace(&mut self.has_artifact, true), is_last)
    }

    /// The last update, for an agent that has no tasks of its own.
    async fn close(&mut self, answer: Answer, reply: &mut Reply<'_>) -> Result<Value, Error> {
        let Answer { state, parts, data, .. } = answer;
        if state == AnswerState::Failed {
            return Ok(self.live.moved_to(TaskState::Failed, &parts));
        }
        let mut rest = if self.has_artifact { Vec::new() } else { parts };
        rest.extend(data.map(Part::Data));
        if !rest.is_empty() {
            let update = self.artifact_update(&rest, true);
            self.publish(update, reply).await?;
        }
        let (mut update, usage) =
            (self.live.moved_to(TaskState::Completed, &[]), reply.log().usage());
        update["statusUpdate"].set(
            "metadata",
            json!({"usage": {"input_tokens": usage.input(), "output_tokens": usage.output}}),
        );
        Ok(update)
    }

    pub(super) async fn finish(
        mut self,
        result: Result<Response, Error>,
        affinity: Affinity,
        reply: &mut Reply<'_>,
    ) -> Result<(), Error> {
        let (mut last, error) = match (result, self.last.take()) {
            (Ok(response), last) => {
                self.live.record.lock().affinity = affinity;
                match last {
                    Some(last) => (last, None),
                    None => (
                        self.close(response.answer().cloned().unwrap_or_default(), reply).await?,
                        None,
                    ),
                }
            }
            (Err(Error::Canceled), _) => {
                (self.live.status_update(self.live.task().0.remove("status")), None)
            }
            (Err(error), _) => match self.failure(&error, reply) {
                Some(update) => (update, Some(error)),
                None if self.has_replied => return Err(error),
                None => {
                    self.claim.keep(Err(&error), reply.log());
                    return Err(error);
                }
            },
        };
        if last["message"].is_object() && self.message.is_some() {
            self.claim.keep(Ok(StoredResponse::Result(last.clone())), reply.log());
            return self
                .responder
                .update(last, (self.mode == Mode::Stream).then_some(true), reply)
                .await;
        }
        if let Some(message) = last.get("message") {
            last = self
                .live
                .status_update(super::tasks::status(TaskState::Completed, Some(message.clone())));
        }

        self.join_history(reply);
        self.live.apply(&last);
        self.live.save();
        let (task, id) = (json!({"task": self.live.task()}), self.live.id.clone());
        match &error {
            // The caller that waits is told the cause, with its status, and never of the task.
            Some(error) if !self.has_replied || !reply.log().has_run() => {
                self.claim.keep(Err(error), reply.log())
            }
            _ => self.claim.keep(Ok(StoredResponse::Task(id)), reply.log()),
        }
        let Self { live, running, responder, mode, has_replied, .. } = self;
        drop(running);
        live.services().kv.share().await;
        match (mode, has_replied, &error) {
            (Mode::Stream, true, _) => responder.update(last, Some(true), reply).await?,
            (_, false, None) => {
                responder.update(task, (mode == Mode::Stream).then_some(true), reply).await?
            }
            _ => {}
        }
        error.map_or(Ok(()), Err)
    }

    /// What an error does to the task, if anything.
    fn failure(&mut self, error: &Error, reply: &Reply<'_>) -> Option<Value> {
        let has_own_task = self.live.record.lock().affinity.task.is_some();
        match self.question.take() {
            _ if self.message.is_some() => None,
            // It goes on at its agent, where the next process will look for it.
            _ if has_own_task && matches!(error, Error::Unavailable(_)) => None,
            Some(question) if !reply.log().has_run() => Some(self.live.status_update(question)),
            _ => Some(self.live.moved_to(TaskState::Failed, &[Part::Text(error.to_string())])),
        }
    }

    async fn begin(&mut self, has_tasks: bool, reply: &mut Reply<'_>) -> Result<(), Error> {
        // An agent with tasks of its own may answer with a plain message, and then there is none.
        if has_tasks && self.question.is_none() {
            return Ok(());
        }
        self.live.apply(&self.live.moved_to(TaskState::Working, &[]));
        self.announce(reply).await
    }

    async fn add_delta(&mut self, delta: Delta, reply: &mut Reply<'_>) -> Result<(), Error> {
        let update = match delta {
            Delta::Part { part, .. } => self.artifact_update(&[part], false),
            Delta::Progress(text) => self.live.moved_to(TaskState::Working, &[Part::Text(text)]),
        };
        self.publish(update, reply).await
    }

    async fn add_update(&mut self, mut update: Value, reply: &mut Reply<'_>) -> Result<(), Error> {
        rename_ids(&mut update, &self.live.id, &self.live.context);
        if self.live.record.lock().affinity.task.is_none() {
            self.live.record.lock().affinity = self.affinity.clone();
        }
        if ends_turn(&update) {
            self.last = Some(update);
            return Ok(());
        }
        if update["task"].is_object() && !self.has_replied {
            self.live.apply(&update);
            return self.announce(reply).await;
        }
        self.announce(reply).await?;
        self.publish(update, reply).await
    }
}

#[async_trait]
impl FrameEncoder for TaskEncoder {
    async fn encode(&mut self, frame: Frame, reply: &mut Reply<'_>) -> Result<(), Error> {
        match frame {
            Frame::Checkpoint(affinity) => {
                self.affinity = *affinity;
                Ok(())
            }
            Frame::Started { has_tasks } => self.begin(has_tasks, reply).await,
            Frame::Update(update) => self.add_update(update, reply).await,
            frame => match frame.into_delta() {
                Some(delta) => self.add_delta(delta, reply).await,
                None => Ok(()),
            },
        }
    }
}
