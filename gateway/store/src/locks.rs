//! The `locks` table: named locks, each of which ends with the replica that holds it.

use anyhow::Result;

use crate::driver::values;
use crate::store::Store;

#[derive(Clone)]
pub struct LockRow {
    pub name: String,
    /// Grows with each lock that its replica takes.
    pub token: i64,
    /// What other replicas may need to know of the work that holds it.
    pub detail: String,
}

impl Store {
    /// Takes each lock that no other replica has, and says which.
    pub async fn lock(&self, replica: String, locks: Vec<LockRow>) -> Result<Vec<bool>> {
        let upsert = "INSERT INTO locks VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name) \
                      DO UPDATE SET token = ?3, detail = ?4 WHERE locks.replica = ?2 AND locks.token <= ?3";
        self.write(move |db| {
            let rows =
                locks.iter().map(|lock| values![&lock.name, &replica, lock.token, &lock.detail]);
            Ok(db.execute_each(upsert, rows)?.into_iter().map(|changed| changed > 0).collect())
        })
        .await
    }

    /// Frees locks by name, unless they have been taken again under another token.
    pub async fn unlock(&self, replica: String, locks: Vec<(String, i64)>) -> Result<()> {
        let delete = "DELETE FROM locks WHERE name = ? AND replica = ? AND token = ?";
        self.write(move |db| {
            let rows = locks.iter().map(|(name, token)| values![name, &replica, *token]);
            db.execute_each(delete, rows).map(drop)
        })
        .await
    }

    /// The names and tokens of a replica's locks.
    pub async fn locks_of(&self, replica: String) -> Result<Vec<(String, i64)>> {
        let query = "SELECT name, token FROM locks WHERE replica = ?";
        self.lookup(move |db| db.select(query, values![replica])).await
    }

    /// The replica that has a lock, and the lock's detail.
    pub async fn lock_holder(&self, name: String) -> Result<Option<(String, String)>> {
        let query = "SELECT replica, detail FROM locks WHERE name = ?";
        Ok(self.lookup(move |db| db.select(query, values![name])).await?.pop())
    }
}
