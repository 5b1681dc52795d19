//! The `replicas`, `locks` and `messages` tables.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use usher_policies::{Scope, Spend, Window};
use uuid::Uuid;

use super::driver::{Access, Db, Fields, Part, values};
use super::{SqlStore, announce, leases, named};
use crate::store::{Decide, LockRow, News, Replica, ReplicaStore};

const LISTED_LEASES: u16 = 100;
/// A replica that is not reading its messages gets no more than these.
const MAX_UNREAD: i64 = 10_000;

fn all(db: Db<'_>) -> Result<Vec<Replica>> {
    db.map("SELECT id, host, version, state, seen_ms FROM replicas ORDER BY id", values![], |row| {
        let (id, host, version, state, seen_ms) = Fields::of(row)?;
        Ok(Replica { id, host, version, state: named(state)?, seen_ms })
    })
}

fn delete(db: Db<'_>, table: &str, column: &str, replica: Option<&str>) -> Result<u64> {
    db.execute(&format!("DELETE FROM {table} WHERE {column} = ?1 OR ?1 IS NULL"), values![replica])
}

/// Forgets one replica or all, with everything that they held.
pub(super) fn remove(db: Db<'_>, replica: Option<&str>) -> Result<()> {
    let dead = "SELECT count(*) FROM replicas WHERE id = ? AND state = 'dead'";
    let (was_dead,): (bool,) = db.only(dead, values![replica])?;
    for (table, column) in
        [("replicas", "id"), ("leases", "replica"), ("locks", "replica"), ("messages", "recipient")]
    {
        delete(db, table, column, replica)?;
    }
    // The others have been counting its leases as spent.
    if was_dead { announce(db, "corrections") } else { Ok(()) }
}

#[async_trait]
impl ReplicaStore for SqlStore {
    async fn beat(&self, replica: Replica) -> Result<bool> {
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
        self.pulse.run(Access::Write, work).await
    }

    async fn news(&self, replica: String) -> Result<News> {
        let work = move |db: Db<'_>| {
            let unread = "SELECT 1 FROM messages WHERE recipient = ? LIMIT 1";
            Ok(News {
                replicas: all(db)?,
                recalled: leases::recalled(db, &replica)?,
                has_messages: !db.column::<i64>(unread, values![&replica])?.is_empty(),
            })
        };
        self.pulse.run(Access::Look, work).await
    }

    async fn replicas(&self) -> Result<Vec<(Replica, Vec<(Scope, Spend)>)>> {
        self.report(|db| {
            let with_leases = |replica: Replica| {
                leases::of(db, &replica.id, LISTED_LEASES).map(|all| (replica, all))
            };
            all(db)?.into_iter().map(with_leases).collect()
        })
        .await
    }

    async fn declare_dead(&self, id: String, seen_ms: i64) -> Result<bool> {
        self.write_alone(Part::Ledger, move |db| {
            let update =
                "UPDATE replicas SET state = 'dead' WHERE id = ? AND seen_ms = ? AND state != 'dead'";
            if db.execute(update, values![&id, seen_ms])? == 0 {
                return Ok(false);
            }
            delete(db, "locks", "replica", Some(&id))?;
            delete(db, "messages", "recipient", Some(&id))?;
            let with_nothing_to_release = "DELETE FROM replicas WHERE id = ?1 \
                AND NOT EXISTS (SELECT 1 FROM leases WHERE replica = ?1) \
                AND NOT EXISTS (SELECT 1 FROM open_attempts WHERE replica = ?1)";
            db.execute(with_nothing_to_release, values![&id]).map(|_| true)
        })
        .await
    }

    async fn leave(&self, replica: String) -> Result<()> {
        self.write_alone(Part::Ledger, move |db| remove(db, Some(&replica))).await
    }

    async fn lease(
        &self,
        replica: String,
        windows: Vec<(Scope, Window)>,
        decide: Decide,
    ) -> Result<()> {
        self.write_alone(Part::Ledger, move |db| {
            // Nobody would ever end the leases of a replica that is not listed.
            let listed =
                db.column::<i64>("SELECT 1 FROM replicas WHERE id = ?", values![&replica])?;
            ensure!(!listed.is_empty(), "this replica is not listed");
            leases::replace(db, &replica, &decide(leases::balances(db, &replica, &windows)?))
        })
        .await
    }

    async fn lock(&self, replica: String, locks: Vec<LockRow>) -> Result<Vec<bool>> {
        let upsert = "INSERT INTO locks VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name) \
                      DO UPDATE SET token = ?3, detail = ?4 WHERE locks.replica = ?2 AND locks.token <= ?3";
        self.write(move |db| {
            let rows =
                locks.iter().map(|lock| values![&lock.name, &replica, lock.token, &lock.detail]);
            Ok(db.execute_each(upsert, rows)?.into_iter().map(|changed| changed > 0).collect())
        })
        .await
    }

    async fn unlock(&self, replica: String, locks: Vec<(String, i64)>) -> Result<()> {
        let delete = "DELETE FROM locks WHERE name = ? AND replica = ? AND token = ?";
        self.write(move |db| {
            let rows = locks.iter().map(|(name, token)| values![name, &replica, *token]);
            db.execute_each(delete, rows).map(drop)
        })
        .await
    }

    async fn locks_of(&self, replica: String) -> Result<Vec<(String, i64)>> {
        let query = "SELECT name, token FROM locks WHERE replica = ?";
        self.look(move |db| db.select(query, values![replica])).await
    }

    async fn lock_holder(&self, name: String) -> Result<Option<(String, String)>> {
        let query = "SELECT replica, detail FROM locks WHERE name = ?";
        Ok(self.look(move |db| db.select(query, values![name])).await?.pop())
    }

    async fn send(&self, recipients: Vec<String>, sealed: Vec<u8>) -> Result<()> {
        let insert = "INSERT INTO messages SELECT id, CAST(?2 AS TEXT), ?3 FROM replicas \
                      WHERE id = ?1 AND state != 'dead' \
                      AND (SELECT count(*) FROM messages WHERE recipient = ?1) < ?4";
        self.write(move |db| {
            let id = Uuid::now_v7().to_string();
            let rows = recipients.iter().map(|to| values![to, &id, &sealed[..], MAX_UNREAD]);
            db.execute_each(insert, rows).map(drop)
        })
        .await
    }

    async fn take_messages(&self, replica: String) -> Result<Vec<Vec<u8>>> {
        let take = "DELETE FROM messages WHERE recipient = ?1 AND id IN \
                    (SELECT id FROM messages WHERE recipient = ?1 ORDER BY id LIMIT 50) \
                    RETURNING id, sealed";
        let mut taken: Vec<(String, Vec<u8>)> =
            self.write(move |db| db.select(take, values![replica])).await?;
        taken.sort();
        Ok(taken.into_iter().map(|(_, sealed)| sealed).collect())
    }
}
