//! Replicas as an operator sees them.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use usher_policies::{Scope, Spend};
use utoipa::ToSchema;

use crate::audit::Audit;
use crate::ledger::recovery;
use crate::store::{Replica, ReplicaState, Store};

#[derive(Serialize, ToSchema)]
pub(crate) struct ReplicaList {
    /// Oldest first. It is empty for one process on SQLite.
    pub(crate) replicas: Vec<ListedReplica>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ListedReplica {
    pub(crate) id: String,
    pub(crate) host: String,
    pub(crate) version: String,
    pub(crate) state: ReplicaState,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) last_seen: Timestamp,
    /// The first hundred.
    pub(crate) leases: Vec<ListedLease>,
}

/// What a replica may have spent beyond what the ledger shows.
#[derive(Serialize, ToSchema)]
pub(crate) struct ListedLease {
    pub(crate) scope: &'static str,
    pub(crate) name: String,
    pub(crate) tokens: u64,
    pub(crate) usd: String,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NotReleased {
    #[error("there is no such replica")]
    Unknown,
    #[error(
        "that replica is still live; only one that has been silent for ten seconds can be released"
    )]
    Live,
    #[error(transparent)]
    Store(#[from] anyhow::Error),
}

pub(crate) async fn list(store: &dyn Store) -> anyhow::Result<ReplicaList> {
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
pub(crate) async fn release(
    store: &dyn Store,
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
