//! How a step comes to hold its lock.

use usher_pipeline::Failure;
use usher_protocol::text_of;
use usher_store::time::now_ms;
use usher_store::{TaskState, hash_key};

use super::Graph;
use super::step::{StepResult, StepRunner};
use crate::content::text_payload;
use crate::locks::{OpenCall, ResourceLock};
use crate::record::{Outcome, QuestionKind};
use crate::run::{Bounds, Interruption, Suspended};

impl<'a> StepRunner<'a> {
    /// The product is that of a step that did not get its lock.
    pub(super) async fn take_lock(
        &self,
    ) -> Result<Result<Option<ResourceLock<'a>>, StepResult>, Suspended> {
        let (Graph { run, halt, .. }, Some(template)) = (self.graph, &self.step.lock) else {
            return Ok(Ok(None));
        };
        let name = match self.graph.fill(template, false).await? {
            Ok(name) => hash_key([text_of(&name.parts).as_str()]),
            Err(failure) => return Ok(Err(failure.into())),
        };
        // A call that outlived a crash may have been paid for, so it is seen to its end.
        let is_in_flight = self.has_call_in(TaskState::Working);
        if !is_in_flight {
            self.enter(TaskState::Waiting).await?;
        }
        let halt = if is_in_flight { &run.halt } else { halt };
        let bounds = Bounds { cancel: &run.cancel, halt, deadline: run.deadline };
        let late =
            Failure::new(504, "agent_timeout", "the deadline passed while waiting for its lock");
        let taking = async {
            let since_ms = now_ms();
            let lock = ResourceLock::take(&run.tasks, name).await;
            self.reconcile(&lock).await;
            let blocks = |call: &OpenCall| {
                !self.has_made(call) || (!is_in_flight && call.affinity.task.is_some())
            };
            let overdue = lock.await_open_calls(since_ms, blocks).await;
            if overdue.is_empty() { Ok(Some(lock)) } else { Err(self.ask_about(&overdue)) }
        };
        Ok(match bounds.wait(taking).await {
            Ok(taken) => taken,
            // Past the deadline, it can only be looked up.
            Err(Interruption::Late) if is_in_flight => Ok(None),
            Err(Interruption::Late) => Err(late.into()),
            Err(Interruption::Canceled | Interruption::Halted) => Err(TaskState::Waiting.into()),
        })
    }

    fn has_call_in(&self, state: TaskState) -> bool {
        self.calls().iter().any(|call| call.outcome.state == state)
    }

    fn has_made(&self, call: &OpenCall) -> bool {
        call.run == self.graph.run.id && call.address.is_some_and(|(step, _)| step == self.position)
    }

    /// Brings the lock's open calls in line with what this step's record says.
    async fn reconcile(&self, lock: &ResourceLock<'_>) {
        let run = self.graph.run;
        let unlocked = run.with(|task| task.steps[self.position].unlocked.clone());
        lock.forget(|call| unlocked.contains(&call.request));
        // A person has decided what became of its own calls that cannot be looked up.
        if !self.has_call_in(TaskState::Working) && !self.has_call_in(TaskState::NeedsDecision) {
            lock.forget(|call| self.has_made(call) && call.affinity.task.is_none());
        }
        for (slot, call) in self.calls().iter().enumerate() {
            if let (TaskState::Working, Some(request), Some(sent_to)) =
                (call.outcome.state, call.requests.last(), &call.sent_to)
            {
                lock.note_sent((&run.id, Some((self.position, slot))), request, sent_to).await;
            }
        }
    }

    fn ask_about(&self, overdue: &[OpenCall]) -> StepResult {
        let requests = overdue.iter().map(|call| call.request.clone()).collect();
        self.graph.run.with(|task| task.steps[self.position].blockers = requests);
        let describe = |call: &OpenCall| format!("`{}` for the run {}", call.target, call.run);
        let question = text_payload(format!(
            "Step `{}` cannot take its lock, because an agent may still be at work under it: {}. \
             Answer `retry` to wait again, `unlock` if that work has ended, or `stop`.",
            self.name,
            overdue.iter().map(describe).collect::<Vec<_>>().join(", ")
        ));
        let outcome = Outcome::asking(TaskState::NeedsDecision, QuestionKind::Lock, &question);
        StepResult { payload: Some(question), ..outcome.into() }
    }
}
