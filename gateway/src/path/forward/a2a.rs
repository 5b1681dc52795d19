//! A call to an A2A agent: one turn of a task, followed to its end.

use std::pin::pin;
use std::time::Duration;

use http::HeaderMap;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use usher_agents::a2a::{A2aAgent, Method, Reader, TASK_NOT_FOUND, Task, TaskState, Updates};
use usher_agents::http::Line;
use usher_agents::message::{Ending, Event};
use usher_agents::value::Edit;
use usher_agents::{AgentError, Protocol, Wait};

use super::{Answer, Call};
use crate::path::{Error, Native};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const MAX_FAILED_POLLS: u32 = 10;
/// How long an abandoned call waits to learn its task's id, and then to cancel it.
const CANCEL_WAIT: Duration = Duration::from_secs(1);

struct Turn {
    reader: Reader,
    is_native: bool,
    /// What an A2A caller has been shown, while the rest is held back.
    shown: Task,
}

/// Cancels a task, and returns it as it then is. One that has just ended refuses to be cancelled.
async fn cancel(agent: &A2aAgent, line: Line<'_>, id: &str) -> Result<Task, AgentError> {
    match agent.task(line, Method::Cancel, id).await {
        Err(AgentError::Rpc(_)) => agent.task(line, Method::Get, id).await,
        cancelled => cancelled,
    }
}

impl<'a> Call<'a, '_, '_> {
    pub(super) async fn a2a(
        &mut self,
        agent: &'a A2aAgent,
        from_caller: &HeaderMap,
    ) -> Result<Answer<'a>, Error> {
        let (is_native, blocks) = match self.attempt.work.request.native {
            Native::A2a { blocks, .. } => (true, blocks),
            _ => (false, false),
        };
        if blocks {
            // Its first byte comes only when the task's turn is over.
            self.line.timeouts.first_byte = self.line.timeouts.total;
        }
        let (line, started) = (self.line, Instant::now());
        let interface = self.wait(agent.interface(line)).await?;
        let connection = self.wait(line.connect(&interface.endpoint)).await?;
        self.open(true).await?;

        // Only a stream shows the usage of each of the agent's steps. Without one, the task's id is
        // still wanted early, so that it can be cancelled, unless the caller chose to wait.
        let method = if interface.streams { Method::Stream } else { Method::Send };
        let returns_at_once =
            method == Method::Send && !blocks && self.attempt.place.task.is_none();
        let (mut params, mut headers) =
            (self.attempt.prepared.params.take(), std::mem::take(&mut self.headers));
        let mut configuration = params.remove("configuration");
        configuration.set("returnImmediately", returns_at_once.then_some(true));
        params.set("configuration", configuration);
        if let Some(asked) =
            ["a2a-extensions", "x-a2a-extensions"].iter().find_map(|name| from_caller.get(*name))
        {
            headers.insert("a2a-extensions", asked.clone());
        }

