//! What an owner or an operator can do to a task.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout};
use usher_pipeline::replicas::PeerMessage;
use usher_pipeline::{Error, bounded};
use usher_store::time::now_ms;
use usher_store::{Payload, STORE_IS_DOWN, TaskState};

use crate::answers::GivenAnswer;
use crate::run::Run;
use crate::runner::count_open_requests;
use crate::{Task, Tasks, changed, load};

const MAX_TURNS: u32 = 100;
/// An agent gets a second to cancel its own task.
const CANCEL_WAIT: Duration = Duration::from_secs(5);
const RUNNER_WAIT: Duration = Duration::from_secs(3);
const CANCEL_POLL: Duration = Duration::from_millis(100);

pub(crate) fn wrong_state(task: &Task, cause: &str) -> Error {
    Error::WrongState(format!("the task is {}, {cause}", task.state().name()))
}

impl Tasks {
    pub(crate) async fn answer(
        &self,
        mut task: Task,
        given: GivenAnswer<'_>,
        is_attended: bool,
    ) -> Result<Task, Error> {
        if !task.state().is_paused() {
            return Err(wrong_state(&task, "and is waiting for no answer"));
        }
        if task.turns >= MAX_TURNS {
            return Err(wrong_state(&task, "and has had as many answers as it may"));
        }
        bounded(count_open_requests(&self.services, &mut task)).await?;
        let step = task.asking_step.clone();
        let payloads = crate::answers::apply(&mut task, given)?;
        task.turns += 1;
        let task = self.wake(task, payloads, is_attended).await?;
        step.inspect(|step| self.audit_owners_verdict(&task, step));
        Ok(task)
    }

    /// An operator's is audited with their other actions. An owner's comment is a user's text, and stays out.
    pub(crate) fn audit_owners_verdict(&self, task: &Task, step: &str) {
        let verdict = task.steps.get(step).and_then(|step| step.verdict.as_ref());
        if let Some(verdict) = verdict.filter(|verdict| !verdict.is_by_operator) {
            let detail = json!({"task": task.id, "step": step, "approved": verdict.is_approved, "by": verdict.by});
            self.services.audit.note(&task.lineage.caller, "task.verdict", &detail);
        }
    }

    /// Returns the task once it has stopped, or as it is after a short wait. `seen` is the revision
    /// that its sender saw.
    pub async fn cancel(&self, id: &str, mut seen: Option<i64>) -> Result<Task, Error> {
        let (mut news, began) = (self.local.board.subscribe(id), Instant::now());
        let mut has_asked_peers = false;
        loop {
            let task = load(&self.services, id).await?;
            if task.state() == TaskState::Canceled || began.elapsed() > CANCEL_WAIT {
                return Ok(task);
            }
            task.check_revision(seen)?;
            if task.state().has_ended() {
                return Err(wrong_state(&task, "and cannot be cancelled"));
            }
            let is_in_hand =
                task.state().is_active() && (self.cancel_run(id) || task.is_cancel_asked);
            // Only its runner can hang up on its agent, so that gets the first chance.
            let may_run_elsewhere = task.state().is_active() && self.services.peers.are_possible();
            if !is_in_hand && may_run_elsewhere && began.elapsed() < RUNNER_WAIT {
                if !std::mem::replace(&mut has_asked_peers, true) {
                    self.services.peers.broadcast(PeerMessage::CancelTask(id.to_owned())).await?;
                }
            } else if !is_in_hand {
                // If another writer wins, the next round sees what it wrote.
                let canceled = Task { is_cancel_asked: true, ..task };
                if self.wake(canceled, Vec::new(), false).await.is_ok() {
                    seen = None;
                }
            }
            drop(timeout(CANCEL_POLL, news.next()).await);
        }
    }

    /// Stops a task if need be, and deletes it with its request and its answer.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        if crate::find(&self.services, id).await?.is_some_and(|task| !task.state().has_ended()) {
            // It may end by itself meanwhile.
            drop(self.cancel(id, None).await);
        }
        bounded(self.services.store.delete_task(id.to_owned())).await
    }

    /// Returns false unless this process is running the task.
    pub fn cancel_run(&self, id: &str) -> bool {
        let Some(run) = self.local.running.get::<Run>(id) else { return false };
        run.with(|task| task.is_cancel_asked = true);
        run.cancel.cancel();
        true
    }

    pub(crate) async fn wake(
        &self,
        mut task: Task,
        payloads: Vec<Payload>,
        is_attended: bool,
    ) -> Result<Task, Error> {
        (task.outcome, task.asking_step, task.expires_ms) = (TaskState::Queued.into(), None, None);
        task.is_parked = false;
        task.resumed_revision = task.revision + 1;
        task.deadline_ms = now_ms().saturating_add(task.allowed_ms);
        match self.services.store.save_task(task.next_row(&self.services.peers.id, payloads)).await
        {
            Ok(true) => self.start(task.clone(), is_attended).await,
            Ok(false) => return Err(changed()),
            Err(_) => return Err(Error::Unavailable(STORE_IS_DOWN)),
        }
        Ok(task)
    }
}
