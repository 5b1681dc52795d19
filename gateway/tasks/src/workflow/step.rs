//! One step: its calls, and what follows if they fail.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::Instant;
use usher_pipeline::{Context, Error, Failure, Turn};
use usher_policies::workflow::{self, OnFailure};
use usher_protocol::{Answer, Delta, Part};
use usher_store::time::{ms_after, now_ms};
use usher_store::{Payload, TaskState, hash_key};

use super::Graph;
use crate::Task;
use crate::activity::{Activity, ActivityInput, IfDown};
use crate::content::{answer_payload, text_payload};
use crate::locks::ResourceLock;
use crate::record::{CallRecord, Outcome, OutputSource, QuestionKind, Role};
use crate::run::Suspended;

/// Takes one step of a run to its end.
pub(super) struct StepRunner<'a> {
    pub(super) graph: &'a Graph<'a>,
    pub(super) step: &'a workflow::Step,
    pub(super) position: usize,
    pub(super) name: &'a str,
    lock: Option<ResourceLock<'a>>,
}

/// What a step came to.
#[derive(Default)]
pub(super) struct StepResult {
    pub(super) outcome: Outcome,
    pub(super) source: Option<OutputSource>,
    pub(super) chosen: Option<String>,
    /// Its output, if the store does not have that for this task yet.
    pub(super) payload: Option<Payload>,
}

impl<T: Into<Outcome>> From<T> for StepResult {
    fn from(outcome: T) -> Self {
        Self { outcome: outcome.into(), ..Self::default() }
    }
}

impl<'a> StepRunner<'a> {
    pub(super) fn new(graph: &'a Graph<'a>, position: usize) -> Option<Self> {
        let (name, step) = graph.workflow.steps.get_index(position)?;
        Some(Self { graph, step, position, name, lock: None })
    }

    pub(super) async fn run(mut self) -> Result<(), Suspended> {
        let input = self.graph.fill(&self.step.input, false).await?.map(answer_payload);
        let input = match input {
            Ok(shown) if self.step.agents.is_empty() => {
                let outcome =
                    Outcome::asking(TaskState::InputRequired, QuestionKind::Approval, &shown);
                return self.conclude(StepResult { payload: Some(shown), ..outcome.into() }).await;
            }
            Ok(input) => input.hash,
            Err(failure) => return self.conclude(self.after_failure(failure, None)).await,
        };
        self.lock = match self.take_lock().await? {
            Ok(lock) => lock,
            Err(product) => return self.conclude(product).await,
        };
        self.enter(TaskState::Working).await?;

        let (store, memory) = (&self.graph.run.tasks.services.store, self.memory_key(&input));
        let remembers = self.step.on_failure == OnFailure::LastGood;
        let last_good = async || match remembers {
            true => store.kept_output(memory.clone(), now_ms()).await.ok().flatten(),
            false => None,
        };
        let can_do_without = self.step.on_failure == OnFailure::Ask || last_good().await.is_some();
        let mut result = self.call_agents(can_do_without).await?;
        let fallback = self.step.fallback.as_ref().filter(|_| self.is_safe_to_repeat());
        if let (TaskState::Failed, Some(other)) = (result.outcome.state, fallback) {
            let if_down = self.if_down(can_do_without, None);
            let slot = self.slot(other, Role::Fallback);
            self.activity(slot, other, if_down).perform().await?;
            result = StepResult::of(&self.calls()[slot]);
        }
        if let Some(failure) =
            result.outcome.error.clone().filter(|_| result.outcome.state == TaskState::Failed)
        {
            let last_good = last_good().await.map(Payload::from_json);
            return self.conclude(self.after_failure(failure, last_good)).await;
        }
        let is_good = remembers
            && result.outcome.state == TaskState::Completed
            && result.source != Some(OutputSource::Person);
        let output = result.outcome.output.clone().filter(|_| is_good);
        self.conclude(result).await?;
        if let Some(hash) = output {
            let retention = self.graph.run.tasks.services.snapshot().policy.tasks.retention;
            // Without it, a later failure only has less to fall back on.
            drop(store.keep_output(memory, hash, ms_after(retention)).await);
        }
        Ok(())
    }

    /// Whether its work may go to another agent, after what its own may have done.
    fn is_safe_to_repeat(&self) -> bool {
        self.calls().iter().enumerate().all(|(slot, call)| {
            let may_have_run = call.outcome.error.as_ref().is_some_and(|error| error.may_have_run);
            call.role != Role::Agent
                || !may_have_run
                || self.activity(slot, &call.target, IfDown::Fail).is_idempotent()
        })
    }

    pub(super) async fn enter(&self, state: TaskState) -> Result<(), Suspended> {
        self.graph.run.save(None, |task| task.steps[self.position].set(state.into())).await
    }

    async fn conclude(&self, result: StepResult) -> Result<(), Suspended> {
        let (StepResult { outcome, source, chosen, payload }, run) = (result, self.graph.run);
        let state = outcome.state;
        // It was halted or cancelled, and the run's own end says what becomes of it.
        if state.is_active() || state == TaskState::Canceled {
            return Ok(());
        }
        let change = |task: &mut Task| {
            let step = &mut task.steps[self.position];
            step.set(outcome);
            (step.source, step.chosen) = (source, chosen);
        };
        run.save(payload, change).await?;
        if state.has_ended() {
            run.tell(Delta::Progress(format!("Step {}: {}", self.name, state.name())));
        }
        Ok(())
    }

