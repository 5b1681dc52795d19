//! One call of a task, seen through: it waits for its agent, is retried if that is safe, and is
//! looked for after a crash.

mod attempt;
mod checkpointer;
mod recover;
mod verdict;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::HeaderMap;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use usher_agents::Backend;
use usher_pipeline::{AccessLog, Context, Error, Failure, Lineage, Plan, Turn};
use usher_protocol::Answer;
use usher_store::{Payload, TaskState};

pub(crate) use self::recover::cancel_at_agent;
pub(crate) use self::verdict::Verdict;
use crate::backoff::backoff;
use crate::locks::ResourceLock;
use crate::record::{Address, CallRecord, Outcome};
use crate::run::{Bounds, Interruption, Run, Suspended};
use crate::{Content, Task};

const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(30)];

/// Gives a call its request. Nothing of it is held while the call waits.
#[async_trait]
pub(crate) trait ActivityInput: Sync {
    async fn request(&self, activity: &Activity<'_>, context: Context<'_>) -> Result<Turn, Error>;

    /// Refuses an answer that is of no use.
    fn check(&self, _: &Answer) -> Result<(), String> {
        Ok(())
    }

    /// For a workflow's run: what takes it through its steps, as the request that `log` is of.
    fn backend<'a>(&'a self, _run: &'a Run, _log: &'a AccessLog) -> Option<Box<dyn Backend + 'a>> {
        None
    }
}

/// The request that the task was accepted with.
pub(crate) struct StoredInput;

#[async_trait]
impl ActivityInput for StoredInput {
    async fn request(&self, activity: &Activity<'_>, context: Context<'_>) -> Result<Turn, Error> {
        let (hash, thread) = activity.run.with(|task| (task.request.clone(), task.thread.clone()));
        let mut turn = Content::load(context.services, &hash).await?.into_turn()?;
        if let Some(thread) = thread {
            turn.rejoin(context, &thread).await?;
        }
        Ok(turn)
    }
}

/// What a call does while its agent is down.
pub(crate) enum IfDown {
    Wait,
    Fail,
    /// It fails while one of these is up, since the step can go on without it.
    WaitUnless(Vec<String>),
}

pub(crate) struct Activity<'a> {
    pub(crate) run: &'a Run,
    pub(crate) address: Address,
    pub(crate) plan: Plan,
    pub(crate) input: &'a dyn ActivityInput,
    pub(crate) lineage: Lineage,
    pub(crate) headers: Arc<HeaderMap>,
    pub(crate) retries: u32,
    /// For each try.
    pub(crate) timeout: Option<Duration>,
    /// If that is not for its agent to say.
    pub(crate) is_idempotent: Option<bool>,
    pub(crate) if_down: IfDown,
    /// The lock that its step holds.
    pub(crate) lock: Option<&'a ResourceLock<'a>>,
    pub(crate) cancel: &'a CancellationToken,
    pub(crate) halt: &'a CancellationToken,
}

impl<'a> Activity<'a> {
    pub(crate) fn new(
        run: &'a Run,
        address: Address,
        plan: Plan,
        input: &'a dyn ActivityInput,
    ) -> Self {
        Self {
            lineage: run.with(|task| task.lineage.clone()),
            headers: Arc::new(run.headers()),
            retries: 0,
            timeout: None,
            is_idempotent: None,
            if_down: IfDown::Wait,
            lock: None,
            cancel: &run.cancel,
            halt: &run.halt,
            run,
            address,
            plan,
            input,
        }
    }

    /// Goes on from wherever the call stands. The outcome is active only if it was halted.
    pub(crate) async fn perform(&self) -> Result<Outcome, Suspended> {
        loop {
            let call = self.call();
            let verdict = match call.outcome.state {
                TaskState::Queued => Box::pin(self.try_once(&call)).await?,
                TaskState::Working => Box::pin(self.recover(&call)).await,
                _ => return Ok(call.outcome),
            };
            let (outcome, payload) = match verdict {
                Verdict::Halted => return Ok(call.outcome),
                Verdict::Again => (TaskState::Queued.into(), None),
                Verdict::Settled(outcome, payload) => (outcome, payload),
                Verdict::Failed { failure, is_passing, payload } => {
                    (self.after_failure(failure, is_passing, payload.as_ref()), payload)
                }
            };
            self.conclude(outcome, payload).await?;
        }
    }

