//! The `tasks`, `payloads` and `payload_uses` tables.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params, params};
use usher_policies::TaskCapacity;

use super::{SqliteStore, callbacks};
use crate::store::{Callback, Full, TaskQuery, TaskRow, TaskStore};

/// Each may take large payloads with it.
pub(super) const DELETED_AT_ONCE: usize = 100;

fn room(db: &Connection, task: &TaskRow, capacity: TaskCapacity) -> Result<Option<Full>> {
    let mut open = db.prepare_cached(
        "SELECT count(*), count(*) FILTER (WHERE caller = ?), coalesce(sum(bytes), 0) \
         FROM tasks INDEXED BY open_tasks WHERE phase != 'ended'",
    )?;
    let (all, own, bytes): (u32, u32, i64) =
        open.query_row([&task.caller], |row| row.try_into())?;
    let is_full = all >= capacity.tasks || (bytes + task.bytes).unsigned_abs() > capacity.bytes;
    Ok((own >= capacity.per_caller).then_some(Full::Caller).or(is_full.then_some(Full::Gateway)))
}

/// Returns false if the task's revision is not the next.
fn put(db: &Connection, task: &TaskRow, statement: &str) -> Result<bool> {
    let changed = db.prepare_cached(statement)?.execute(params![
        task.id,
        task.owner,
        task.caller,
        task.agent,
        task.state.name(),
        task.state.phase(),
        task.revision,
        task.runner,
        task.due_ms,
        task.bytes,
        task.record,
    ])?;
    for payload in task.payloads.iter().filter(|_| changed > 0) {
        db.prepare_cached("INSERT OR IGNORE INTO payloads VALUES (?, ?)")?
            .execute((&payload.hash, &payload.json[..]))?;
        db.prepare_cached("INSERT OR IGNORE INTO payload_uses VALUES (?, ?, NULL)")?
            .execute((&task.id, &payload.hash))?;
    }
    Ok(changed > 0)
}

