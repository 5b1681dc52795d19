//! The `notes` and `registrations` tables.

use anyhow::Result;
use async_trait::async_trait;

use super::driver::{Db, Fields, values};
use super::{SqlStore, announce};
use crate::notes::Note;
use crate::store::{AgentStore, Registration, TaskFilter, TaskPage};

const MAX_PAGE_BYTES: i64 = 4 << 20;
/// Twice what replicas' clocks may differ by.
const CLOCK_DOUBT_MS: i64 = 2000;

/// A journal that is replayed late must not undo what other replicas have written since.
pub(super) fn put_notes(db: Db<'_>, notes: &[&Note]) -> Result<()> {
    let doubt = if db.is_postgres() { CLOCK_DOUBT_MS } else { i64::MAX };
    let rows = notes.iter().map(|note| {
        let listing = note.listing.as_ref().filter(|_| note.expires_ms > note.at_ms);
        values![
            &note.key,
            note.at_ms,
            note.expires_ms,
            listing.map(|task| &task.owner),
            listing.map(|task| &task.context),
            listing.map(|task| &task.state),
            &note.value,
            note.at_ms.saturating_add(doubt),
        ]
    });
    let upsert = "INSERT INTO notes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT (key) DO UPDATE \
                  SET (at_ms, expires_ms, owner, context, state, value) = (?2, ?3, ?4, ?5, ?6, ?7) \
                  WHERE notes.at_ms < ?8";
    db.execute_each(upsert, rows).map(drop)
}

pub(super) fn delete_expired(db: Db<'_>, now_ms: i64, limit: u64) -> Result<u64> {
    let delete =
        "DELETE FROM notes WHERE key IN (SELECT key FROM notes WHERE expires_ms <= ? LIMIT ?)";
    db.execute(delete, values![now_ms, limit])
}

fn tasks(db: Db<'_>, filter: &TaskFilter) -> Result<TaskPage> {
    const MATCHING: &str = "FROM notes WHERE owner = ?1 AND at_ms >= ?2 \
                            AND (context = ?3 OR ?3 IS NULL) AND (state = ?4 OR ?4 IS NULL)";
    let TaskFilter { owner, since_ms, context, state, before, limit } = filter;
    let matching = values![owner, *since_ms, context, state];
    let (total,): (i64,) = db.only(&format!("SELECT count(*) {MATCHING}"), matching.clone())?;

    let (time, key) = before.clone().unwrap_or((i64::MAX, String::new()));
    let sizes: Vec<(String, i64)> = db.select(
        &format!(
            "SELECT key, octet_length(value) {MATCHING} AND (at_ms, key) < (?5, ?6) \
             ORDER BY at_ms DESC, key DESC LIMIT ?7"
        ),
        [matching, values![time, key, limit + 1]].concat(),
    )?;
    let mut bytes = 0;
    let fitting = sizes.iter().take(usize::from(*limit)).take_while(|(_, size)| {
        bytes += size;
        bytes - size < MAX_PAGE_BYTES
    });
    let (mut notes, query) =
        (Vec::new(), "SELECT key, at_ms, expires_ms, value FROM notes WHERE key = ?");
    db.visit_each(query, fitting.map(|(key, _)| values![key]), |_, row| {
        let (key, at_ms, expires_ms) = Fields::of(row)?;
        notes.push(Note { key, value: row.json(3)?.into(), at_ms, expires_ms, listing: None });
        Ok(())
    })?;
    Ok(TaskPage { has_more: notes.len() < sizes.len(), notes, total: total.unsigned_abs() })
}

impl SqlStore {
    /// Takes in the results of keyed requests that `other` has and this store lacks, or has in an
    /// earlier form. Returns how many there were.
    pub(crate) async fn take_keyed_replies(&self, other: &Self) -> Result<u64> {
        // A note's key is a hash, so only its value shows its kind.
        let select = r#"SELECT key, at_ms, expires_ms, value FROM notes
                        WHERE key > ? AND value LIKE '{"fingerprint":%' ORDER BY key LIMIT 50"#;
        let upsert = "INSERT INTO notes (key, at_ms, expires_ms, value) VALUES (?1, ?2, ?3, ?4) \
                      ON CONFLICT (key) DO UPDATE SET (at_ms, expires_ms, value) = (?2, ?3, ?4) \
                      WHERE notes.at_ms < ?2";
        let mut taken = 0;
        let mut last_key = String::new();
        loop {
            let page: Vec<(String, i64, i64, String)> =
                other.report(move |db| db.select(select, values![last_key])).await?;
            let Some((key, ..)) = page.last() else { return Ok(taken) };
            last_key = key.clone();
            let rows =
                page.into_iter().map(|(key, at, expires, value)| values![key, at, expires, value]);
            taken += self.write(move |db| db.execute_each(upsert, rows)).await?.iter().sum::<u64>();
        }
    }
}

#[async_trait]
impl AgentStore for SqlStore {
    async fn note(&self, key: String, now_ms: i64) -> Result<Option<String>> {
        let query = "SELECT value FROM notes WHERE key = ? AND expires_ms > ?";
        Ok(self.look(move |db| db.map(query, values![key, now_ms], |row| row.json(0))).await?.pop())
    }

    async fn a2a_tasks(&self, filter: TaskFilter) -> Result<TaskPage> {
        self.report(move |db| tasks(db, &filter)).await
    }

    async fn registrations(&self) -> Result<Vec<Registration>> {
        let query = "SELECT name, lease_ms, section FROM registrations";
        let rows = self.look(|db| db.select(query, values![])).await?.into_iter();
        Ok(rows.map(|(name, lease_ms, section)| Registration { name, lease_ms, section }).collect())
    }

    async fn register(&self, Registration { name, lease_ms, section }: Registration) -> Result<()> {
        let upsert = "INSERT INTO registrations VALUES (?1, ?2, ?3, 0) ON CONFLICT (name) \
                      DO UPDATE SET lease_ms = ?2, section = ?3, heartbeats = registrations.heartbeats + 1";
        self.write(move |db| {
            db.execute(upsert, values![name, lease_ms, section])?;
            announce(db, "agents")
        })
        .await
    }

    async fn count_heartbeat(&self, name: String) -> Result<bool> {
        let update = "UPDATE registrations SET heartbeats = heartbeats + 1 WHERE name = ?";
        Ok(self.write(move |db| db.execute(update, values![name])).await? > 0)
    }

    async fn heartbeats(&self) -> Result<Vec<(String, i64)>> {
        let query = "SELECT name, heartbeats FROM registrations WHERE lease_ms IS NOT NULL";
        self.look(|db| db.select(query, values![])).await
    }

    async fn deregister(&self, name: String) -> Result<()> {
        self.write(move |db| {
            db.execute("DELETE FROM registrations WHERE name = ?", values![name])?;
            announce(db, "agents")
        })
        .await
    }
}
