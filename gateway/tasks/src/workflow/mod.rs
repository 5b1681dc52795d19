//! Takes a workflow's run through its graph. Each step's calls are a task's activities, so they wait,
//! retry and recover as any other does.

mod inputs;
pub(crate) mod links;
mod lock;
mod merge;
mod step;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use usher_agents::{Backend, Call, CallError, Frame, Response};
use usher_pipeline::headers::SCHEMA_VERSION;
use usher_pipeline::{AccessLog, Context, Error, Failure, Lineage, Plan, Snapshot, Turn};
use usher_policies::workflow::Workflow;
use usher_protocol::{Answer, AnswerState};
use usher_store::{Payload, TaskState};

use self::step::StepRunner;
use crate::Task;
use crate::activity::{Activity, ActivityInput, IfDown, Verdict};
use crate::content::{answer_in, answer_payload};
use crate::record::Outcome;
use crate::run::{Run, Suspended};

/// How a turn of a run ended, with its output if the store does not have that yet.
type End = (Outcome, Option<Payload>);

/// Goes on from the run's last finished step, until it ends or can only wait for a person.
pub(crate) async fn run(run: &Run) -> Result<End, Suspended> {
    let (plan, call) = run.with(|task| (task.plan.clone(), task.call.clone()));
    let is_declared = || is_workflow(&run.tasks.services.snapshot(), &plan);
    // A policy that drops a workflow drops its limits too. Each step must still be allowed.
    let walk_unadmitted = async || {
        let root = run.with(|task| Arc::clone(&task.lineage.root));
        Graph::walk(run, &root, run.headers()).await
    };
    // Past its deadline no call starts, but one that a crash left may have been answered.
    if !is_declared() || (run.deadline <= Instant::now() && call.attempts > 0) {
        return walk_unadmitted().await;
    }
    // The run is itself a request to the workflow, which meets its limits and is in the ledger.
    let turn = WorkflowTurn::default();
    let activity =
        Activity { if_down: IfDown::Fail, ..Activity::new(run, None, plan.clone(), &turn) };
    let verdict = activity.try_once(&call).await;
    match (turn.0.into_inner(), verdict) {
        // Its output broke the skill's schema.
        (Some(Ok((end, _))), Ok(Verdict::Failed { failure, .. }))
            if end.state == TaskState::Completed =>
        {
            Ok((Failure { may_have_run: false, ..failure }.into(), None))
        }
        (Some(end), _) => end,
        (None, Ok(Verdict::Failed { .. })) if !is_declared() => walk_unadmitted().await,
        // Its caller is told that it never began, so no operator may run it later.
        (None, Ok(Verdict::Failed { failure, .. })) if run.is_attended && call.attempts == 0 => {
            Ok((Outcome { state: TaskState::Rejected, ..failure.into() }, None))
        }
        (None, Ok(Verdict::Failed { failure, .. })) => Ok((failure.into(), None)),
        (None, Ok(Verdict::Settled(outcome, payload))) => Ok((outcome, payload)),
        (None, _) => Err(Suspended),
    }
}

fn is_workflow(snapshot: &Snapshot, plan: &Plan) -> bool {
    snapshot.target(&plan.target).is_some_and(|target| snapshot.is_workflow(&target))
}

/// One turn of a run. It keeps how that ended, which says more than a response can.
#[derive(Default)]
struct WorkflowTurn(Mutex<Option<Result<End, Suspended>>>);

#[async_trait]
impl ActivityInput for WorkflowTurn {
    /// Its steps read the input for themselves.
    async fn request(&self, activity: &Activity<'_>, context: Context<'_>) -> Result<Turn, Error> {
        if !is_workflow(context.snapshot, &activity.plan) {
            return Err(Error::NotFound("the policy no longer has its workflow".to_owned()));
        }
        Ok(Turn::internal(Vec::new(), None))
    }

    fn backend<'a>(&'a self, run: &'a Run, log: &'a AccessLog) -> Option<Box<dyn Backend + 'a>> {
        Some(Box::new(WorkflowBackend { turn: self, run, log }))
    }
}

struct WorkflowBackend<'a> {
    turn: &'a WorkflowTurn,
    run: &'a Run,
    log: &'a AccessLog,
}

#[async_trait]
impl Backend for WorkflowBackend<'_> {
    async fn call(&self, call: &mut Call<'_>) -> Result<Response, CallError> {
        call.observer.sending()?;
        call.frames.send(Frame::Started { has_tasks: false }).await?;
        let mut headers = self.run.headers();
        self.log.span().inject(&mut headers);
        let end = Graph::walk(self.run, self.log.id(), headers).await;
        let answer = match &end {
            Ok((_, Some(output))) => Ok(answer_in(output)),
            Ok((Outcome { state: TaskState::Failed, error: Some(failure), .. }, _)) => {
                Err(failure.clone().into())
            }
            Ok((Outcome { state: TaskState::Canceled, .. }, _)) => Err(Error::Canceled),
            Ok(_) => Ok(Answer { state: AnswerState::InputRequired, ..Answer::default() }),
            Err(Suspended) => Err(Error::Unavailable("the gateway is shutting down")),
        };
        *self.turn.0.lock() = Some(end);
        answer.map(Response::from).map_err(|error| CallError::Other(Box::new(error)))
    }
}