fn texts(db: &Connection, query: &str, parameters: impl Params) -> Result<Vec<String>> {
    let mut query = db.prepare_cached(query)?;
    Ok(query.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn json(db: &Connection, query: &str, parameters: impl Params) -> Result<Option<Bytes>> {
    let found = db.prepare_cached(query)?.query_row(parameters, |row| row.get::<_, Vec<u8>>(0));
    Ok(found.optional()?.map(Bytes::from))
}

fn list(db: &Connection, query: &TaskQuery) -> Result<Vec<String>> {
    let TaskQuery { owner, caller, agent, state, before, limit } = query;
    // SQLite uses no index for a condition that has an `OR`.
    let [of_owner, in_state] = [("owner", 1, owner.is_some()), ("state", 2, state.is_some())].map(
        |(column, n, is_given)| match is_given {
            true => format!("{column} = ?{n}"),
            false => format!("?{n} IS NULL"),
        },
    );
    let select = format!(
        "SELECT record FROM tasks WHERE {of_owner} AND {in_state} AND id < ?3 \
         AND (?4 IS NULL OR caller = ?4) AND (?5 IS NULL OR agent = ?5) ORDER BY id DESC LIMIT ?6"
    );
    let (state, before) = (state.map(|state| state.name()), before.as_deref().unwrap_or("~"));
    texts(db, &select, (owner, state, before, caller, agent, limit))
}

/// Returns how many tasks or kept outputs went, whichever is more.
pub(super) fn delete_expired(db: &Connection, now_ms: i64) -> Result<usize> {
    let limit = DELETED_AT_ONCE as i64;
    let delete = "DELETE FROM tasks WHERE id IN \
                  (SELECT id FROM tasks WHERE phase = 'ended' AND due_ms <= ? LIMIT ?) RETURNING id";
    let ids = texts(db, delete, (now_ms, limit))?;
    for id in &ids {
        db.prepare_cached("DELETE FROM payload_uses WHERE holder = ?")?.execute([id])?;
        db.prepare_cached("DELETE FROM callbacks WHERE task = ?")?.execute([id])?;
    }
    callbacks::delete_expired(db, now_ms, limit)?;
    let mut outputs = db.prepare_cached(
        "DELETE FROM payload_uses WHERE holder IN \
         (SELECT holder FROM payload_uses WHERE expires_ms <= ? LIMIT ?)",
    )?;
    Ok(outputs.execute((now_ms, limit))?.max(ids.len()))
}

#[async_trait]
impl TaskStore for SqliteStore {
    async fn add_task(
        &self,
        task: TaskRow,
        callback: Option<Callback>,
        capacity: TaskCapacity,
    ) -> Result<Option<Full>> {
        self.write(move |db| {
            let full = room(db, &task, capacity)?;
            if full.is_none() {
                put(db, &task, "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
                callback.map(|callback| callbacks::put(db, &callback, u32::MAX)).transpose()?;
            }
            Ok(full)
        })
        .await
    }

    async fn save_task(&self, task: TaskRow) -> Result<bool> {
        let update = "UPDATE tasks SET (agent, state, phase, revision, runner, due_ms, bytes, record) \
                      = (?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) WHERE id = ?1 AND revision = ?7 - 1";
        self.write(move |db| {
            let is_saved = put(db, &task, update)?;
            if is_saved && !task.state.is_active() {
                callbacks::make_due(db, &task.id, None, task.due_ms)?;
            }
            Ok(is_saved)
        })
        .await
    }

    async fn task(&self, id: String) -> Result<Option<String>> {
        let select = "SELECT record FROM tasks WHERE id = ?";
        self.background.read(move |db| Ok(texts(db, select, [id])?.pop())).await
    }

    async fn tasks(&self, query: TaskQuery) -> Result<Vec<String>> {
        self.reports.read(move |db| list(db, &query)).await
    }

    async fn task_counts(&self) -> Result<BTreeMap<String, i64>> {
        let read = |db: &Connection| {
            let mut query =
                db.prepare_cached("SELECT state, count(*) FROM tasks GROUP BY state")?;
            Ok(query.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
        };
        self.reports.read(read).await
    }

    async fn due_tasks(&self, runner: String, now_ms: i64, limit: u16) -> Result<Vec<String>> {
        let select = "SELECT record FROM tasks WHERE id IN ( \
                SELECT id FROM tasks INDEXED BY tasks_by_runner WHERE phase = 'active' AND runner != ? \
                UNION ALL SELECT id FROM tasks WHERE phase = 'paused' AND due_ms <= ? \
            ) ORDER BY id LIMIT ?";
        self.background.read(move |db| texts(db, select, (runner, now_ms, limit))).await
    }

    async fn payload(&self, hash: String) -> Result<Option<Bytes>> {
        let select = "SELECT json FROM payloads WHERE hash = ?";
        self.background.read(move |db| json(db, select, [hash])).await
    }

    async fn keep_output(&self, key: String, hash: String, expires_ms: i64) -> Result<()> {
        self.write(move |db| {
            let insert = "INSERT INTO payload_uses VALUES (?1, ?2, ?3) \
                          ON CONFLICT DO UPDATE SET expires_ms = ?3";
            db.prepare_cached(insert)?.execute((&key, &hash, expires_ms))?;
            let delete = "DELETE FROM payload_uses WHERE holder = ? AND hash != ?";
            Ok(db.prepare_cached(delete)?.execute((key, hash)).map(drop)?)
        })
        .await
    }

    async fn kept_output(&self, key: String, now_ms: i64) -> Result<Option<Bytes>> {
        let select = "SELECT json FROM payload_uses JOIN payloads USING (hash) \
                      WHERE holder = ? AND expires_ms > ?";
        self.background.read(move |db| json(db, select, (key, now_ms))).await
    }

    async fn put_callback(&self, callback: Callback, most: u32) -> Result<bool> {
        self.write(move |db| callbacks::put(db, &callback, most)).await
    }

    async fn remove_callback(&self, task: String, id: String) -> Result<()> {
        let delete = "DELETE FROM callbacks WHERE task = ? AND id = ?";
        self.write(move |db| Ok(db.execute(delete, (task, id)).map(drop)?)).await
    }

    async fn callbacks(&self, task: String) -> Result<Vec<Callback>> {
        self.background.read(move |db| callbacks::select(db, "task = ? ORDER BY id", [task])).await
    }

    async fn call_back(&self, task: String, id: Option<String>, expires_ms: i64) -> Result<()> {
        self.write(move |db| callbacks::make_due(db, &task, id.as_deref(), expires_ms)).await
    }

    async fn due_callbacks(&self, now_ms: i64, limit: u16) -> Result<Vec<Callback>> {
        let due = "due_ms <= ? ORDER BY due_ms LIMIT ?";
        self.background.read(move |db| callbacks::select(db, due, (now_ms, limit))).await
    }

    async fn note_post(&self, callback: Callback) -> Result<()> {
        self.write(move |db| callbacks::note_post(db, &callback)).await
    }
}
