//! Replicas as an operator sees them.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use usher_ledger::audit::Audit;
use usher_ledger::{ReplicaStore, recovery};
use usher_policies::{Scope, Spend};
use usher_store::{Replica, ReplicaState, Store};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct ReplicaList {
    /// Oldest first. It is empty for one process on SQLite.
    pub replicas: Vec<ListedReplica>,
}

#[derive(Serialize, ToSchema)]
pub struct ListedReplica {
    pub id: String,
    pub host: String,
    pub version: String,
    pub state: ReplicaState,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
    /// The first hundred.
    pub leases: Vec<ListedLease>,
}

/// What a replica may have spent beyond what the ledger shows.
#[derive(Serialize, ToSchema)]
pub struct ListedLease {
    pub scope: &'static str,
    pub name: String,
    pub tokens: u64,
    pub usd: String,
}

#[derive(Debug, thiserror::Error)]
pub enum NotReleased {
    #[error("there is no such replica")]
    Unknown,
    #[error(
        "that replica is still live; only one that has been silent for ten seconds can be released"
    )]
    Live,
    #[error(transparent)]
    Store(#[from] anyhow::Error),
}

pub async fn list(store: &Store) -> anyhow::Result<ReplicaList> {
    let lease = |(scope, amount): (Scope, Spend)| ListedLease {
        scope: scope.kind.name(),
        name: scope.name.to_string(),
        tokens: amount.tokens,
        usd: amount.usd.to_string(),
    };
    let show = |(Replica { id, host, version, state, seen_ms }, leases): (_, Vec<_>)| {
        let last_seen = Timestamp::from_millisecond(seen_ms).unwrap_or_default();
        let leases = leases.into_iter().map(lease).collect();
        ListedReplica { id, host, version, state, last_seen, leases }
    };
    Ok(ReplicaList { replicas: store.replicas().await?.into_iter().map(show).collect() })
}

/// Writes off a dead replica whose journal will not be replayed.
pub async fn release(
    store: &Store,
    audit: &Audit,
    actor: &str,
    id: &str,
) -> Result<(), NotReleased> {
    let listed = list(store).await?.replicas.into_iter().find(|replica| replica.id == id);
    let replica = listed.ok_or(NotReleased::Unknown)?;
    if replica.state != ReplicaState::Dead {
        return Err(NotReleased::Live);
    }
    recovery::retire(store, Some(replica.id)).await?;
    let detail = json!({"replica": id, "host": replica.host, "leases": replica.leases});
    audit.record(actor, "replica.release", &detail).await;
    Ok(())
}
