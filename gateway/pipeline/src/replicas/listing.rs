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
    /// Those that died and never came back. Each lease counts as spent until its budget's window ends.
    pub written_off: Vec<WrittenOff>,
}

#[derive(Serialize, ToSchema)]
pub struct WrittenOff {
    pub id: String,
    /// The first hundred.
    pub leases: Vec<ListedLease>,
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
    let written_off = store.written_off().await?.into_iter();
    let written_off = written_off
        .map(|(id, all)| WrittenOff { id, leases: all.into_iter().map(lease).collect() });
    Ok(ReplicaList {
        replicas: store.replicas().await?.into_iter().map(show).collect(),
        written_off: written_off.collect(),
    })
}

/// Ends the leases of a dead replica whose journal will not be replayed.
pub async fn release(
    store: &Store,
    audit: &Audit,
    actor: &str,
    id: &str,
) -> Result<(), NotReleased> {
    let ReplicaList { replicas, written_off } = list(store).await?;
    let (host, leases) = match replicas.into_iter().find(|replica| replica.id == id) {
        Some(replica) if replica.state != ReplicaState::Dead => return Err(NotReleased::Live),
        Some(replica) => (Some(replica.host), replica.leases),
        None => (
            None,
            written_off.into_iter().find(|one| one.id == id).ok_or(NotReleased::Unknown)?.leases,
        ),
    };
    recovery::retire(store, Some(id.to_owned())).await?;
    let detail = json!({"replica": id, "host": host, "leases": leases});
    audit.record(actor, "replica.release", &detail).await;
    Ok(())
}
