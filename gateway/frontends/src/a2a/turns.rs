//! Who is running a task's turn: this process, another replica, or nobody.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use usher_pipeline::Error;
use usher_pipeline::replicas::{Lock, PeerMessage};

use super::tasks::{LiveTask, Record, kv_key};
use crate::a2a::A2aTasks;

/// A replica frees a turn's lock a moment after its caller has heard the end.
const LOCK_WAIT: Duration = Duration::from_secs(2);
const CANCEL_WAIT: Duration = Duration::from_secs(5);
const CANCEL_POLL: Duration = Duration::from_millis(100);

/// The right to run a task's turn.
pub(super) struct Running {
    pub(super) live: Arc<LiveTask>,
    pub(super) stop: CancellationToken,
    lock: Option<Lock>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.lock = None;
        *self.live.runner.lock() = None;
    }
}

impl LiveTask {
    fn key(&self) -> String {
        kv_key(&self.owner, &self.id)
    }

    /// `None` if a turn is running already.
    pub(super) async fn run(self: &Arc<Self>) -> Result<Option<Running>, Error> {
        let stop = match &mut *self.runner.lock() {
            Some(_) => return Ok(None),
            free => free.insert(CancellationToken::new()).clone(),
        };
        let mut running = Running { live: Arc::clone(self), stop, lock: None };
        running.lock =
            timeout(LOCK_WAIT, self.services().peers.lock(&self.key())).await.ok().transpose()?;
        Ok(running.lock.is_some().then_some(running))
    }

    /// Takes in what other replicas have stored, and names the one that is running a turn.
    pub(super) async fn runner_elsewhere(&self) -> Result<Option<String>, Error> {
        if !self.services().peers.are_possible() || self.runner.lock().is_some() {
            return Ok(None);
        }
        // In this order, since a lock is freed only after its turn's last record is stored.
        let holder = self.services().peers.holder_elsewhere(&self.key()).await?;
        if let Some(stored) = self.services().kv.get(&self.key()).await? {
            self.adopt(stored);
        }
        Ok(holder.map(|(replica, _)| replica))
    }

    fn adopt(&self, stored: Record) {
        let (runner, record) = (self.runner.lock(), &mut *self.record.lock());
        // A background task's run may be here, and have heard more than it has stored.
        let is_behind =
            stored.affinity.background_task.is_none() || stored.revision > record.revision;
        if runner.is_none() && is_behind && !record.task.state().is_terminal() {
            record
                .task
                .changes_to(&stored.task)
                .iter()
                .for_each(|change| self.publish(record, change));
            *record = stored;
        }
    }

    /// Returns once the turn has ended, or after a short wait.
    pub(super) async fn cancel_at(&self, replica: &str) -> Result<(), Error> {
        let message = PeerMessage::CancelTurn { owner: self.owner.clone(), task: self.id.clone() };
        self.services().peers.send(replica, message).await?;
        let ended = async {
            while self.runner_elsewhere().await?.is_some() && !self.state().is_terminal() {
                sleep(CANCEL_POLL).await;
            }
            Ok(())
        };
        timeout(CANCEL_WAIT, ended).await.unwrap_or(Ok(()))
    }
}

impl A2aTasks {
    /// Cancels a task for a caller that has reached another replica.
    pub(crate) fn cancel_turn(&self, owner: &str, id: &str) {
        if let Some(live) = self.live.get::<LiveTask>(&kv_key(owner, id)) {
            // The other replica reads the outcome from the store.
            self.background
                .services
                .shutdown
                .detached
                .spawn(async move { drop(live.cancel().await) });
        }
    }
}
