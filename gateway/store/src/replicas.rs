//! The `replicas` table: the processes that share the store, and their heartbeats.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::driver::{Access, Db, Fields, named, values};
use crate::revisions::bump_revision;
use crate::store::Store;

#[derive(Clone)]
pub struct Replica {
    pub id: String,
    pub host: String,
    pub version: String,
    pub state: ReplicaState,
    /// By its own clock.
    pub seen_ms: i64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReplicaState {
    Live,
    /// It is finishing its calls.
    Leaving,
    Dead,
}

impl ReplicaState {
    pub const ALL: [Self; 3] = [Self::Live, Self::Leaving, Self::Dead];

    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Leaving => "leaving",
            Self::Dead => "dead",
        }
    }
}

impl Store {
    /// Records a replica's heartbeat. Returns false if it was unknown, or had been declared dead.
    pub async fn beat(&self, replica: Replica) -> Result<bool> {
        let work = move |db: Db<'_>| {
            let Replica { id, host, version, state, seen_ms } = &replica;
            let renew =
                "UPDATE replicas SET state = ?, seen_ms = ? WHERE id = ? AND state != 'dead'";
            let join = "INSERT INTO replicas VALUES (?1, ?2, ?3, ?4, ?5) \
                        ON CONFLICT (id) DO UPDATE SET state = ?4, seen_ms = ?5";
            let was_alive = db.execute(renew, values![state.name(), *seen_ms, id])? > 0;
            let row = (!was_alive).then(|| values![id, host, version, state.name(), *seen_ms]);
            db.execute_each(join, row).map(|_| was_alive)
        };
        self.on_heartbeat_connection(Access::Write, work).await
    }
}

pub fn all_replicas(db: Db<'_>) -> Result<Vec<Replica>> {
    db.map("SELECT id, host, version, state, seen_ms FROM replicas ORDER BY id", values![], |row| {
        let (id, host, version, state, seen_ms) = Fields::of(row)?;
        Ok(Replica { id, host, version, state: named(state)?, seen_ms })
    })
}

pub fn is_replica_listed(db: Db<'_>, id: &str) -> Result<bool> {
    Ok(!db.column::<i64>("SELECT 1 FROM replicas WHERE id = ?", values![id])?.is_empty())
}

/// Marks a replica dead and deletes its locks and messages. Returns false, and does nothing, if it
/// is dead already or has been seen since `seen_ms`.
pub fn mark_replica_dead(db: Db<'_>, id: &str, seen_ms: i64) -> Result<bool> {
    let update =
        "UPDATE replicas SET state = 'dead' WHERE id = ? AND seen_ms = ? AND state != 'dead'";
    if db.execute(update, values![id, seen_ms])? == 0 {
        return Ok(false);
    }
    delete_locks_and_messages(db, Some(id)).map(|()| true)
}

/// Deletes one replica or all, with their locks and messages.
pub fn remove_replicas(db: Db<'_>, replica: Option<&str>) -> Result<()> {
    let dead = "SELECT count(*) FROM replicas WHERE id = ? AND state = 'dead'";
    let (was_dead,): (bool,) = db.only(dead, values![replica])?;
    db.execute("DELETE FROM replicas WHERE id = ?1 OR ?1 IS NULL", values![replica])?;
    delete_locks_and_messages(db, replica)?;
    // The other replicas have been counting its leases as spent.
    if was_dead { bump_revision(db, "corrections") } else { Ok(()) }
}

fn delete_locks_and_messages(db: Db<'_>, replica: Option<&str>) -> Result<()> {
    db.execute("DELETE FROM locks WHERE replica = ?1 OR ?1 IS NULL", values![replica])?;
    db.execute("DELETE FROM messages WHERE recipient = ?1 OR ?1 IS NULL", values![replica])
        .map(drop)
}
