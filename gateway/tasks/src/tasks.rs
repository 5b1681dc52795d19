//! What this process knows of tasks, besides what the store does.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use usher_ledger::Sealer;
use usher_pipeline::{Error, Services};
use usher_protocol::Delta;
use usher_protocol::a2a::Dialect;

use crate::news::Board;
use crate::queues::Queues;
use crate::record::Task;
use crate::weak_map::WeakMap;

/// A handle, which is cheap to clone.
#[derive(Clone)]
pub struct Tasks {
    pub services: Arc<Services>,
    pub(crate) local: Arc<Local>,
}

pub(crate) struct Local {
    pub(crate) runners: TaskTracker,
    /// The run of each task that this process has.
    pub(crate) running: WeakMap,
    pub(crate) board: Board,
    /// The calls that are waiting for each agent.
    pub(crate) agent_queues: Queues,
    /// The steps that are waiting for each of the workflows' locks.
    pub(crate) lock_queues: Queues,
    pub(crate) sealer: Sealer,
    /// Told when a callback may have become due.
    pub(crate) callbacks_due: Notify,
    pub(crate) mirrors: Box<dyn Mirrors>,
}

/// Finds the A2A tasks that show background tasks to their callers. The A2A frontend implements it.
#[async_trait]
pub trait Mirrors: Send + Sync {
    async fn open(&self, tasks: &Tasks, task: &Task) -> Option<Box<dyn Mirror>>;

    /// The push notification for a task, unless that has expired.
    async fn notification(
        &self,
        tasks: &Tasks,
        owner: &str,
        id: &str,
        dialect: Dialect,
    ) -> Result<Option<Value>, Error>;
}

/// Lets a task's run keep its A2A task up to date.
#[async_trait]
pub trait Mirror: Send + Sync {
    async fn show(&self, task: &Task);

    /// Forgets what an earlier try had written.
    fn start_afresh(&self);

    fn add_delta(&self, delta: &Delta);

    /// Takes an A2A agent's own update.
    fn add_update(&self, update: Value);
}

impl Tasks {
    pub fn new(services: Arc<Services>, mirrors: Box<dyn Mirrors>) -> anyhow::Result<Self> {
        let local = Local {
            runners: TaskTracker::new(),
            running: WeakMap::default(),
            board: Board::default(),
            agent_queues: Queues::default(),
            lock_queues: Queues::default(),
            sealer: Sealer::new(&services.audit, "tasks")?,
            callbacks_due: Notify::new(),
            mirrors,
        };
        Ok(Self { services, local: Arc::new(local) })
    }

    /// The runs that a drain waits for.
    pub fn runners(&self) -> &TaskTracker {
        &self.local.runners
    }
}
