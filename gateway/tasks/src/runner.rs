//! Takes a task from where the store has it to its end, or to its next question.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use usher_agents::Affinity;
use usher_ledger::{CallFilter, LedgerStore};
use usher_pipeline::{Context, Failure, Services, TurnEnd};
use usher_protocol::{Answer, AnswerState};
use usher_store::time::{ms_after, now_ms};
use usher_store::{Payload, TaskState};

use crate::activity::{Activity, IfDown, StoredInput, cancel_at_agent};
use crate::content::load_answer;
use crate::record::{CallerProtocol, Outcome};
use crate::run::{Run, Suspended};
use crate::{Channel, Content, Task, Tasks};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEPT_AT_ONCE: u16 = 200;

impl Tasks {
    /// Takes over the tasks that another process left, and ends those that nobody answered in time.
    pub async fn keep_resuming(&self) {
        let mut last_reported = String::new();
        loop {
            // A failing store is reported by the ledger's writer.
            drop(self.sweep(&mut last_reported).await);
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    /// Offers other processes the tasks that the store has as this one's, and that it is not running:
    /// those that it has halted in order to leave, and those whose writes it took to have failed.
    pub async fn keep_handing_on(&self) {
        let services = &self.services;
        let mut idle_before = HashSet::new();
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            if !services.peers.are_possible() {
                continue;
            }
            let mut idle =
                services.store.tasks_of(services.peers.id.clone()).await.unwrap_or_default();
            idle.retain(|(id, _)| !self.local.running.contains(id));
            // One that was stored a moment ago may be about to start.
            let left: Vec<_> =
                idle.iter().filter(|task| idle_before.contains(*task)).cloned().collect();
            idle_before = idle.into_iter().collect();
            if !left.is_empty() {
                drop(services.store.disown_tasks(left).await);
            }
        }
    }

    /// Goes once through the tasks that are due. `last_reported` is the id of the newest that has been
    /// logged as unreadable.
    async fn sweep(&self, last_reported: &mut String) -> anyhow::Result<()> {
        let services = &self.services;
        let mut after = String::new();
        while !services.shutdown.leaving.is_cancelled() {
            let process = services.peers.id.clone();
            let due = services.store.due_tasks(process, now_ms(), after, SWEPT_AT_ONCE).await?;
            let Some(last) = due.last() else { break };
            after = last.id.clone();
            for stored in due {
                if let Some(task) = Task::read(&stored.record) {
                    self.resume(task).await?;
                    continue;
                }
                if stored.id > *last_reported {
                    tracing::error!(
                        task = stored.id,
                        "a stored task cannot be read, and will not run"
                    );
                    last_reported.clone_from(&stored.id);
                }
                // Until its deadline, an operator or a newer release may still make sense of it.
                if stored.due_ms <= now_ms() {
                    let expires_ms = ms_after(services.snapshot().policy.tasks.retention);
                    services.store.fail_unreadable_task(stored.id, expires_ms).await?;
                }
            }
        }
        Ok(())
    }

    async fn resume(&self, mut task: Task) -> anyhow::Result<()> {
        let services = &self.services;
        count_open_requests(services, &mut task).await?;
        if task.state().is_paused() {
            let late = Failure::new(504, "no_answer", "nobody answered its question in time");
            let late =
                Failure { step: task.asking_step.take(), may_have_run: task.is_parked, ..late };
            task.outcome = Outcome { state: TaskState::Queued, ..late.into() };
        }
        if services.store.save_task(task.next_row(&services.peers.id, Vec::new())).await? {
            self.start(task, false).await;
        }
        Ok(())
    }

    /// `task` must be the store's latest revision, and this process's.
    pub(crate) async fn start(&self, task: Task, is_attended: bool) {
        let mirror = match task.caller_protocol {
            CallerProtocol::A2a => self.local.mirrors.open(self, &task).await,
            _ => None,
        };
        let run = Arc::new(Run::new(self, task, is_attended, mirror));
        self.local.running.insert(run.id.clone(), &run);
        self.local.runners.spawn(async move {
            drop(Box::pin(drive(&run)).await);
            // An answer may have started the next run already.
            run.tasks.local.running.remove(&run.id, &run);
        });
    }
}

/// Only the ledger knows what the calls that a crash cut short were charged.
pub(crate) async fn count_open_requests(
    services: &Services,
    task: &mut Task,
) -> anyhow::Result<()> {
    for call in task.calls_mut() {
        let Some(id) = call.open_request.take() else { continue };
        for row in
            services.store.calls(CallFilter { id: Some(id), ..CallFilter::newest(16) }).await?
        {
            call.spent.add(row.record.usage, row.cost, row.record.is_chargeable());
            call.spent.is_estimated |= row.record.estimated;
        }
    }
    Ok(())
}

async fn drive(run: &Run) -> Result<(), Suspended> {
    let Task { is_cancel_asked, outcome, workflow, plan, retries, call, .. } =
        run.with(|task| task.clone());
    let (outcome, payload) = match outcome.error {
        _ if is_cancel_asked => (TaskState::Canceled.into(), None),
        Some(failure) => (failure.into(), None),
        // A person may have decided how the whole of it ends.
        None if call.outcome.state.has_ended() => (call.outcome, None),
        None if workflow.is_some() => crate::workflow::run(run).await?,
        None => {
            let if_down = if run.is_attended { IfDown::Fail } else { IfDown::Wait };
            let activity =
                Activity { retries, if_down, ..Activity::new(run, None, plan, &StoredInput) };
            (activity.perform().await?, None)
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
    let (services, mut task) = (&run.tasks.services, run.with(|task| task.clone()));
    let state = outcome.state;
    if state.has_ended() {
        let open = task.calls().filter(|call| !call.outcome.state.has_ended());
        join_all(open.map(|call| cancel_at_agent(run, call))).await;
    }
    if let Some(failure) = &mut outcome.error {
        failure.may_have_run |= task.calls().any(|call| {
            matches!(call.outcome.state, TaskState::Working | TaskState::NeedsDecision)
                || call.outcome.error.as_ref().is_some_and(|error| error.may_have_run)
        });
    }
    // Its caller may answer the moment that it hears, so the conversation must know first.
    if payload.is_some() && task.thread.is_some() {
        run.save(payload.clone(), |_| {}).await?;
    }
    task.outcome = outcome.clone();
    if !(state.has_ended() && owes_verdict(services, &task).await) {
        add_to_thread(services, &task).await;
    }

    let settings = &services.snapshot().policy.tasks;
    let change = |task: &mut Task| {
        task.outcome = outcome;
        if state.is_paused() {
            task.deadline_ms = ms_after(settings.answer_deadline);
            return;
        }
        (task.expires_ms, task.is_cancel_asked) = (Some(ms_after(settings.retention)), false);
        for call in task.calls_mut().filter(|call| !call.outcome.state.has_ended()) {
            call.overrule(TaskState::Canceled.into());
        }
        let is_open = |state: TaskState| !state.has_ended() && state != TaskState::Pending;
        for step in task.steps.values_mut().filter(|step| is_open(step.outcome.state)) {
            step.set(TaskState::Canceled.into());
        }
    };
    run.save(payload, change).await?;
    run.tasks.local.callbacks_due.notify_one();
    let error = task.outcome.error.as_ref().map(|failure| &*failure.code);
    let (caller, agent) = (&*task.lineage.caller, task.plan.agent());
    tracing::info!(task = run.id, state = state.name(), caller, agent, error, "task");
    Ok(())
}

/// Whether a person was asked in a conversation, and an operator answered instead. The question then
/// stays open there, so that their next message is told the outcome. An A2A caller reads its task.
async fn owes_verdict(services: &Services, task: &Task) -> bool {
    task.is_answered_by_operator
        && task.caller_protocol != CallerProtocol::A2a
        && Channel::Conversation
            .last_shown(services, &task.id)
            .await
            .is_ok_and(|shown| shown.is_some())
}

pub(crate) async fn add_to_thread(services: &Arc<Services>, task: &Task) {
    let (snapshot, headers) = (&services.snapshot(), &HeaderMap::new());
    let (target, affinity) = match (&task.call.sent_to, &task.workflow) {
        (Some((target, affinity)), _) => (target, affinity.clone()),
        (None, Some(_)) => (&task.plan.target, Affinity::default()),
        (None, None) => return,
    };
    let (Some(thread), Some(target)) = (&task.thread, snapshot.target(target)) else { return };
    let answer = load_answer(services, task).await;
    let answer =
        answer.unwrap_or_else(|_| Answer { state: AnswerState::Failed, ..Answer::default() });
    let said = match task.caller_protocol {
        CallerProtocol::Model(_) => None,
        _ => Content::load(services, task.last_answer.as_ref().unwrap_or(&task.request)).await.ok(),
    };
    let end = TurnEnd {
        target: &target,
        stage: task.plan.stage(),
        affinity: &Affinity { background_task: Some(task.id.clone()), ..affinity },
        said: &said.map(|said| said.into_answer().parts).unwrap_or_default(),
        answer: Some(&answer),
    };
    thread.update(Context::new(services, snapshot, headers), Ok(end)).await;
    services.kv.share().await;
}
