//! The stage that hands a request to a background task, and follows that for a caller who waits.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;
use usher_agents::{Frame, Response};
use usher_pipeline::{Error, Exchange, Failure, Next, Pipeline, Stage};
use usher_protocol::{Delta, Part};

use crate::accept::{Accepted, TaskOptions};
use crate::channel::{Channel, NOT_TAKEN};
use crate::content::load_answer;
use crate::lookup::load;
use crate::news::{News, Subscription};
use crate::record::Task;
use crate::tasks::Tasks;

/// News comes only from this process, so the store is asked now and then too.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Hears all that happens to a task from the moment that it is made.
pub struct Follower<'a> {
    tasks: &'a Tasks,
    id: String,
    news: Subscription<'a>,
}

pub enum TaskUpdate {
    /// The task as it is, which may be as it was.
    Task(Box<Task>),
    Delta(Delta),
}

impl Tasks {
    /// The pipeline for callers' requests.
    pub fn pipeline(&self) -> Pipeline<'_> {
        Pipeline { background: self }
    }

    pub fn follow(&self, id: &str) -> Follower<'_> {
        Follower { tasks: self, id: id.to_owned(), news: self.local.board.subscribe(id) }
    }
}

impl Follower<'_> {
    pub async fn next(&mut self) -> Result<TaskUpdate, Error> {
        match timeout(POLL_INTERVAL, self.news.next()).await {
            Ok(News::Delta(delta)) => Ok(TaskUpdate::Delta(delta)),
            Ok(News::Changed) | Err(_) => {
                Ok(TaskUpdate::Task(load(&self.tasks.services, &self.id).await?.into()))
            }
        }
    }

    /// Passes on the task's progress, and returns the task once it has ended or asks a question.
    async fn attend(mut self, exchange: &Exchange<'_>) -> Result<Task, Error> {
        exchange.frames.send(Frame::Started { has_tasks: false }).await?;
        loop {
            match exchange.cancellation.wait(self.next()).await.map_err(Error::from) {
                Ok(Ok(TaskUpdate::Task(task))) if !task.state().is_active() => return Ok(*task),
                Ok(Ok(TaskUpdate::Delta(delta @ Delta::Progress(_))))
                    if exchange.turn.request.stream =>
                {
                    exchange.frames.send(Frame::Delta(delta)).await?;
                }
                // The run waits out an outage of the store, and so does its caller.
                Ok(Ok(_) | Err(Error::Unavailable(_))) => {}
                // A retry would start a second run.
                Err(Error::Unavailable(_)) => {
                    let cause = format!("the gateway is stopping; task {} will go on", self.id);
                    return Err(Failure::new(503, "stopped", cause).into());
                }
                Ok(Err(error)) | Err(error) => return Err(error),
            }
        }
    }
}

/// Serves a request to a workflow, or the answer to a task's question, as if an agent had it.
#[async_trait]
impl Stage for Tasks {
    fn applies(&self, exchange: &Exchange<'_>) -> bool {
        exchange.needs_task()
    }

    async fn call(&self, exchange: &mut Exchange<'_>, _: Next<'_>) -> Result<Response, Error> {
        let Exchange { context, turn, ref log, ref frames, .. } = *exchange;
        let id = exchange.answered_task().unwrap_or(log.id());
        let follower = self.follow(id);
        let options = TaskOptions { is_attended: true, ..TaskOptions::default() };
        let accepted = self.accept(exchange, options).await;
        if let (Err(error), Some(thread)) = (&accepted, &turn.thread) {
            thread.name.update(context, Err(error)).await;
        }
        let (task, notice) = match accepted? {
            Accepted::Outdated(task) if task.state().is_paused() => {
                (task, Some(Part::Text(NOT_TAKEN.to_owned())))
            }
            Accepted::Outdated(task) => {
                let task =
                    if task.state().is_active() { follower.attend(exchange).await? } else { task };
                let notice = Part::Text(answered_elsewhere(&task));
                (task, Some(notice))
            }
            Accepted::Started(_) => {
                let attended = follower.attend(exchange).await;
                let has_left = matches!(attended, Err(Error::CallerLeft | Error::Canceled));
                if has_left && exchange.answered_task().is_none() {
                    drop(self.cancel(id, None).await);
                }
                (attended?, None)
            }
        };
        log.note_task(task.spent().usage(), task.spent().cost(), task.call.attempts > 0);
        let mut answer = load_answer(&self.services, &task).await?;
        answer.parts.splice(..0, notice);
        Channel::Conversation.note_shown(&self.services, &task).await;
        if turn.request.stream {
            for delta in answer.deltas() {
                frames.send(Frame::Delta(delta)).await?;
            }
        }
        Ok(answer.into())
    }
}

/// Goes before the outcome that is shown in place of taking a message.
fn answered_elsewhere(task: &Task) -> String {
    let verdicts = task.steps.values().filter_map(|step| step.verdict.as_ref());
    let last =
        verdicts.filter(|verdict| verdict.is_by_operator).max_by_key(|verdict| verdict.at_ms);
    let verdict = last.map(|verdict| format!(" `{}` said: {}", verdict.by, verdict.in_words()));
    format!(
        "Your message was not used, because an operator has answered the task's question.{}",
        verdict.unwrap_or_default()
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::Value;
    use usher_pipeline::testing::{Fixture, Mock, chat};
    use usher_protocol::a2a::Dialect;
    use usher_protocol::{Answer, AnswerState};
    use usher_store::TaskState;

    use super::*;
    use crate::{Mirror, Mirrors};

    const POLICY: &str = "
agents:
  agent: {openai: {url: 'http://127.0.0.1:9'}}
  sign-off:
    workflow:
      steps:
        check: {approval: 'Send {{input}}?'}
        send: {agent: agent, input: '{{input}}', needs: check}";

    struct NoMirrors;

    #[async_trait]
    impl Mirrors for NoMirrors {
        async fn open(&self, _: &Tasks, _: &Task) -> Option<Box<dyn Mirror>> {
            None
        }

        async fn notification(
            &self,
            _: &Tasks,
            _: &str,
            _: &str,
            _: Dialect,
        ) -> Result<Option<Value>, Error> {
            Ok(None)
        }
    }

    #[tokio::test]
    async fn only_a_workflows_request_becomes_a_task() {
        let fixture = Fixture::new(POLICY).await;
        let tasks = Tasks::new(Arc::clone(&fixture.services), Box::new(NoMirrors)).unwrap();
        let turn = chat("the invoice");
        let next = Mock::answering("ok");
        Next(&[&tasks, &next]).run(&mut fixture.routed(&turn, "agent")).await.unwrap();

        let mut exchange = fixture.routed(&turn, "sign-off");
        let response = Next(&[&tasks, &next]).run(&mut exchange).await.unwrap();
        let question = Answer::text(AnswerState::InputRequired, "Send the invoice?");
        assert_eq!(response.answer(), Some(&question));
        let stored = load(&fixture.services, exchange.log.id()).await.unwrap();
        assert_eq!(stored.state(), TaskState::InputRequired);
        assert_eq!(next.targets(), ["agent"]);
    }
}
