//! Work that is stored before it is acknowledged, and so outlasts its caller and this process.
//!
//! The store is the truth. One [`Run`] at a time writes an active task, and every write names the
//! revision before it, so a second writer can only lose. A call is stored as sent before it is.

mod accept;
mod answers;
mod attend;
mod callbacks;
mod control;
mod decision;
mod errand;
mod lines;
mod locks;
mod news;
mod park;
mod payload;
mod record;
mod run;
mod runner;
mod seen;
mod view;

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use usher_policies::Identity;

pub(crate) use self::accept::{Accepted, Terms, accept};
pub(crate) use self::answers::Reply;
pub(crate) use self::attend::{Follower, Update, attend};
pub(crate) use self::callbacks::{Receiver, keep_calling_back};
pub(crate) use self::control::{answer, cancel, retry};
pub(crate) use self::errand::{Errand, IfDown, Subject, Verdict};
use self::lines::Lines;
pub(crate) use self::locks::{OpenCall, ResourceLock};
use self::news::Board;
pub(crate) use self::news::News;
pub(crate) use self::park::park;
pub(crate) use self::payload::{Content, Payload};
pub(crate) use self::record::{
    Address, Asks, Call, Front, Outcome, Role, Source, State, Step, Task,
};
pub(crate) use self::run::{Bounds, Break, Run, Suspended};
pub(crate) use self::runner::{keep_handing_on, keep_resuming};
pub(crate) use self::seen::{Channel, NOT_TAKEN};
pub(crate) use self::view::ShownTask;
use crate::audit::Audit;
use crate::gateway::Gateway;
use crate::notes::{bounded, unreadable};
use crate::owner::Owner;
use crate::path::Error;
use crate::sealer::Sealer;
use crate::store::TaskQuery;
use crate::weak_map::WeakMap;

/// What this process knows of tasks, besides what the store does.
pub(crate) struct Tasks {
    pub(crate) runners: TaskTracker,
    /// Each task's [`Run`].
    running: WeakMap,
    board: Board,
    /// Calls that wait for one agent take turns.
    queues: Lines,
    /// Workflows' named resources.
    locks: Lines,
    pub(crate) sealer: Sealer,
    /// Told when a callback may have become due.
    callbacks_due: tokio::sync::Notify,
}

impl Tasks {
    pub(crate) fn new(audit: &Audit) -> anyhow::Result<Self> {
        Ok(Self {
            runners: TaskTracker::new(),
            running: WeakMap::default(),
            board: Board::default(),
            queues: Lines::default(),
            locks: Lines::default(),
            sealer: Sealer::new(audit, "tasks")?,
            callbacks_due: tokio::sync::Notify::new(),
        })
    }

    /// Returns false unless this process is running the task.
    pub(crate) fn cancel_run(&self, id: &str) -> bool {
        let run = self.running.get::<Run>(id);
        run.inspect(|run| {
            run.with(|task| task.is_cancel_asked = true);
            run.cancel.cancel();
        })
        .is_some()
    }
}

/// Whose tasks a sender's are.
pub(crate) fn owner(identity: &Identity) -> String {
    Owner::from(identity).tasks_key()
}

pub(crate) fn missing() -> Error {
    Error::NotFound("there is no such task, or it has expired".to_owned())
}

/// For an action whose sender saw the task as it no longer is.
pub(crate) fn changed() -> Error {
    Error::WrongState("the task has changed since it was read; read it again".to_owned())
}

pub(crate) async fn find(gateway: &Gateway, id: &str) -> Result<Option<Task>, Error> {
    let record = bounded(gateway.store.task(id.to_owned())).await?;
    record.map(|json| Task::read(&json).ok_or_else(|| unreadable("task", id))).transpose()
}

pub(crate) async fn load(gateway: &Gateway, id: &str) -> Result<Task, Error> {
    find(gateway, id).await?.ok_or_else(missing)
}

/// A page of tasks without their text, and the `before` of the next.
pub(crate) async fn list(
    gateway: &Gateway,
    query: TaskQuery,
) -> Result<(Vec<ShownTask>, Option<String>), Error> {
    let limit = usize::from(query.limit);
    let records =
        bounded(gateway.store.tasks(TaskQuery { limit: query.limit + 1, ..query })).await?;
    let tasks: Vec<_> = records.iter().take(limit).map(ShownTask::listed).collect();
    let next = tasks.last().filter(|_| records.len() > limit).map(|last| last.id.clone());
    Ok((tasks, next))
}

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(crate) fn ms_after(wait: Duration) -> i64 {
    now_ms().saturating_add(wait.as_millis().try_into().unwrap_or(i64::MAX))
}

pub(crate) fn time_until(time_ms: i64) -> Duration {
    Duration::from_millis(time_ms.saturating_sub(now_ms()).try_into().unwrap_or(0))
}

fn instant_of(time_ms: i64) -> Instant {
    Instant::now() + time_until(time_ms)
}

/// Doubles with each `round`, up to `most`. The jitter keeps tasks that failed together apart.
fn backoff(first: Duration, most: Duration, round: u32) -> Duration {
    first.saturating_mul(1 << round.min(16)).min(most).mul_f32(0.75 + 0.25 * fastrand::f32())
}
