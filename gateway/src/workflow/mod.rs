//! Takes a workflow's run through its graph. Each step's calls are a task's errands, so they wait,
//! retry and recover as any other does.

mod inputs;
pub(crate) mod links;
mod lock;
mod merge;
mod step;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use usher_agents::message::{self, Ending};
use usher_policies::workflow::Workflow;

pub(crate) use self::merge::choice;
use self::step::Stage;
use crate::path::{
    Context, Error, Exchange, Failure, Lineage, Native, Plan, Request, SCHEMA_VERSION,
};
use crate::snapshot::Snapshot;
use crate::tasks::{
    Errand, IfDown, Outcome, Payload, Run, State, Subject, Suspended, Task, Verdict,
};

/// How a turn of a run ended, with its output if the store does not have that yet.
type End = (Outcome, Option<Payload>);

/// Goes on from the run's last finished step, until it ends or can only wait for a person.
pub(crate) async fn run(run: &Run) -> Result<End, Suspended> {
    let (plan, call) = run.with(|task| (task.plan.clone(), task.call.clone()));
    let is_declared = || is_workflow(&run.gateway.snapshot(), &plan);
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
    let turn = Turn::default();
    let errand = Errand { if_down: IfDown::Fail, ..Errand::new(run, None, plan.clone(), &turn) };
    let verdict = errand.try_once(&call).await;
    match (turn.0.into_inner(), verdict) {
        // Its output broke the skill's schema.
        (Some(Ok((end, _))), Ok(Verdict::Failed { failure, .. }))
            if end.state == State::Completed =>
        {
            Ok((Failure { may_have_run: false, ..failure }.into(), None))
        }
        (Some(end), _) => end,
        (None, Ok(Verdict::Failed { .. })) if !is_declared() => walk_unadmitted().await,
        // Its caller is told that it never began, so no operator may run it later.
        (None, Ok(Verdict::Failed { failure, .. })) if run.is_attended && call.attempts == 0 => {
            Ok((Outcome { state: State::Rejected, ..failure.into() }, None))
        }
        (None, Ok(Verdict::Failed { failure, .. })) => Ok((failure.into(), None)),
        (None, Ok(Verdict::Settled(outcome, payload))) => Ok((outcome, payload)),
        (None, _) => Err(Suspended),
    }
}

fn is_workflow(snapshot: &Snapshot, plan: &Plan) -> bool {
    snapshot.target(&plan.target).is_some_and(|target| snapshot.is_workflow(&target))
}

#[derive(Default)]
struct Turn(Mutex<Option<Result<End, Suspended>>>);

#[async_trait]
impl Subject for Turn {
    /// Its steps read the input for themselves.
    async fn request(&self, errand: &Errand<'_>, context: Context<'_>) -> Result<Request, Error> {
        if !is_workflow(context.snapshot, &errand.plan) {
            return Err(Error::NotFound("the policy no longer has its workflow".to_owned()));
        }
        Request::message(Vec::new(), None, false, Native::Ask, None)
    }

    async fn run_steps(&self, run: &Run, exchange: &mut Exchange<'_>) -> Result<Ending, Error> {
        let mut headers = run.headers();
        exchange.span().inject(&mut headers);
        let end = Graph::walk(run, exchange.id(), headers).await;
        let ending = match &end {
            Ok((_, Some(output))) => Ok(output.ending()),
            Ok((Outcome { state: State::Failed, error: Some(failure), .. }, _)) => {
                Err(failure.clone().into())
            }
            Ok((Outcome { state: State::Canceled, .. }, _)) => Err(Error::Canceled),
            Ok(_) => Ok(Ending { state: message::State::InputRequired, ..Ending::default() }),
            Err(Suspended) => Err(Error::Unavailable("the gateway is shutting down")),
        };
        *self.0.lock() = Some(end);
        ending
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
        run.save(None, |task| task.outcome.state = State::Working).await?;
        let (lineage, halt) = (lineage.within(plan.agent(), request), run.halt.child_token());
        let graph = Self { run, workflow, plan, lineage, headers: Arc::new(headers), halt };
        graph.run_steps().await?;
        graph.end().await
    }

    async fn run_steps(&self) -> Result<(), Suspended> {
        let (mut running, mut started, mut result) =
            (FuturesUnordered::new(), HashSet::new(), Ok(()));
        loop {
            let ready = self.ready().into_iter().filter(|position| started.insert(*position));
            running.extend(ready.filter_map(|position| Stage::new(self, position)).map(Stage::run));
            // Every step is seen to its end, since one that is dropped could lose a paid answer.
            let Some(finished) = running.next().await else { return result };
            result = result.and(finished);
        }
    }

    fn ready(&self) -> Vec<usize> {
        self.run.with(|task| {
            let state = |name: &String| task.steps.get(name).map(|step| step.outcome.state);
            let stops = |name| matches!(state(name), Some(State::Failed | State::Rejected));
            if task.steps.keys().any(stops) || self.run.cancel.is_cancelled() {
                self.halt.cancel();
            }
            let ready = task.steps.values().enumerate().filter(|(_, step)| {
                let has_begun = step.outcome.state == State::Working;
                step.outcome.state.is_active()
                    && (has_begun || !self.halt.is_cancelled())
                    && step.needs.iter().all(|need| state(need) == Some(State::Completed))
            });
            ready.map(|(position, _)| position).collect()
        })
    }

    async fn end(&self) -> Result<End, Suspended> {
        let steps = self.run.with(|task| task.steps.clone());
        let first = |test: fn(State) -> bool| {
            let found = steps.iter().filter(|(_, step)| test(step.outcome.state));
            let (name, step) = found.min_by_key(|(_, step)| step.ended_ms)?;
            let error =
                step.outcome.error.clone().map(|e| Failure { step: Some(name.clone()), ..e });
            Some((name.clone(), Outcome { error, ..step.outcome.clone() }))
        };
        if first(|state| state != State::Completed).is_none() {
            return Ok(match self.fill(&self.workflow.output, false).await? {
                Ok(output) => {
                    let output = Payload::of_ending(output);
                    (Outcome::completed(&output), Some(output))
                }
                Err(failure) => (failure.into(), None),
            });
        }
        if self.run.cancel.is_cancelled() {
            return Ok((State::Canceled.into(), None));
        }
        if self.run.halt.is_cancelled() {
            return Err(Suspended);
        }
        if let Some((_, outcome)) = first(|state| matches!(state, State::Failed | State::Rejected))
        {
            return Ok((outcome, None));
        }
        let (name, question) = first(State::is_paused).ok_or(Suspended)?;
        self.run.with(|task| task.asking_step = Some(name));
        Ok((question, None))
    }
}
