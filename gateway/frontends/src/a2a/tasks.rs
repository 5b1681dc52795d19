//! Callers' tasks, under Usher's own ids. Everyone who is using a task shares one copy of it.

use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use usher_agents::Affinity;
use usher_guards::Direction;
use usher_pipeline::{Context, Error, Guards, Sender, Services, Thread};
use usher_policies::Identity;
use usher_policies::backend::CREDENTIAL_HEADERS;
use usher_protocol::a2a::{self, Method, Task, TaskState, rename_ids};
use usher_protocol::value::Edit;
use usher_protocol::{AgentError, Part, Protocol};
use usher_store::time::time_until;
use usher_store::{KvEntry, Listing, hash_key};
use usher_tasks::{CallbackTarget, Tasks, WeakMap, owner};
use uuid::Uuid;

use super::mirror::A2aMirrors;

/// A subscriber that falls further behind is sent the whole task again.
const UPDATES_IN_FLIGHT: usize = 64;
pub(super) const LARGE_BYTES: usize = 1 << 20;
pub(super) const ARTIFACT: &str = "answer";

/// The store keeps this as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) task: Task,
    /// `agent` or `agent/skill`.
    pub(super) target: String,
    /// Its `task` is absent if the agent has none of its own.
    #[serde(rename = "place")]
    pub(super) affinity: Affinity,
    /// Whether its caller may have asked to be pushed.
    #[serde(default)]
    pub(super) has_push: bool,
    /// For a background task: the revision that this shows, and its expiry.
    #[serde(default)]
    pub(super) revision: i64,
    #[serde(default)]
    pub(super) expires_ms: Option<i64>,
}

pub(super) struct LiveTask {
    pub(super) id: String,
    pub(super) context: String,
    pub(super) owner: String,
    /// Its owner as last seen in this process, with the credential that it came with.
    sender: Mutex<Option<(Identity, HeaderMap)>>,
    /// A hash of what its agent last said of it, so that no guard reads that twice.
    last_heard: Mutex<String>,
    pub(super) tasks: A2aTasks,
    pub(super) record: Mutex<Record>,
    updates: broadcast::Sender<Value>,
    /// Stops the turn that this process is running, if it is running one.
    pub(super) runner: Mutex<Option<CancellationToken>>,
}

pub(super) fn kv_key(owner: &str, id: &str) -> String {
    hash_key(["task", owner, id])
}

pub(super) fn status(state: TaskState, message: Option<Value>) -> Value {
    let mut status =
        json!({"state": state.name(), "timestamp": format!("{:.3}", Timestamp::now())});
    status.set("message", message);
    status
}

/// The tasks that are in use in this process. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct A2aTasks {
    pub(crate) background: Tasks,
    pub(super) live: Arc<WeakMap>,
}

/// A caller, with the way to its own tasks.
#[derive(Clone, Copy)]
pub(super) struct A2aCaller<'a> {
    pub(super) context: Context<'a>,
    pub(super) identity: &'a Identity,
    pub(super) tasks: &'a A2aTasks,
}

impl A2aCaller<'_> {
    pub(super) fn new_task(self, id: &str, context_id: &str) -> Arc<LiveTask> {
        let task = json!({"id": id, "contextId": context_id, "status": status(TaskState::Submitted, None)});
        let live = self
            .tasks
            .share(owner(self.identity), Record { task: Task(task), ..Record::default() });
        self.claim(live)
    }

    /// Another caller's task looks just like one that never was.
    pub(super) async fn task(self, id: &str) -> Result<Arc<LiveTask>, Error> {
        let found = self.tasks.find(&owner(self.identity), id).await?;
        let missing = || super::refuse(a2a::TASK_NOT_FOUND, "there is no such task");
        Ok(self.claim(found.ok_or_else(missing)?))
    }

    fn claim(self, live: Arc<LiveTask>) -> Arc<LiveTask> {
        let credentials = self
            .context
            .headers
            .iter()
            .filter(|(name, _)| CREDENTIAL_HEADERS.contains(&name.as_str()));
        let credentials = credentials.map(|(name, value)| (name.clone(), value.clone()));
        *live.sender.lock() = Some((self.identity.clone(), credentials.collect()));
        live
    }
}

impl A2aTasks {
    pub(crate) fn new(services: &Arc<Services>) -> anyhow::Result<Self> {
        let live = Arc::default();
        let background = Tasks::new(Arc::clone(services), Box::new(A2aMirrors(Arc::clone(&live))))?;
        Ok(Self { background, live })
    }

    pub(super) async fn find(&self, owner: &str, id: &str) -> Result<Option<Arc<LiveTask>>, Error> {
        let key = kv_key(owner, id);
        if let Some(live) = self.live.get(&key) {
            return Ok(Some(live));
        }
        let record = self.background.services.kv.get(&key).await?;
        Ok(record.map(|record| self.share(owner.to_owned(), record)))
    }