        let reader = Reader::new(self.attempt.place.told.clone());
        let mut turn = Turn { reader, is_native, shown: Task::default() };
        let mut opening = pin!(async {
            let mut updates =
                agent.send(&interface, connection, headers, method, params, line.buffer()).await?;
            Ok((updates.next().await?.ok_or(AgentError::Cut)?, updates))
        });
        let followed = match self.exchange.wait(&mut opening).await {
            Ok(Ok((first, updates))) => {
                self.follow(agent, &mut turn, first, updates, started).await
            }
            Ok(Err(error)) => Err(self.blame(error)),
            Err(error) => {
                // Work that has no id cannot be cancelled, so its answer is awaited for its usage.
                let patience = match error {
                    Error::CallerLeft if self.attempt.place.task.is_none() => line.timeouts.total,
                    _ => CANCEL_WAIT,
                };
                let late = async {
                    match error {
                        Error::CallerLeft => self.exchange.wait_alone(opening).await.ok()?.ok(),
                        _ => opening.await.ok(),
                    }
                };
                if let Ok(Some((first, _))) = timeout(patience, late).await {
                    self.meter(&mut turn, &first);
                    drop(self.commit().await);
                }
                Err(error)
            }
        };
        // An A2A caller cancels for itself. Its task outlasts this process, as a background task does.
        let is_task = self.attempt.work.sender.is_task;
        let is_abandoned = |error: &Error| match error {
            Error::Canceled => is_task || !is_native,
            Error::Unavailable(_) => !is_task && !is_native,
            _ => {
                error.of_agent().is_none_or(|error| error.effect(Protocol::A2a).may_have_run())
                    && !turn.reader.task().state().ends_turn()
            }
        };
        if followed.as_ref().is_err_and(is_abandoned)
            && let Some(id) = self.attempt.place.task.clone()
            && let Ok(Ok(task)) = timeout(CANCEL_WAIT, cancel(agent, line, &id)).await
        {
            self.meter(&mut turn, &json!({"task": task}));
        }
        Ok(Answer::Ended(followed?, None))
    }

    /// Reads the stream for as long as it lasts, and then polls.
    async fn follow(
        &mut self,
        agent: &A2aAgent,
        turn: &mut Turn,
        first: Value,
        mut updates: Updates<'_>,
        started: Instant,
    ) -> Result<Ending, Error> {
        let state = TaskState::of(&first["task"]["status"]);
        let mut next = Some(first);
        // The stream that answers a question may open with the task that is still asking it.
        if self.attempt.place.task.is_some() && state.ends_turn() && !state.is_terminal() {
            next = self.wait(updates.next()).await?.or(next);
        }
        while let Some(update) = next {
            if let Some(ending) = self.take(turn, update).await? {
                updates.recycle().await;
                return Ok(ending);
            }
            next = match self.exchange.wait(updates.next()).await? {
                Err(AgentError::Cut | AgentError::TimedOut(Wait::Idle, _)) => None,
                // Whatever its code says, the work has begun.
                Err(AgentError::Rpc(error)) => {
                    return Err(self.blame(AgentError::Reported(error.message)));
                }
                next => next.map_err(|error| self.blame(error))?,
            };
        }

        drop(updates);
        let id = self.attempt.place.task.clone().ok_or_else(|| self.blame(AgentError::Cut))?;
        let (line, mut pause, mut failures) = (self.line, FIRST_POLL, 0);
        while started.elapsed() < line.timeouts.total {
            self.exchange.wait(sleep(pause)).await?;
            pause = pause.mul_f32(1.5).min(SLOWEST_POLL);
            match self.exchange.wait(agent.task(line, Method::Get, &id)).await? {
                Ok(task) => {
                    failures = 0;
                    if let Some(ending) = self.take(turn, json!({"task": task})).await? {
                        return Ok(ending);
                    }
                }
                Err(AgentError::Rpc(error)) if error.code == TASK_NOT_FOUND => {
                    return Err(self.blame(AgentError::Reported("it has lost the task".to_owned())));
                }
                Err(_) if failures < MAX_FAILED_POLLS => {
                    (failures, pause) = (failures + 1, SLOWEST_POLL)
                }
                // Whatever the poll met, the message itself was delivered.
                Err(_) => return Err(self.blame(AgentError::Cut)),
            }
        }
        Err(self.blame(AgentError::TimedOut(Wait::Total, line.timeouts.total)))
    }

    fn read(&mut self, turn: &mut Turn, update: &Value) -> Vec<Event> {
        let (events, place) =
            (turn.reader.read(update, &mut self.attempt.meter), &mut self.attempt.place);
        place.task = turn.reader.task().id().map(str::to_owned).or(place.task.take());
        place.context = turn.reader.context().map(str::to_owned).or(place.context.take());
        events
    }

    /// Reads an update that nobody waits for any more.
    fn meter(&mut self, turn: &mut Turn, update: &Value) {
        self.read(turn, update);
        // A cancelled task's answer has not ended, so what it does not report is still estimated.
        if turn.reader.task().state() != TaskState::Canceled || self.attempt.meter.has_report() {
            turn.reader.finish(&mut self.attempt.meter);
        }
    }

    /// Passes one update on, and returns the answer if it ends the turn.
    async fn take(&mut self, turn: &mut Turn, update: Value) -> Result<Option<Ending>, Error> {
        let before =
            (turn.is_native && update["task"].is_object()).then(|| turn.reader.task().clone());
        let place = &self.attempt.place;
        let (had_context, had_task) = (place.context.is_some(), place.task.is_some());
        let mut events = self.read(turn, &update);
        let (last_events, ending) = turn.reader.finish(&mut self.attempt.meter).unzip();
        events.extend(last_events.into_iter().flatten());
        if let Some(ending) = &ending {
            self.attempt.place.told = turn.reader.told().clone();
            self.check(ending)?;
        } else if !had_task {
            self.commit().await?;
        }
        if !turn.is_native {
            for event in events {
                self.relay(event).await?;
            }
            if let Some(ending) = &ending {
                self.release(ending, true).await?;
            }
            return Ok(ending);
        }

        // The task may outlast this process, and its context must too.
        let (work, place) = (&self.attempt.work, &self.attempt.place);
        if let Some(thread) = &work.request.thread
            && !had_context
            && place.context.is_some()
            && ending.is_none()
        {
            thread.name.note_place(self.exchange.context, &work.target, place).await;
        }
        let task = turn.reader.task();
        let updates = match before.filter(|before| before.id().is_some()) {
            _ if update["message"].is_object() => vec![update],
            _ if self.is_held_back() && ending.is_some() => vec![json!({"task": task})],
            _ if self.is_held_back() && turn.shown.id().is_some() => Vec::new(),
            _ if self.is_held_back() => {
                turn.shown =
                    Task(json!({"id": task.id(), "status": {"state": TaskState::Working.name()}}));
                vec![json!({"task": turn.shown})]
            }
            Some(before)
                if !matches!(
                    self.attempt.work.request.native,
                    Native::A2a { blocks: true, .. }
                ) =>
            {
                before.changes_to(task)
            }
            _ => vec![update],
        };
        for update in updates {
            self.attempt.has_spoken = true;
            self.listener.hear_a2a(update, &self.attempt.place, self.exchange).await?;
        }
        Ok(ending)
    }
}
