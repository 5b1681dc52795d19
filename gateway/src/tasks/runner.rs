//! Takes a task from where the store has it to its end, or to its next question.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use usher_agents::message::{self, Ending};

use super::errand::{Stored, cancel_at_agent};
use super::{
    Content, Errand, Front, IfDown, Outcome, Payload, Run, State, Suspended, Task, attend,
    ms_after, now_ms,
};
use crate::front::a2a::Mirror;
use crate::gateway::Gateway;
use crate::path::{Context, Failure, Place, TurnEnd};
use crate::store::CallFilter;
use crate::workflow;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEPT_AT_ONCE: u16 = 200;

/// Takes over the tasks that another process left, and ends those that nobody answered in time.
pub(crate) async fn keep_resuming(gateway: &Arc<Gateway>) {
    let mut last_reported = String::new();
    loop {
        // A failing store is reported by the ledger's writer.
        drop(sweep(gateway, &mut last_reported).await);
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

/// Offers other processes the tasks that the store has as this one's, and that it is not running:
/// those that it has halted in order to leave, and those whose writes it took to have failed.
pub(crate) async fn keep_handing_on(gateway: &Gateway) {
    let mut idle_before = HashSet::new();
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        if !gateway.peers.are_possible() {
            continue;
        }
        let mut idle = gateway.store.tasks_of(gateway.peers.id.clone()).await.unwrap_or_default();
        idle.retain(|(id, _)| !gateway.tasks.running.contains(id));
        // One that was stored a moment ago may be about to start.
        let left: Vec<_> =
            idle.iter().filter(|task| idle_before.contains(*task)).cloned().collect();
        idle_before = idle.into_iter().collect();
        if !left.is_empty() {
            drop(gateway.store.disown_tasks(left).await);
        }
    }
}

/// Goes once through the tasks that are due. `last_reported` is the id of the newest that has been
/// logged as unreadable.
async fn sweep(gateway: &Arc<Gateway>, last_reported: &mut String) -> anyhow::Result<()> {
    let mut after = String::new();
    while !gateway.leaving.is_cancelled() {
        let process = gateway.peers.id.clone();
        let due = gateway.store.due_tasks(process, now_ms(), after, SWEPT_AT_ONCE).await?;
        let Some(last) = due.last() else { break };
        after = last.id.clone();
        for stored in due {
            if let Some(task) = Task::read(&stored.record) {
                resume(gateway, task).await?;
                continue;
            }
            if stored.id > *last_reported {
                tracing::error!(task = stored.id, "a stored task cannot be read, and will not run");
                last_reported.clone_from(&stored.id);
            }
            // Until its deadline, an operator or a newer release may still make sense of it.
            if stored.due_ms <= now_ms() {
                let expires_ms = ms_after(gateway.snapshot().policy.tasks.retention);
                gateway.store.fail_unreadable_task(stored.id, expires_ms).await?;
            }
        }
    }
    Ok(())
}

async fn resume(gateway: &Arc<Gateway>, mut task: Task) -> anyhow::Result<()> {
    count_open_requests(gateway, &mut task).await?;
    if task.state().is_paused() {
        let late = Failure::new(504, "no_answer", "nobody answered its question in time");
        let late = Failure { step: task.asking_step.take(), may_have_run: task.is_parked, ..late };
        task.outcome = Outcome { state: State::Queued, ..late.into() };
    }
    if gateway.store.save_task(task.next_row(&gateway.peers.id, Vec::new())).await? {
        start(gateway, task, false).await;
    }
    Ok(())
}

/// Only the ledger knows what the calls that a crash cut short were charged.
pub(super) async fn count_open_requests(gateway: &Gateway, task: &mut Task) -> anyhow::Result<()> {
    for call in task.calls_mut() {
        let Some(id) = call.open_request.take() else { continue };
        for row in
            gateway.store.calls(CallFilter { id: Some(id), ..CallFilter::newest(16) }).await?
        {
            call.spent.add(row.record.usage, row.cost, row.record.is_chargeable());
        }
    }
    Ok(())
}

/// `task` must be the store's latest revision, and this process's.
pub(super) async fn start(gateway: &Arc<Gateway>, task: Task, is_attended: bool) {
    let mirror = match task.front {
        Front::A2a => Mirror::open(gateway, &task).await,
        _ => None,
    };
    let run = Arc::new(Run::new(gateway, task, is_attended, mirror));
    gateway.tasks.running.insert(run.id.clone(), &run);
    gateway.tasks.runners.spawn(async move {
        drop(Box::pin(drive(&run)).await);
        // An answer may have started the next run already.
        run.gateway.tasks.running.remove(&run.id, &run);
    });
}

async fn drive(run: &Run) -> Result<(), Suspended> {
    let Task { is_cancel_asked, outcome, workflow, plan, retries, call, .. } =
        run.with(|task| task.clone());
    let (outcome, payload) = match outcome.error {
        _ if is_cancel_asked => (State::Canceled.into(), None),
        Some(failure) => (failure.into(), None),
        // A person may have decided how the whole of it ends.
        None if call.outcome.state.has_ended() => (call.outcome, None),
        None if workflow.is_some() => workflow::run(run).await?,
        None => {
            let if_down = if run.is_attended { IfDown::Fail } else { IfDown::Wait };
            let errand = Errand { retries, if_down, ..Errand::new(run, None, plan, &Stored) };
            (errand.perform().await?, None)
        }
    };
    if outcome.state.is_active() {
        return Err(Suspended);
    }
    finish(run, outcome, payload).await
}

async fn finish(
    run: &Run,
    mut outcome: Outcome,
    payload: Option<Payload>,
) -> Result<(), Suspended> {
    let (gateway, mut task) = (&run.gateway, run.with(|task| task.clone()));
    let state = outcome.state;
    if state.has_ended() {
        let open = task.calls().filter(|call| !call.outcome.state.has_ended());
        join_all(open.map(|call| cancel_at_agent(gateway, call))).await;
    }
    if let Some(failure) = &mut outcome.error {
        failure.may_have_run |= task.calls().any(|call| {
            matches!(call.outcome.state, State::Working | State::NeedsDecision)
                || call.outcome.error.as_ref().is_some_and(|error| error.may_have_run)
        });
    }
    // Its caller may answer the moment that it hears, so the conversation must know first.
    if payload.is_some() && task.thread.is_some() {
        run.save(payload.clone(), |_| {}).await?;
    }
    task.outcome = outcome.clone();
    add_to_thread(gateway, &task).await;

    let settings = &gateway.snapshot().policy.tasks;
    let change = |task: &mut Task| {
        task.outcome = outcome;
        if state.is_paused() {
            task.deadline_ms = ms_after(settings.answer_deadline);
            return;
        }
        (task.expires_ms, task.is_cancel_asked) = (Some(ms_after(settings.retention)), false);
        for call in task.calls_mut().filter(|call| !call.outcome.state.has_ended()) {
            call.outcome = State::Canceled.into();
        }
        let is_open = |state: State| !state.has_ended() && state != State::Pending;
        for step in task.steps.values_mut().filter(|step| is_open(step.outcome.state)) {
            step.set(State::Canceled.into());
        }
    };
    run.save(payload, change).await?;
    gateway.tasks.callbacks_due.notify_one();
    let error = task.outcome.error.as_ref().map(|failure| &*failure.code);
    let (caller, agent) = (&*task.lineage.caller, task.plan.agent());
    tracing::info!(task = run.id, state = state.name(), caller, agent, error, "task");
    Ok(())
}

async fn add_to_thread(gateway: &Arc<Gateway>, task: &Task) {
    let (snapshot, headers) = (&gateway.snapshot(), &HeaderMap::new());
    let (target, place) = match (&task.call.sent_to, &task.workflow) {
        (Some((target, place)), _) => (target, place.clone()),
        (None, Some(_)) => (&task.plan.target, Place::default()),
        (None, None) => return,
    };
    let (Some(thread), Some(target)) = (&task.thread, snapshot.target(target)) else { return };
    let ending = attend::ending_of(gateway, task).await;
    let ending =
        ending.unwrap_or_else(|_| Ending { state: message::State::Failed, ..Ending::default() });
    let said = match task.front {
        Front::Chat => None,
        _ => Content::load(gateway, task.last_answer.as_ref().unwrap_or(&task.request)).await.ok(),
    };
    let end = TurnEnd {
        target: &target,
        stage: task.plan.stage(),
        place: &Place { kept: Some(task.id.clone()), ..place },
        said: &said.map(|said| said.into_ending().parts).unwrap_or_default(),
        ending: Some(&ending),
    };
    thread.update(Context { gateway, snapshot, headers, on_behalf_of: None }, Ok(end)).await;
    gateway.notes.share().await;
}
