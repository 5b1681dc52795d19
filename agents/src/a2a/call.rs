//! A call to an A2A agent: one turn of a task, followed to its end.

use std::pin::pin;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use usher_protocol::a2a::{Method, Reader, TASK_NOT_FOUND, Task, TaskState};
use usher_protocol::value::Edit;
use usher_protocol::{A2aSend, AgentError, Answer, Delta, Protocol, Wait, Wire};

use super::A2aBackend;
use super::client::Updates;
use crate::{Call, CallError, Frame, Interrupt};

const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(1);
const MAX_FAILED_POLLS: u32 = 10;
/// How long an abandoned call waits to learn its task's id, and then to cancel it.
const CANCEL_WAIT: Duration = Duration::from_secs(1);

/// Follows the agent's task through one turn.
struct Follower<'a, 'c> {
    agent: &'a A2aBackend,
    call: &'a mut Call<'c>,
    reader: Reader,
    /// Whether an A2A caller waits for the end, in one reply.
    blocks: bool,
    started: Instant,
}

pub(super) async fn take_turn(
    agent: &A2aBackend,
    call: &mut Call<'_>,
) -> Result<Answer, CallError> {
    let Wire::A2a(A2aSend { params, blocks, .. }) = &call.request.wire else {
        return Err(
            AgentError::Unreachable("the request was not prepared for A2A".to_owned()).into()
        );
    };
    if *blocks {
        // Its first byte comes only when the task's turn is over.
        call.options.timeouts.first_byte = call.options.timeouts.total;
    }
    let reader = Reader::new(call.affinity.told.clone());
    let mut follower = Follower { agent, call, reader, blocks: *blocks, started: Instant::now() };
    let followed = follower.send(params.clone()).await;
    if followed.as_ref().is_err_and(|error| follower.is_abandoned(error))
        && let Some(id) = follower.call.affinity.task.clone()
        && let Ok(Ok(task)) = timeout(CANCEL_WAIT, follower.cancel(&id)).await
    {
        follower.meter(&json!({"task": task}));
    }
    followed
}

impl Follower<'_, '_> {
    async fn send(&mut self, mut params: Value) -> Result<Answer, CallError> {
        let agent = self.agent;
        let options = self.call.options;
        let cancellation = self.call.cancellation;
        let interface = self.call.wait(agent.interface(options)).await?;
        let connection = self.call.wait(options.connect(&interface.endpoint)).await?;
        self.call.open(true).await?;

        // Only a stream shows the usage of each of the agent's steps. Without one, the task's id is
        // still wanted early, so that it can be cancelled, unless the caller chose to wait.
        let method = if interface.streams { Method::Stream } else { Method::Send };
        let is_new = self.call.affinity.task.is_none();
        let returns_at_once = method == Method::Send && !self.blocks && is_new;
        let mut configuration = params.remove("configuration");
        configuration.set("returnImmediately", returns_at_once.then_some(true));
        params.set("configuration", configuration);
        let mut headers = std::mem::take(&mut self.call.headers);
        let mut names = ["a2a-extensions", "x-a2a-extensions"].into_iter();
        if let Some(asked) = names.find_map(|name| self.call.caller_headers.get(name)) {
            headers.insert("a2a-extensions", asked.clone());
        }

        let mut opening = pin!(async {
            let buffer = options.buffer();
            let mut updates =
                agent.send(&interface, connection, headers, method, params, buffer).await?;
            Ok::<_, AgentError>((updates.next().await?.ok_or(AgentError::Cut)?, updates))
        });
        let interrupt = match cancellation.wait(&mut opening).await {
            Ok(opened) => {
                let (first, updates) = opened?;
                return self.follow(first, updates).await;
            }
            Err(interrupt) => interrupt,
        };
        // Work that has no id cannot be cancelled, so its answer is awaited for its usage.
        let has_left = interrupt == Interrupt::CallerLeft;
        let patience = if has_left && is_new { options.timeouts.total } else { CANCEL_WAIT };
        let late = async {
            match has_left {
                true => cancellation.wait_without_caller(opening).await?.ok(),
                false => opening.await.ok(),
            }
        };
        if let Ok(Some((first, _))) = timeout(patience, late).await {
            self.meter(&first);
            _ = self.call.checkpoint().await;
        }
        Err(interrupt.into())
    }

    /// An A2A caller cancels for itself. Its task outlasts this process, as a background task does.
    fn is_abandoned(&self, error: &CallError) -> bool {
        let is_open = !self.reader.task().state().ends_turn();
        match error {
            CallError::Interrupted(Interrupt::Canceled) => {
                self.call.is_task || !self.call.is_native()
            }
            CallError::Interrupted(Interrupt::Unavailable(_)) => {
                !self.call.is_task && !self.call.is_native()
            }
            CallError::Agent(error) => {
                is_open && error.diagnose(Protocol::A2a).effect.may_have_run()
            }
            _ => is_open,
        }
    }

