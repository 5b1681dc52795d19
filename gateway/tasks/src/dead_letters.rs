//! What can be done with a task that has failed: retry it, mend a result first, or give it up.

use serde_json::{Map, Value};
use usher_pipeline::{Error, bounded};
use usher_protocol::Answer;
use usher_store::TaskState;

use crate::content::answer_payload;
use crate::control::wrong_state;
use crate::decision::typed_result;
use crate::input::guard;
use crate::record::{CallRecord, Outcome, OutputSource};
use crate::{Task, Tasks, changed};

impl Tasks {
    /// Gives a dead letter another go. Its finished steps and calls stay.
    pub async fn retry(&self, task: Task) -> Result<Task, Error> {
        self.retry_with(task, Map::new()).await
    }

    /// The same, with new `results` for steps whose results a person typed.
    pub async fn retry_with(
        &self,
        mut task: Task,
        results: Map<String, Value>,
    ) -> Result<Task, Error> {
        if task.state() != TaskState::Failed {
            return Err(wrong_state(&task, "and only one that failed can be retried"));
        }
        let mut payloads = Vec::new();
        for (name, result) in results {
            let mut parts = vec![typed_result(result)];
            guard(self, &task, &mut parts).await?;
            let step = task.steps.get_mut(&name);
            let typed = step
                .filter(|step| step.source == Some(OutputSource::Person) && step.verdict.is_none());
            let typed = typed
                .ok_or_else(|| Error::invalid(format_args!("step `{name}` has no typed result")))?;
            let output = answer_payload(Answer::of(parts));
            typed.set(Outcome::completed(&output));
            payloads.push(output);
        }
        let is_unfinished = |call: &&mut CallRecord| call.outcome.state != TaskState::Completed;
        for step in
            task.steps.values_mut().filter(|step| step.outcome.state != TaskState::Completed)
        {
            step.outcome = TaskState::Pending.into();
            step.started_ms = None;
            step.ended_ms = None;
            step.calls.iter_mut().filter(is_unfinished).for_each(CallRecord::reopen);
        }
        task.call.reopen();
        // Its caller's own deadline has served its purpose.
        let snapshot = self.services.snapshot();
        let workflow = snapshot.target(&task.plan.target).filter(|_| task.workflow.is_some());
        let own = workflow.map(|target| snapshot.policy.agents[target.agent_index].timeouts.total);
        task.allowed_ms = own.unwrap_or(snapshot.policy.tasks.deadline).as_millis() as i64;
        self.wake(task, payloads, false).await
    }

    /// Makes a dead letter a cancelled task, which keeps its error.
    pub async fn dismiss(&self, mut task: Task) -> Result<Task, Error> {
        if task.state() != TaskState::Failed {
            return Err(wrong_state(&task, "and only one that failed can be dismissed"));
        }
        task.outcome = Outcome { error: task.outcome.error, ..TaskState::Canceled.into() };
        let row = task.next_row(&self.services.peers.id, Vec::new());
        bounded(self.services.store.save_task(row)).await?.then_some(task).ok_or_else(changed)
    }
}