    fn share(&self, owner: String, record: Record) -> Arc<LiveTask> {
        let [id, context] =
            [record.task.id(), record.task.context()].map(|id| id.unwrap_or_default().to_owned());
        self.live.get_or_insert(kv_key(&owner, &id), || LiveTask {
            id,
            context,
            owner,
            sender: Mutex::default(),
            last_heard: Mutex::default(),
            tasks: self.clone(),
            record: Mutex::new(record),
            updates: broadcast::Sender::new(UPDATES_IN_FLIGHT),
            runner: Mutex::default(),
        })
    }
}

impl LiveTask {
    pub(super) fn services(&self) -> &Services {
        &self.tasks.background.services
    }

    pub(super) fn task(&self) -> Task {
        self.record.lock().task.clone()
    }

    pub(super) fn state(&self) -> TaskState {
        self.record.lock().task.state()
    }

    /// The task as it is, and all that happens to it from then on.
    pub(super) fn watch(&self) -> (Task, broadcast::Receiver<Value>) {
        let record = self.record.lock();
        (record.task.clone(), self.updates.subscribe())
    }

    /// Takes in an update with Usher's ids, unless the task has ended.
    pub(super) fn apply(&self, update: &Value) {
        let mut record = self.record.lock();
        if !record.task.state().is_terminal() {
            self.publish(&mut record, update);
        }
    }

    pub(super) fn publish(&self, record: &mut Record, update: &Value) {
        record.task.apply(update);
        if self.updates.receiver_count() > 0 {
            drop(self.updates.send(update.clone()));
        }
    }

    /// More of the one artifact that an agent with no tasks of its own is given.
    pub(super) fn artifact_update(
        &self,
        parts: &[Part],
        is_appended: bool,
        is_last: bool,
    ) -> Value {
        let parts: Value = parts.iter().map(a2a::write_part).collect();
        let artifact = json!({"artifactId": ARTIFACT, "parts": parts});
        let mut event = json!({"taskId": self.id, "contextId": self.context, "artifact": artifact});
        event.set("append", is_appended.then_some(true));
        event.set("lastChunk", is_last.then_some(true));
        json!({"artifactUpdate": event})
    }

    pub(super) fn status_update(&self, status: Value) -> Value {
        json!({"statusUpdate": {"taskId": self.id, "contextId": self.context, "status": status}})
    }

    /// An update of Usher's own, with what the agent says if anything.
    pub(super) fn moved_to(&self, state: TaskState, said: &[Part]) -> Value {
        let mut message = a2a::message(&Uuid::now_v7().to_string(), a2a::AGENT, said);
        message.set("taskId", self.id.as_str());
        message.set("contextId", self.context.as_str());
        self.status_update(status(state, (!said.is_empty()).then_some(message)))
    }

    pub(super) fn store(&self) {
        let record = self.record.lock();
        let (owner, context, state) =
            (self.owner.clone(), self.context.clone(), record.task.state().name().to_owned());
        let lifetime = record.expires_ms.map_or(Thread::LIFETIME, time_until);
        let mut entry = KvEntry::new(kv_key(&owner, &self.id), &*record, lifetime);
        if record.affinity.background_task.is_some() && entry.value.len() > LARGE_BYTES {
            // The background task has these, and is asked for them when they are next wanted.
            let mut thin = Record { revision: 0, ..record.clone() };
            thin.task.keep_history(0);
            thin.task.0.remove("artifacts");
            entry = KvEntry::new(entry.key, &thin, lifetime);
        }
        let sender = self.sender.lock();
        let identity = sender.as_ref().map(|(identity, _)| identity);
        self.services().kv.put_of(
            identity.map_or("", |identity| identity.name()),
            identity.and_then(|identity| identity.verified_user.as_deref()),
            KvEntry { listing: Some(Listing { owner, context, state }), ..entry },
        );
    }

    /// Stores a change, and has it pushed if it ends a turn.
    pub(super) fn save(&self) {
        self.store();
        // Another replica may have been asked, without this one's knowing.
        let may_have_push = self.record.lock().has_push
            || (self.services().peers.are_possible()
                && self.services().snapshot().policy.tasks.callbacks.is_some());
        if may_have_push && self.state().ends_turn() {
            let tasks = self.tasks.background.clone();
            let id = self.id.clone();
            self.services()
                .shutdown
                .detached
                .spawn(async move { CallbackTarget::wake(&tasks, &id, None).await });
        }
    }

    fn is_background(&self) -> bool {
        self.record.lock().affinity.background_task.is_some()
    }

    fn end(&self, state: TaskState, cause: Option<&str>) {
        self.apply(
            &self.moved_to(state, &Vec::from_iter(cause.map(|cause| Part::Text(cause.to_owned())))),
        );
        self.save();
    }

