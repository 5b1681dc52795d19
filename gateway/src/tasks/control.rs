//! What an owner or an operator can do to a task.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Call, Payload, Reply, State, Task, answers, load, now_ms, runner};
use crate::gateway::Gateway;
use crate::notes::{STORE_IS_DOWN, bounded};
use crate::path::Error;
use crate::replicas::Message;

const MAX_TURNS: u32 = 100;
/// An agent gets a second to cancel its own task.
const CANCEL_WAIT: Duration = Duration::from_secs(5);
const RUNNER_WAIT: Duration = Duration::from_secs(3);
const CANCEL_POLL: Duration = Duration::from_millis(100);

fn wrong_state(task: &Task, cause: &str) -> Error {
    Error::WrongState(format!("the task is {}, {cause}", task.state().name()))
}

pub(crate) async fn answer(
    gateway: &Arc<Gateway>,
    mut task: Task,
    reply: Reply<'_>,
    is_attended: bool,
) -> Result<Task, Error> {
    if !task.state().is_paused() {
        return Err(wrong_state(&task, "and is waiting for no answer"));
    }
    if task.turns >= MAX_TURNS {
        return Err(wrong_state(&task, "and has had as many answers as it may"));
    }
    bounded(runner::count_open_requests(gateway, &mut task)).await?;
    let payloads = answers::apply(&mut task, reply)?;
    task.turns += 1;
    wake(gateway, task, payloads, is_attended).await
}

/// Gives a dead letter another go. Its finished steps and calls stay.
pub(crate) async fn retry(gateway: &Arc<Gateway>, mut task: Task) -> Result<Task, Error> {
    if task.state() != State::Failed {
        return Err(wrong_state(&task, "and only one that failed can be retried"));
    }
    let is_unfinished = |call: &&mut Call| call.outcome.state != State::Completed;
    for step in task.steps.values_mut().filter(|step| step.outcome.state != State::Completed) {
        (step.outcome, step.started_ms, step.ended_ms) = (State::Pending.into(), None, None);
        step.calls.iter_mut().filter(is_unfinished).for_each(Call::reopen);
    }
    task.call.reopen();
    // Its caller's own deadline has served its purpose.
    task.allowed_ms = gateway.snapshot().policy.tasks.deadline.as_millis() as i64;
    wake(gateway, task, Vec::new(), false).await
}

/// Returns the task once it has stopped, or as it is after a short wait. `seen` is the revision
/// that its sender saw.
pub(crate) async fn cancel(
    gateway: &Arc<Gateway>,
    id: &str,
    mut seen: Option<i64>,
) -> Result<Task, Error> {
    let (mut news, began) = (gateway.tasks.board.subscribe(id), Instant::now());
    let mut has_asked_peers = false;
    loop {
        let task = load(gateway, id).await?;
        if task.state() == State::Canceled || began.elapsed() > CANCEL_WAIT {
            return Ok(task);
        }
        task.check_revision(seen)?;
        if task.state().has_ended() {
            return Err(wrong_state(&task, "and cannot be cancelled"));
        }
        let is_in_hand =
            task.state().is_active() && (gateway.tasks.cancel_run(id) || task.is_cancel_asked);
        // Only its runner can hang up on its agent, so that gets the first chance.
        let may_run_elsewhere = task.state().is_active() && gateway.peers.are_possible();
        if !is_in_hand && may_run_elsewhere && began.elapsed() < RUNNER_WAIT {
            if !std::mem::replace(&mut has_asked_peers, true) {
                gateway.peers.broadcast(Message::CancelTask(id.to_owned())).await?;
            }
        } else if !is_in_hand {
            // If another writer wins, the next round sees what it wrote.
            let canceled = Task { is_cancel_asked: true, ..task };
            if wake(gateway, canceled, Vec::new(), false).await.is_ok() {
                seen = None;
            }
        }
        drop(timeout(CANCEL_POLL, news.next()).await);
    }
}

async fn wake(
    gateway: &Arc<Gateway>,
    mut task: Task,
    payloads: Vec<Payload>,
    is_attended: bool,
) -> Result<Task, Error> {
    (task.outcome, task.asking_step, task.expires_ms) = (State::Queued.into(), None, None);
    task.is_parked = false;
    task.resumed_revision = task.revision + 1;
    task.deadline_ms = now_ms().saturating_add(task.allowed_ms);
    match gateway.store.save_task(task.next_row(&gateway.peers.id, payloads)).await {
        Ok(true) => runner::start(gateway, task.clone(), is_attended).await,
        Ok(false) => return Err(super::changed()),
        Err(_) => return Err(Error::Unavailable(STORE_IS_DOWN)),
    }
    Ok(task)
}
