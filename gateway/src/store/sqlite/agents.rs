//! The `notes` and `registrations` tables.

use anyhow::Result;
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::SqliteStore;
use crate::notes::Note;
use crate::store::{AgentStore, Registration, TaskFilter, TaskPage};

const MAX_PAGE_BYTES: usize = 4 << 20;

pub(super) fn put_note(db: &Connection, note: &Note) -> Result<()> {
    let listing = note.listing.as_ref().filter(|_| note.expires_ms > note.at_ms);
    db.prepare_cached("REPLACE INTO notes VALUES (?, ?, ?, ?, ?, ?, ?)")?.execute(params![
        note.key,
        note.at_ms,
        note.expires_ms,
        listing.map(|task| &task.owner),
        listing.map(|task| &task.context),
        listing.map(|task| &task.state),
        note.value,
    ])?;
    Ok(())
}

pub(super) fn delete_expired(db: &Connection, now_ms: i64, limit: usize) -> Result<usize> {
    let delete =
        "DELETE FROM notes WHERE rowid IN (SELECT rowid FROM notes WHERE expires_ms <= ? LIMIT ?)";
    Ok(db.prepare_cached(delete)?.execute((now_ms, limit as i64))?)
}

fn tasks(db: &Connection, filter: &TaskFilter) -> Result<TaskPage> {
    const MATCHING: &str = "FROM notes WHERE owner = ?1 AND at_ms >= ?2 \
                            AND (?3 IS NULL OR context = ?3) AND (?4 IS NULL OR state = ?4)";
    let TaskFilter { owner, since_ms, context, state, before, limit } = filter;
    let mut count = db.prepare_cached(&format!("SELECT count(*) {MATCHING}"))?;
    let total: i64 = count.query_row((owner, since_ms, context, state), |row| row.get(0))?;
    let mut page = db.prepare_cached(&format!(
        "SELECT key, value, at_ms, expires_ms {MATCHING} AND (at_ms, key) < (?5, ?6) \
         ORDER BY at_ms DESC, key DESC LIMIT ?7"
    ))?;
    let note = |row: &Row<'_>| {
        let (key, value, at_ms, expires_ms) = row.try_into()?;
        Ok(Note { key, value, at_ms, expires_ms, listing: None })
    };
    let (time, key) = before.clone().unwrap_or((i64::MAX, String::new()));
    let mut notes =
        page.query_map((owner, since_ms, context, state, time, key, limit + 1), note)?;
    let (mut found, mut bytes) =
        (TaskPage { total: total.unsigned_abs(), ..TaskPage::default() }, 0);
    while found.notes.len() < usize::from(*limit) && bytes < MAX_PAGE_BYTES {
        let Some(note) = notes.next().transpose()? else { return Ok(found) };
        bytes += note.value.len();
        found.notes.push(note);
    }
    Ok(TaskPage { has_more: notes.next().is_some(), ..found })
}

#[async_trait]
impl AgentStore for SqliteStore {
    async fn note(&self, key: String, now_ms: i64) -> Result<Option<String>> {
        let read = move |db: &Connection| {
            let mut query =
                db.prepare_cached("SELECT value FROM notes WHERE key = ? AND expires_ms > ?")?;
            Ok(query.query_row((key, now_ms), |row| row.get(0)).optional()?)
        };
        self.lookups.read(read).await
    }

    async fn a2a_tasks(&self, filter: TaskFilter) -> Result<TaskPage> {
        self.reports.read(move |db| tasks(db, &filter)).await
    }

    async fn registrations(&self) -> Result<Vec<Registration>> {
        let read = |db: &Connection| {
            let mut query = db.prepare("SELECT name, lease_ms, section FROM registrations")?;
            let rows = query.query_map([], |row| {
                Ok(Registration { name: row.get(0)?, lease_ms: row.get(1)?, section: row.get(2)? })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        };
        self.lookups.read(read).await
    }

    async fn register(&self, Registration { name, lease_ms, section }: Registration) -> Result<()> {
        let replace = "REPLACE INTO registrations VALUES (?, ?, ?)";
        self.write(move |db| Ok(db.execute(replace, (name, lease_ms, section)).map(drop)?)).await
    }

    async fn deregister(&self, name: String) -> Result<()> {
        let delete = "DELETE FROM registrations WHERE name = ?";
        self.write(move |db| Ok(db.execute(delete, [name]).map(drop)?)).await
    }
}
