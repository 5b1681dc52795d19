//! The `messages` table, through which replicas send each other messages.

use anyhow::Result;
use uuid::Uuid;

use crate::driver::{Db, values};
use crate::store::Store;

/// A replica that is not reading its messages gets no more than these.
const MAX_UNREAD: i64 = 10_000;

impl Store {
    /// Leaves a message for each recipient that is alive.
    pub async fn send(&self, recipients: Vec<String>, sealed: Vec<u8>) -> Result<()> {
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

    /// Oldest first.
    pub async fn take_messages(&self, replica: String) -> Result<Vec<Vec<u8>>> {
        let take = "DELETE FROM messages WHERE recipient = ?1 AND id IN \
                    (SELECT id FROM messages WHERE recipient = ?1 ORDER BY id LIMIT 50) \
                    RETURNING id, sealed";
        let mut taken: Vec<(String, Vec<u8>)> =
            self.write(move |db| db.select(take, values![replica])).await?;
        taken.sort();
        Ok(taken.into_iter().map(|(_, sealed)| sealed).collect())
    }
}

pub fn has_messages(db: Db<'_>, replica: &str) -> Result<bool> {
    let unread = "SELECT 1 FROM messages WHERE recipient = ? LIMIT 1";
    Ok(!db.column::<i64>(unread, values![replica])?.is_empty())
}
