//! The store's notes of work with agents, and the agents that were registered.

use anyhow::Result;
use async_trait::async_trait;

use crate::notes::Note;

#[async_trait]
pub(crate) trait AgentStore {
    /// A note's value, unless it has expired.
    async fn note(&self, key: String, now_ms: i64) -> Result<Option<String>>;

    async fn a2a_tasks(&self, filter: TaskFilter) -> Result<TaskPage>;

    async fn registrations(&self) -> Result<Vec<Registration>>;

    /// Replaces any of the same name.
    async fn register(&self, registration: Registration) -> Result<()>;

    async fn deregister(&self, name: String) -> Result<()>;

    /// Returns false if there is no such agent.
    async fn count_heartbeat(&self, name: String) -> Result<bool>;

    /// How many each agent that has a lease has sent.
    async fn heartbeats(&self) -> Result<Vec<(String, i64)>>;
}

pub(crate) struct TaskFilter {
    pub(crate) owner: String,
    pub(crate) context: Option<String>,
    pub(crate) state: Option<String>,
    pub(crate) since_ms: i64,
    /// The time and key at which the last page ended.
    pub(crate) before: Option<(i64, String)>,
    pub(crate) limit: u16,
}

#[derive(Default)]
pub(crate) struct TaskPage {
    /// Newest first. Large tasks make a page short.
    pub(crate) notes: Vec<Note>,
    pub(crate) has_more: bool,
    /// How many match, on all pages.
    pub(crate) total: u64,
}

pub(crate) struct Registration {
    pub(crate) name: String,
    pub(crate) lease_ms: Option<i64>,
    /// Encrypted.
    pub(crate) section: Vec<u8>,
}
