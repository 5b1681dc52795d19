//! What the processes that share a store know of each other.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use usher_policies::limiter::{Balance, Lease};
use usher_policies::{Scope, Spend, Window};
use utoipa::ToSchema;

#[async_trait]
pub(crate) trait ReplicaStore {
    /// Says that a replica is alive. Returns false if it was unknown, or had been declared dead.
    async fn beat(&self, replica: Replica) -> Result<bool>;

    async fn news(&self, replica: String) -> Result<News>;

    /// Each with its first hundred leases.
    async fn replicas(&self) -> Result<Vec<(Replica, Vec<(Scope, Spend)>)>>;

    /// Frees a replica's locks and tasks, unless it has been seen since `seen_ms`. Its leases stay.
    async fn declare_dead(&self, id: String, seen_ms: i64) -> Result<bool>;

    /// Forgets a replica that goes on alone, with its leases and locks.
    async fn leave(&self, replica: String) -> Result<()>;

    /// In one transaction, reads a balance for each window and stores the leases that `decide` makes.
    async fn lease(
        &self,
        replica: String,
        windows: Vec<(Scope, Window)>,
        decide: Decide,
    ) -> Result<()>;

    /// Takes each lock that no other replica has, and says which.
    async fn lock(&self, replica: String, locks: Vec<LockRow>) -> Result<Vec<bool>>;

    /// Frees locks by name, unless they have been taken again under another token.
    async fn unlock(&self, replica: String, locks: Vec<(String, i64)>) -> Result<()>;

    /// Their names and tokens.
    async fn locks_of(&self, replica: String) -> Result<Vec<(String, i64)>>;

    /// The replica that has a lock, and the lock's detail.
    async fn lock_holder(&self, name: String) -> Result<Option<(String, String)>>;

    /// Leaves a message for each recipient that is alive.
    async fn send(&self, recipients: Vec<String>, sealed: Vec<u8>) -> Result<()>;

    /// Oldest first.
    async fn take_messages(&self, replica: String) -> Result<Vec<Vec<u8>>>;
}

pub(crate) type Decide = Box<dyn FnOnce(Vec<Balance>) -> Vec<Lease> + Send>;

#[derive(Clone)]
pub(crate) struct Replica {
    pub(crate) id: String,
    pub(crate) host: String,
    pub(crate) version: String,
    pub(crate) state: ReplicaState,
    /// By its own clock.
    pub(crate) seen_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplicaState {
    Live,
    /// It is finishing its calls.
    Leaving,
    Dead,
}

impl ReplicaState {
    pub(crate) const ALL: [Self; 3] = [Self::Live, Self::Leaving, Self::Dead];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Leaving => "leaving",
            Self::Dead => "dead",
        }
    }
}

/// What one replica must notice.
pub(crate) struct News {
    pub(crate) replicas: Vec<Replica>,
    /// The scopes whose slices another replica needs back.
    pub(crate) recalled: Vec<Scope>,
    pub(crate) has_messages: bool,
}

#[derive(Clone)]
pub(crate) struct LockRow {
    pub(crate) name: String,
    /// Counts its replica's locks.
    pub(crate) token: i64,
    /// What other replicas may need to know of the work that holds it.
    pub(crate) detail: String,
}