    /// After a failure to read its background task. One that cannot be decoded will show no more
    /// progress, whereas an outage of the store will pass.
    pub(super) fn fail_if_unreadable(&self, error: &Error) {
        if !matches!(error, Error::Unavailable(_)) && !self.state().is_terminal() {
            self.end(TaskState::Failed, Some(&error.to_string()));
        }
    }

    /// Gets or cancels the task at its agent, which costs nothing. `None` if no agent has it.
    async fn ask_agent(&self, method: Method) -> Option<Result<(), Error>> {
        let (target, affinity) = {
            let record = self.record.lock();
            (record.target.clone(), record.affinity.clone())
        };
        // Whose guards and token apply is known only once its owner has asked for it.
        let Some((identity, headers)) = self.sender.lock().clone() else { return Some(Ok(())) };
        let (services, sender) = (&self.tasks.background.services, Sender::alone(identity));
        let snapshot = services.snapshot();
        let context = Context::new(services, &snapshot, &headers);
        let mut update = match context
            .ask_after_task(Some(&sender), &target, &affinity, method)
            .await?
        {
            Ok(task) => json!({"task": task}),
            Err(AgentError::Rpc(error)) => return Some(Err(Error::relayed(error, Protocol::A2a))),
            Err(error) => {
                let name = snapshot.target(&target)?.agent;
                return Some(Err(Error::Agent { name, protocol: Protocol::A2a, error }));
            }
        };
        if !snapshot.policy.guards.is_empty() {
            let heard = hash_key([&*update.to_string()]);
            if *self.last_heard.lock() == heard {
                return Some(Ok(()));
            }
            match Guards::outside(context, &sender, &target, Direction::Answer)
                .read(&mut update)
                .await
            {
                Ok(_) => *self.last_heard.lock() = heard,
                Err(error @ Error::Blocked(_)) => {
                    self.end(TaskState::Failed, Some(&error.to_string()));
                    return Some(Ok(()));
                }
                Err(error) => return Some(Err(error)),
            }
        }
        rename_ids(&mut update, &self.id, &self.context);
        let changes = self.task().changes_to(&Task(update.remove("task")));
        changes.iter().for_each(|change| self.apply(change));
        if !changes.is_empty() {
            self.save();
        }
        Some(Ok(()))
    }

    /// Catches up with a task that has been going on without this process. If its agent is down,
    /// it stays as it was last seen.
    pub(super) async fn refresh(&self) {
        // Without the store, nobody can tell whether another replica has it.
        let Ok(None) = self.runner_elsewhere().await else { return };
        if self.is_background() {
            match usher_tasks::find(self.services(), &self.id).await {
                Ok(Some(task)) => self.show(&task).await,
                Ok(None) if self.runner.lock().is_none() && !self.state().is_terminal() => {
                    self.end(
                        TaskState::Failed,
                        Some("the gateway stopped before it accepted the task"),
                    );
                }
                Err(error) => self.fail_if_unreadable(&error),
                Ok(None) => {}
            }
            return;
        }
        let is_unattended = || {
            let state = self.state();
            self.runner.lock().is_none()
                && !state.is_terminal()
                && state != TaskState::InputRequired
        };
        if is_unattended()
            && Box::pin(self.ask_agent(Method::Get)).await.is_none()
            && is_unattended()
        {
            self.end(
                TaskState::Failed,
                Some("the gateway or the agent stopped before the task ended"),
            );
        }
    }

    /// A task cannot go on without the endpoint that has it.
    pub(super) fn fail_if_homeless(&self, context: Context<'_>) {
        let Record { target, affinity, .. } = self.record.lock().clone();
        if affinity.background_task.is_none()
            && self.runner.lock().is_none()
            && context.snapshot.endpoint(&target, &affinity.endpoint).is_none()
        {
            self.end(TaskState::Failed, Some("the endpoint that had the task is gone"));
        }
    }

    pub(super) async fn cancel(&self) -> Result<(), Error> {
        let runner = self.runner_elsewhere().await?;
        let too_late = || super::refuse(a2a::TASK_NOT_CANCELABLE, "the task has ended");
        if self.state().is_terminal() {
            return Err(too_late());
        }
        if self.is_background() {
            let canceled = Box::pin(self.tasks.background.cancel(&self.id, None)).await;
            let task = canceled
                .map_err(|e| if matches!(e, Error::WrongState(_)) { too_late() } else { e })?;
            self.show(&task).await;
            return Ok(());
        }
        if let Some(runner) = runner {
            return self.cancel_at(&runner).await;
        }
        match Box::pin(self.ask_agent(Method::Cancel)).await {
            Some(asked) => asked?,
            None => self.end(TaskState::Canceled, None),
        }
        if self.state() == TaskState::Canceled {
            self.runner.lock().iter().for_each(CancellationToken::cancel);
        }
        self.services().kv.share().await;
        Ok(())
    }
}

impl Drop for LiveTask {
    fn drop(&mut self) {
        self.tasks.live.remove_if_dropped(&kv_key(&self.owner, &self.id));
    }
}