    /// Cancels a task, and returns it as it then is. One that has just ended refuses to be cancelled.
    async fn cancel(&self, id: &str) -> Result<Task, AgentError> {
        match self.agent.ask_after(self.call.options, Method::Cancel, id).await {
            Err(AgentError::Rpc(_)) => {
                self.agent.ask_after(self.call.options, Method::Get, id).await
            }
            cancelled => cancelled,
        }
    }

    /// Reads the stream for as long as it lasts, and then polls.
    async fn follow(
        &mut self,
        first: Value,
        mut updates: Updates<'_>,
    ) -> Result<Answer, CallError> {
        let state = TaskState::of(&first["task"]["status"]);
        let mut next = Some(first);
        // The stream that answers a question may open with the task that is still asking it.
        if self.call.affinity.task.is_some() && state.ends_turn() && !state.is_terminal() {
            next = self.call.wait(updates.next()).await?.or(next);
        }
        while let Some(update) = next {
            if let Some(answer) = self.pass_on(update).await? {
                updates.recycle();
                return Ok(answer);
            }
            next = match self.call.cancellation.wait(updates.next()).await? {
                Err(AgentError::Cut | AgentError::TimedOut(Wait::Idle, _)) => None,
                // Whatever its code says, the work has begun.
                Err(AgentError::Rpc(error)) => {
                    return Err(AgentError::Reported(error.message).into());
                }
                next => next?,
            };
        }
        drop(updates);
        Box::pin(self.poll()).await
    }

    async fn poll(&mut self) -> Result<Answer, CallError> {
        let id = self.call.affinity.task.clone().ok_or(AgentError::Cut)?;
        let options = self.call.options;
        let cancellation = self.call.cancellation;
        let mut pause = FIRST_POLL;
        let mut failures = 0;
        while self.started.elapsed() < options.timeouts.total {
            cancellation.wait(sleep(pause)).await?;
            pause = pause.mul_f32(1.5).min(SLOWEST_POLL);
            match cancellation.wait(self.agent.ask_after(options, Method::Get, &id)).await? {
                Ok(task) => {
                    failures = 0;
                    if let Some(answer) = self.pass_on(json!({"task": task})).await? {
                        return Ok(answer);
                    }
                }
                Err(AgentError::Rpc(error)) if error.code == TASK_NOT_FOUND => {
                    return Err(AgentError::Reported("it has lost the task".to_owned()).into());
                }
                Err(_) if failures < MAX_FAILED_POLLS => {
                    failures += 1;
                    pause = SLOWEST_POLL;
                }
                // Whatever the poll met, the message itself was delivered.
                Err(_) => return Err(AgentError::Cut.into()),
            }
        }
        Err(AgentError::TimedOut(Wait::Total, options.timeouts.total).into())
    }

    fn read(&mut self, update: &Value) -> Vec<Delta> {
        let deltas = self.reader.read(update, self.call.meter);
        let affinity = &mut *self.call.affinity;
        affinity.task = self.reader.task().id().map(str::to_owned).or(affinity.task.take());
        affinity.context = self.reader.context().map(str::to_owned).or(affinity.context.take());
        deltas
    }

    /// Reads an update that nobody waits for any more.
    fn meter(&mut self, update: &Value) {
        self.read(update);
        // A cancelled task's answer has not ended, so what it does not report is still estimated.
        if self.reader.task().state() != TaskState::Canceled || self.call.meter.has_report() {
            self.reader.finish(self.call.meter);
        }
    }

    /// Passes one update on, and returns the answer if it ends the turn.
    async fn pass_on(&mut self, update: Value) -> Result<Option<Answer>, CallError> {
        let is_native = self.call.is_native();
        // A caller that has been sent the task is from then on sent only its changes.
        let is_snapshot = is_native && !self.blocks && update["task"].is_object();
        let known = self.reader.task();
        let before = (is_snapshot && known.id().is_some()).then(|| known.clone());
        let had_task = self.call.affinity.task.is_some();

        let mut deltas = self.read(&update);
        let (last_deltas, answer) = self.reader.finish(self.call.meter).unzip();
        deltas.extend(last_deltas.into_iter().flatten());
        if answer.is_some() {
            self.call.affinity.told = self.reader.told().clone();
        } else if !had_task {
            self.call.checkpoint().await?;
        }
        let frames: Vec<Frame> = match before {
            _ if !is_native && !self.call.original.stream => Vec::new(),
            _ if !is_native => deltas.into_iter().map(Frame::Delta).collect(),
            Some(before) => {
                before.changes_to(self.reader.task()).into_iter().map(Frame::Update).collect()
            }
            None => vec![Frame::Update(update)],
        };
        for frame in frames {
            self.call.frames.send(frame).await?;
        }
        Ok(answer)
    }
}