    fn after_failure(&self, failure: Failure, last_good: Option<Payload>) -> StepResult {
        let (mut result, error) = (StepResult::default(), Some(failure.clone()));
        result.outcome = match (self.step.on_failure, last_good) {
            _ if self.graph.run.deadline <= Instant::now() => failure.into(),
            (OnFailure::LastGood, Some(output)) => {
                result.source = Some(OutputSource::LastGood);
                Outcome { error, ..Outcome::completed(result.payload.insert(output)) }
            }
            (OnFailure::Ask, _) => {
                let warning = if failure.may_have_run { " It may have run." } else { "" };
                let question = result.payload.insert(text_payload(format!(
                    "Step `{}` failed: {failure}.{warning} Answer `retry`, `stop`, or `use:` and the step's output.",
                    self.name
                )));
                Outcome {
                    error,
                    ..Outcome::asking(TaskState::InputRequired, QuestionKind::Decision, question)
                }
            }
            _ => failure.into(),
        };
        result
    }

    /// No caller or end user is given another's output.
    fn memory_key(&self, input: &str) -> String {
        let (plan, owner) = (&self.graph.plan, self.graph.run.with(|task| task.owner.clone()));
        let whose = ["last good", &owner, plan.user.as_deref().unwrap_or_default()];
        let agents = self.step.agents.iter().map(String::as_str);
        hash_key(whose.into_iter().chain([plan.agent(), self.name, input]).chain(agents))
    }

    /// A call waits for an agent that is down only if the step has nothing else to try. `among` is
    /// its position among the step's agents, if it is one of them.
    pub(super) fn if_down(&self, can_do_without: bool, among: Option<usize>) -> IfDown {
        let others = self.step.agents.iter().enumerate().filter(|(index, _)| Some(*index) != among);
        let others = others.map(|(_, agent)| agent).chain(&self.step.fallback);
        let others: Vec<_> = others.filter(|_| among.is_some()).cloned().collect();
        match others.is_empty() {
            _ if can_do_without || self.graph.run.is_attended => IfDown::Fail,
            true => IfDown::Wait,
            false => IfDown::WaitUnless(others),
        }
    }

    /// The position of the step's call in that role, which is added if need be. Its agents come first.
    pub(super) fn slot(&self, target: &str, role: Role) -> usize {
        self.graph.run.with(|task| {
            let calls = &mut task.steps[self.position].calls;
            if calls.is_empty() {
                calls.extend(
                    self.step.agents.iter().map(|agent| CallRecord::new(agent, Role::Agent)),
                );
            }
            calls.iter().position(|call| call.role == role).unwrap_or_else(|| {
                calls.push(CallRecord::new(target, role));
                calls.len() - 1
            })
        })
    }

    pub(super) fn calls(&self) -> Vec<CallRecord> {
        self.graph.run.with(|task| task.steps[self.position].calls.clone())
    }

    pub(super) fn activity(&self, slot: usize, target: &str, if_down: IfDown) -> Activity<'_> {
        let (graph, address) = (self.graph, Some((self.position, slot)));
        Activity {
            run: graph.run,
            plan: graph.plan.for_step(target),
            input: self,
            lineage: graph.lineage.clone(),
            headers: Arc::clone(&graph.headers),
            retries: self.step.retries,
            timeout: self.step.timeout,
            is_idempotent: self.step.is_idempotent,
            lock: self.lock.as_ref(),
            cancel: &graph.run.cancel,
            halt: &graph.halt,
            address,
            if_down,
        }
    }

    pub(super) async fn input(&self) -> Result<Answer, Error> {
        let filled = self.graph.fill(&self.step.input, self.step.is_by_reference).await;
        Ok(filled.map_err(|Suspended| Error::Unavailable("the gateway is shutting down"))??)
    }
}

impl StepResult {
    /// That of a step whose output is this call's.
    pub(super) fn of(call: &CallRecord) -> Self {
        let source = match call.role {
            _ if call.is_supplied => OutputSource::Person,
            Role::Fallback => OutputSource::Fallback,
            Role::Agent | Role::Reviewer => OutputSource::Agent,
        };
        let is_used = call.outcome.state == TaskState::Completed;
        Self {
            source: is_used.then_some(source),
            chosen: is_used.then(|| call.agent().to_owned()),
            ..call.outcome.clone().into()
        }
    }
}

#[async_trait]
impl ActivityInput for StepRunner<'_> {
    async fn request(&self, activity: &Activity<'_>, _: Context<'_>) -> Result<Turn, Error> {
        let Answer { parts, data, .. } = self.input().await?;
        // A tool gives its data twice, once as text.
        let parts = data.map_or(parts, |data| vec![Part::Data(data)]);
        Ok(Turn::internal(parts, Some(&activity.plan.target)))
    }
}
