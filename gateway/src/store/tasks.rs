//! The store's background tasks, their payloads and their callbacks.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use usher_policies::TaskCapacity;

use crate::tasks::{Payload, State};

#[async_trait]
pub(crate) trait TaskStore {
    /// Adds a task with its callback, unless there is no room.
    async fn add_task(
        &self,
        task: TaskRow,
        callback: Option<Callback>,
        capacity: TaskCapacity,
    ) -> Result<Option<Full>>;

    /// Replaces the revision before `task`'s, or returns false if another has. A task that is no
    /// longer active has its callbacks made due, in the same transaction.
    async fn save_task(&self, task: TaskRow) -> Result<bool>;

    /// A task's record.
    async fn task(&self, id: String) -> Result<Option<String>>;

    /// The name of a task's state.
    async fn task_state(&self, id: String) -> Result<Option<String>>;

    /// Newest first.
    async fn tasks(&self, query: TaskQuery) -> Result<Vec<StoredTask>>;

    /// Those that have not ended, oldest first, after the id `after`.
    async fn open_tasks(&self, after: String, limit: u16) -> Result<Vec<StoredTask>>;

    /// Like `save_task`, whatever the stored revision. No process may be serving the store.
    async fn overwrite_task(&self, task: TaskRow) -> Result<()>;

    /// Ends a task whose record cannot be decoded. The record stays.
    async fn fail_unreadable_task(&self, id: String, expires_ms: i64) -> Result<()>;

    /// By the name of their state.
    async fn task_counts(&self) -> Result<BTreeMap<String, i64>>;

    /// Active tasks that no live process has, and paused ones that are past their deadline. They
    /// come oldest first, after the id `after`.
    async fn due_tasks(
        &self,
        runner: String,
        now_ms: i64,
        after: String,
        limit: u16,
    ) -> Result<Vec<StoredTask>>;

    /// The ids and revisions of the active tasks that `runner` wrote last.
    async fn tasks_of(&self, runner: String) -> Result<Vec<(String, i64)>>;

    /// Makes due those that are still at these revisions.
    async fn disown_tasks(&self, tasks: Vec<(String, i64)>) -> Result<()>;

    async fn payload(&self, hash: String) -> Result<Option<Bytes>>;

    /// Keeps a stored payload under `key`, in place of any other.
    async fn keep_output(&self, key: String, hash: String, expires_ms: i64) -> Result<()>;

    async fn kept_output(&self, key: String, now_ms: i64) -> Result<Option<Bytes>>;

    /// Replaces any with the same id. Returns false if the task has `most` others.
    async fn put_callback(&self, callback: Callback, most: u32) -> Result<bool>;

    async fn remove_callback(&self, task: String, id: String) -> Result<()>;

    async fn callbacks(&self, task: String) -> Result<Vec<Callback>>;

    /// Makes a task's callbacks due, or the one with that id.
    async fn call_back(&self, task: String, id: Option<String>, expires_ms: i64) -> Result<()>;

    /// Longest due first.
    async fn due_callbacks(&self, now_ms: i64, limit: u16) -> Result<Vec<Callback>>;

    /// Stores how a post went, unless there has been more news since.
    async fn note_post(&self, callback: Callback) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct TaskRow {
    pub(crate) id: String,
    pub(crate) owner: String,
    pub(crate) caller: String,
    pub(crate) agent: String,
    pub(crate) state: State,
    pub(crate) revision: i64,
    pub(crate) runner: String,
    pub(crate) due_ms: i64,
    pub(crate) bytes: i64,
    /// JSON.
    pub(crate) record: String,
    /// Those that the record has only now come to name.
    pub(crate) payloads: Vec<Payload>,
}

/// A task's record, with what is known of the task even if that cannot be decoded.
pub(crate) struct StoredTask {
    pub(crate) id: String,
    pub(crate) caller: String,
    pub(crate) agent: String,
    /// Its deadline or, once it has ended, its expiry.
    pub(crate) due_ms: i64,
    /// JSON.
    pub(crate) record: String,
}

/// Whose share of the queue is used up.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Full {
    Caller,
    Gateway,
}

#[derive(Default)]
pub(crate) struct TaskQuery {
    pub(crate) owner: Option<String>,
    pub(crate) caller: Option<String>,
    pub(crate) agent: Option<String>,
    pub(crate) state: Option<State>,
    /// The id at which the last page ended.
    pub(crate) before: Option<String>,
    pub(crate) limit: u16,
}

#[derive(Clone, Default)]
pub(crate) struct Callback {
    pub(crate) task: String,
    pub(crate) id: String,
    /// Where to post, and with what credentials.
    pub(crate) sealed: Vec<u8>,
    pub(crate) expires_ms: i64,
    pub(crate) turn: i64,
    pub(crate) due_ms: Option<i64>,
    pub(crate) tries: u32,
    pub(crate) last_error: Option<String>,
}