    /// Sends the call once its agent takes it, however long that is in coming.
    pub(crate) async fn try_once(&self, call: &CallRecord) -> Result<Verdict, Suspended> {
        let [first, most] = RETRY_PAUSES;
        if let Some(round) = call.failures.checked_sub(1) {
            let pause = sleep(backoff(first, most, round));
            if let Err(cause) = self.bounds(self.run.deadline).wait(pause).await {
                return Ok(self.broken(cause, call.outcome.error.clone()));
            }
        }
        let own_end = self.timeout.map(|timeout| Instant::now() + timeout);
        self.send_when_possible(own_end.unwrap_or(self.run.deadline).min(self.run.deadline)).await
    }

    fn after_failure(&self, failure: Failure, is_passing: bool, said: Option<&Payload>) -> Outcome {
        let failures = self.edit(|call| {
            call.failures += 1;
            call.failures
        });
        let is_retried = is_passing
            && failures <= self.retries
            && (!failure.may_have_run || self.is_idempotent())
            && Instant::now() < self.run.deadline;
        let state = if is_retried { TaskState::Queued } else { TaskState::Failed };
        Outcome { state, output: said.map(|said| said.hash.clone()), ..failure.into() }
    }

    async fn conclude(&self, outcome: Outcome, payload: Option<Payload>) -> Result<(), Suspended> {
        let change = |task: &mut Task| {
            let call = task.call_mut(self.address);
            // An answer that never reached its agent is still to be given.
            let is_unsent = outcome.error.as_ref().is_some_and(|error| !error.may_have_run);
            if !is_unsent {
                call.answer = None;
            }
            match outcome.state {
                TaskState::Canceled | TaskState::Queued => call.overrule(outcome),
                _ => call.outcome = outcome,
            }
            call.held_up_by = None;
            call.ended_us = Timestamp::now().as_microsecond();
        };
        self.run.save(payload, change).await
    }

    fn call(&self) -> CallRecord {
        self.edit(|call| call.clone())
    }

    fn edit<T>(&self, work: impl FnOnce(&mut CallRecord) -> T) -> T {
        self.run.with(|task| work(task.call_mut(self.address)))
    }

    fn bounds(&self, deadline: Instant) -> Bounds<'_> {
        Bounds { cancel: self.cancel, halt: self.halt, deadline }
    }

    /// Of whoever was sent it, which may be a stand-in.
    pub(crate) fn is_idempotent(&self) -> bool {
        let (snapshot, call) = (self.run.tasks.services.snapshot(), self.call());
        let target = snapshot.target(call.agent());
        let by_policy = target.is_some_and(|target| {
            snapshot.policy.agents[target.agent_index].is_idempotent_at(target.skill.as_deref())
        });
        self.is_idempotent.unwrap_or(by_policy)
    }

    /// `last` is what it was last waiting on.
    fn broken(&self, cause: Interruption, last: Option<Failure>) -> Verdict {
        match cause {
            Interruption::Canceled => Verdict::Settled(TaskState::Canceled.into(), None),
            Interruption::Halted => Verdict::Halted,
            Interruption::Late => {
                let mut failure = self.late();
                failure
                    .message
                    .extend(last.map(|last| format!(" while waiting: {}", last.message)));
                Verdict::Failed { failure, is_passing: true, payload: None }
            }
        }
    }

    fn late(&self) -> Failure {
        let cause = match self.timeout.filter(|_| Instant::now() < self.run.deadline) {
            Some(timeout) => format!("the step's timeout of {timeout:?} passed"),
            None => "the task's deadline passed".to_owned(),
        };
        Failure::new(504, "agent_timeout", cause)
    }
}
