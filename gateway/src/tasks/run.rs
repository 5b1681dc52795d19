//! This process's hold on an active task.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use usher_agents::message::Event;

use super::{News, Payload, Task, backoff, instant_of};
use crate::front::a2a::Mirror;
use crate::gateway::Gateway;
use crate::path::{Error, Failure};

const STORE_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];

/// This process lets go of the task as the store has it, because it is stopping or another has it.
pub(crate) struct Suspended;

/// Why a wait was cut short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Break {
    Canceled,
    /// Nothing more is to be started.
    Halted,
    Late,
}

pub(crate) struct Run {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) id: String,
    /// Whether a caller is waiting for it, and so holds its slot and would rather hear of an outage.
    pub(crate) is_attended: bool,
    pub(crate) deadline: Instant,
    /// Ends its calls.
    pub(crate) cancel: CancellationToken,
    /// Lets its calls finish, and starts no more.
    pub(crate) halt: CancellationToken,
    pub(super) mirror: Option<Mirror>,
    task: Mutex<Task>,
    /// Revisions reach the store in order.
    saving: tokio::sync::Mutex<()>,
}

impl Run {
    pub(super) fn new(
        gateway: &Arc<Gateway>,
        task: Task,
        is_attended: bool,
        mirror: Option<Mirror>,
    ) -> Self {
        Self {
            halt: if is_attended { &gateway.aborting } else { &gateway.leaving }.child_token(),
            cancel: CancellationToken::new(),
            gateway: Arc::clone(gateway),
            id: task.id.clone(),
            deadline: instant_of(task.deadline_ms),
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
        let (gateway, payloads) = (&self.gateway, Vec::from_iter(payloads));
        let _in_order = self.saving.lock().await;
        let (before, row) = self.with(|task| {
            let before = task.state();
            change(task);
            (before, task.next_row(&gateway.peers.id, payloads))
        });
        for round in 0.. {
            match gateway.store.save_task(row.clone()).await {
                Ok(true) => break,
                Err(error) if !gateway.aborting.is_cancelled() => {
                    if round == 0 {
                        tracing::warn!(
                            task = self.id,
                            error = format!("{error:#}"),
                            "cannot store a task"
                        );
                    }
                    let [first, most] = STORE_PAUSES;
                    gateway.aborting.run_until_cancelled(sleep(backoff(first, most, round))).await;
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
        gateway.tasks.board.tell(&self.id, || News::Changed);
        Ok(())
    }

    /// Reads one of its payloads, and waits out an outage of the store.
    pub(crate) async fn load<T: DeserializeOwned>(
        &self,
        hash: &str,
    ) -> Result<Result<T, Failure>, Suspended> {
        loop {
            match Payload::load(&self.gateway, hash).await {
                Err(Error::Unavailable(_)) => {}
                loaded => return Ok(loaded.map_err(Failure::from)),
            }
            self.halt.run_until_cancelled(sleep(STORE_PAUSES[0])).await.ok_or(Suspended)?;
        }
    }

    pub(crate) fn tell(&self, event: Event) {
        self.gateway.tasks.board.tell(&self.id, || News::Heard(event.clone()));
        self.mirror.iter().for_each(|mirror| mirror.hear(&event));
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
    pub(crate) async fn wait<T>(self, work: impl Future<Output = T>) -> Result<T, Break> {
        if self.deadline <= Instant::now() && !self.cancel.is_cancelled() {
            return Err(Break::Late);
        }
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Break::Canceled),
            () = self.halt.cancelled() => Err(Break::Halted),
            done = work => Ok(done),
            () = sleep_until(self.deadline) => Err(Break::Late),
        }
    }
}
