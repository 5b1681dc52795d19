//! This process's hold on an active task.

use std::collections::HashMap;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use usher_pipeline::{Error, Failure};
use usher_protocol::Delta;
use usher_store::Payload;
use usher_store::time::time_until;

use crate::backoff::backoff;
use crate::content::load_payload;
use crate::news::News;
use crate::record::EarlyVerdict;
use crate::{Mirror, Task, Tasks};

const STORE_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

/// This process lets go of the task as the store has it, because it is stopping or another has it.
pub(crate) struct Suspended;

/// Why a wait was cut short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interruption {
    Canceled,
    /// Nothing more is to be started.
    Halted,
    Late,
}

pub(crate) struct Run {
    pub(crate) tasks: Tasks,
    pub(crate) id: String,
    /// Whether a caller is waiting for it, and so holds its slot and would rather hear of an outage.
    pub(crate) is_attended: bool,
    pub(crate) deadline: Instant,
    /// Ends its calls.
    pub(crate) cancel: CancellationToken,
    /// Lets its calls finish, and starts no more.
    pub(crate) halt: CancellationToken,
    pub(crate) mirror: Option<Box<dyn Mirror>>,
    /// Those that have come for its approvals, by step.
    pub(crate) verdicts: Mutex<HashMap<String, EarlyVerdict>>,
    pub(crate) has_verdicts: Notify,
    task: Mutex<Task>,
    /// Revisions reach the store in order.
    saving: tokio::sync::Mutex<()>,
}

impl Run {
    pub(crate) fn new(
        tasks: &Tasks,
        task: Task,
        is_attended: bool,
        mirror: Option<Box<dyn Mirror>>,
    ) -> Self {
        let shutdown = &tasks.services.shutdown;
        Self {
            halt: if is_attended { &shutdown.aborting } else { &shutdown.leaving }.child_token(),
            cancel: CancellationToken::new(),
            tasks: tasks.clone(),
            id: task.id.clone(),
            deadline: Instant::now() + time_until(task.deadline_ms),
            verdicts: Mutex::default(),
            has_verdicts: Notify::new(),
            task: Mutex::new(task),
            saving: tokio::sync::Mutex::default(),
            is_attended,
            mirror,
        }
    }

    /// Reads the task, or changes what can wait for the next save.
    pub(crate) fn with<T>(&self, work: impl FnOnce(&mut Task) -> T) -> T {
        work(&mut self.task.lock())
    }

    /// Changes the task, and returns once the store has that. It waits out an outage of the store,
    /// since the change may hold an answer that was paid for. It must not be cancelled.
    pub(crate) async fn save(
        &self,
        payloads: impl IntoIterator<Item = Payload>,
        change: impl FnOnce(&mut Task),
    ) -> Result<(), Suspended> {
        let services = &self.tasks.services;
        let payloads = Vec::from_iter(payloads);
        let _in_order = self.saving.lock().await;
        let (before, row) = self.with(|task| {
            let before = task.state();
            change(task);
            (before, task.next_row(&services.peers.id, payloads))
        });
        for round in 0.. {
            match services.store.save_task(row.clone()).await {
                Ok(true) => break,
                Err(error) if !services.shutdown.aborting.is_cancelled() => {
                    if round == 0 {
                        tracing::warn!(
                            task = self.id,
                            error = format!("{error:#}"),
                            "cannot store a task"
                        );
                    }
                    let [first, most] = STORE_PAUSES;
                    services
                        .shutdown
                        .aborting
                        .run_until_cancelled(sleep(backoff(first, most, round)))
                        .await;
                }
                _ => {
                    self.halt.cancel();
                    return Err(Suspended);
                }
            }
        }
        if let Some(mirror) = self.mirror.as_ref().filter(|_| before != row.state) {
            mirror.show(&self.with(|task| task.clone())).await;
        }
        self.tasks.local.board.tell(&self.id, || News::Changed);
        Ok(())
    }

    /// Reads one of its payloads, and waits out an outage of the store.
    pub(crate) async fn load<T: DeserializeOwned>(
        &self,
        hash: &str,
    ) -> Result<Result<T, Failure>, Suspended> {
        loop {
            match load_payload(&self.tasks.services, hash).await {
                Err(Error::Unavailable(_)) => {}
                loaded => return Ok(loaded.map_err(Failure::from)),
            }
            self.halt.run_until_cancelled(sleep(STORE_PAUSES[0])).await.ok_or(Suspended)?;
        }
    }

    pub(crate) fn tell(&self, delta: Delta) {
        self.tasks.local.board.tell(&self.id, || News::Delta(delta.clone()));
        self.mirror.iter().for_each(|mirror| mirror.add_delta(&delta));
    }

    pub(crate) fn headers(&self) -> HeaderMap {
        let header = |(name, value): &(String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        self.with(|task| task.headers.iter().filter_map(header).collect())
    }
}

/// What may cut a wait short.
#[derive(Clone, Copy)]
pub(crate) struct Bounds<'a> {
    pub(crate) cancel: &'a CancellationToken,
    pub(crate) halt: &'a CancellationToken,
    pub(crate) deadline: Instant,
}

impl Bounds<'_> {
    pub(crate) async fn wait<T>(self, work: impl Future<Output = T>) -> Result<T, Interruption> {
        if self.deadline <= Instant::now() && !self.cancel.is_cancelled() {
            return Err(Interruption::Late);
        }
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Interruption::Canceled),
            () = self.halt.cancelled() => Err(Interruption::Halted),
            done = work => Ok(done),
            () = sleep_until(self.deadline) => Err(Interruption::Late),
        }
    }
}