/// What all the steps of one turn share.
struct Graph<'a> {
    run: &'a Run,
    workflow: Workflow,
    plan: Plan,
    lineage: Lineage,
    headers: Arc<HeaderMap>,
    /// Once a step has failed, no other starts a call.
    halt: CancellationToken,
}

impl<'a> Graph<'a> {
    /// `request` is the one that the steps are calls of.
    async fn walk(
        run: &'a Run,
        request: &Arc<str>,
        mut headers: HeaderMap,
    ) -> Result<End, Suspended> {
        // It names a version of the workflow's own schemas.
        headers.remove(SCHEMA_VERSION);
        let Task { plan, lineage, workflow, .. } = run.with(|task| task.clone());
        let workflow = match run.load(&workflow.unwrap_or_default()).await? {
            Ok(workflow) => workflow,
            Err(failure) => return Ok((failure.into(), None)),
        };
        run.with(|task| task.call.note_request(request));
        run.save(None, |task| task.outcome.state = TaskState::Working).await?;
        let (lineage, halt) = (lineage.within(plan.agent(), request), run.halt.child_token());
        let graph = Self { run, workflow, plan, lineage, headers: Arc::new(headers), halt };
        graph.run_steps().await?;
        graph.end().await
    }

    async fn run_steps(&self) -> Result<(), Suspended> {
        let mut running = FuturesUnordered::new();
        let mut started = HashSet::new();
        let mut decided = HashSet::new();
        let mut result = Ok(());
        loop {
            let ready = self.ready().into_iter().filter(|position| started.insert(*position));
            let steps = ready.filter_map(|position| StepRunner::new(self, position));
            running.extend(steps.map(|step| step.run().left_future()));
            let verdicts = std::mem::take(&mut *self.run.verdicts.lock()).into_iter();
            let verdicts = verdicts.filter(|(step, _)| decided.insert(step.clone()));
            running.extend(verdicts.map(|(_, verdict)| verdict.store(self.run).right_future()));
            // Every step is seen to its end, since one that is dropped could lose a paid answer.
            tokio::select! {
                () = self.run.has_verdicts.notified() => {}
                finished = running.next() => match finished {
                    Some(finished) => result = result.and(finished),
                    None => return result,
                },
            }
        }
    }

    fn ready(&self) -> Vec<usize> {
        self.run.with(|task| {
            let state = |name: &String| task.steps.get(name).map(|step| step.outcome.state);
            let stops = |name| matches!(state(name), Some(TaskState::Failed | TaskState::Rejected));
            if task.steps.keys().any(stops) || self.run.cancel.is_cancelled() {
                self.halt.cancel();
            }
            let ready = task.steps.values().enumerate().filter(|(_, step)| {
                let has_begun = step.outcome.state == TaskState::Working;
                step.outcome.state.is_active()
                    && (has_begun || !self.halt.is_cancelled())
                    && step.needs.iter().all(|need| state(need) == Some(TaskState::Completed))
            });
            ready.map(|(position, _)| position).collect()
        })
    }

    async fn end(&self) -> Result<End, Suspended> {
        let steps = self.run.with(|task| task.steps.clone());
        let first = |test: fn(TaskState) -> bool| {
            let found = steps.iter().filter(|(_, step)| test(step.outcome.state));
            let (name, step) = found.min_by_key(|(_, step)| step.ended_ms)?;
            let error =
                step.outcome.error.clone().map(|e| Failure { step: Some(name.clone()), ..e });
            Some((name.clone(), Outcome { error, ..step.outcome.clone() }))
        };
        if first(|state| state != TaskState::Completed).is_none() {
            return Ok(match self.fill(&self.workflow.output, false).await? {
                Ok(output) => {
                    let output = answer_payload(output);
                    (Outcome::completed(&output), Some(output))
                }
                Err(failure) => (failure.into(), None),
            });
        }
        if self.run.cancel.is_cancelled() {
            return Ok((TaskState::Canceled.into(), None));
        }
        if self.run.halt.is_cancelled() {
            return Err(Suspended);
        }
        if let Some((_, outcome)) =
            first(|state| matches!(state, TaskState::Failed | TaskState::Rejected))
        {
            return Ok((outcome, None));
        }
        let (name, question) = first(TaskState::is_paused).ok_or(Suspended)?;
        self.run.with(|task| task.asking_step = Some(name));
        Ok((question, None))
    }
}
