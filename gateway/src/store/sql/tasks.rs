//! The `tasks`, `payloads` and `payload_uses` tables.

use std::collections::BTreeMap;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::types::FromSql;
use usher_policies::TaskCapacity;

use super::driver::{Access, Db, Fields, Part, Row, Value, values};
use super::{SqlStore, callbacks};
use crate::store::{Callback, Full, StoredTask, TaskQuery, TaskRow, TaskStore};

/// Each may take large payloads with it.
pub(super) const DELETED_AT_ONCE: u64 = 100;
const SELECT_STORED: &str = "SELECT id, caller, agent, due_ms, record FROM tasks";

fn read_stored(row: &Row<'_>) -> Result<StoredTask> {
    let (id, caller, agent, due_ms) = Fields::of(row)?;
    Ok(StoredTask { id, caller, agent, due_ms, record: row.json(4)? })
}

fn room(db: Db<'_>, task: &TaskRow, capacity: TaskCapacity) -> Result<Option<Full>> {
    let open = "SELECT count(*), count(*) FILTER (WHERE caller = ?), CAST(coalesce(sum(bytes), 0) AS BIGINT) \
                FROM tasks INDEXED BY open_tasks WHERE phase != 'ended'";
    let (all, own, bytes): (u32, u32, i64) = db.only(open, values![&task.caller])?;
    let is_full = all >= capacity.tasks || (bytes + task.bytes).unsigned_abs() > capacity.bytes;
    Ok((own >= capacity.per_caller).then_some(Full::Caller).or(is_full.then_some(Full::Gateway)))
}

/// Returns false if the task's revision is not the next.
fn put(db: Db<'_>, task: &TaskRow, statement: &str) -> Result<bool> {
    let row = values![
        &task.id,
        &task.owner,
        &task.caller,
        &task.agent,
        task.state.name(),
        task.state.phase(),
        task.revision,
        &task.runner,
        task.due_ms,
        task.bytes,
        &task.record,
    ];
    if db.execute(statement, row)? == 0 {
        return Ok(false);
    }
    let payloads = || task.payloads.iter();
    db.execute_each(
        "INSERT INTO payloads VALUES (?, ?) ON CONFLICT DO NOTHING",
        payloads().map(|payload| values![&payload.hash, &payload.json[..]]),
    )?;
    db.execute_each(
        "INSERT INTO payload_uses VALUES (?, ?, NULL) ON CONFLICT DO NOTHING",
        payloads().map(|payload| values![&task.id, &payload.hash]),
    )?;
    Ok(true)
}

fn save(db: Db<'_>, task: &TaskRow) -> Result<bool> {
    let update = "UPDATE tasks SET (owner, caller, agent, state, phase, revision, runner, due_ms, bytes, record) \
                  = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) WHERE id = ?1 AND revision + 1 = ?7";
    if !put(db, task, update)? {
        // An earlier try may have been committed, and only its answer lost.
        let same = "SELECT count(*) FROM tasks WHERE id = ? AND runner = ? AND record = ?";
        return Ok(db.only::<(bool,)>(same, values![&task.id, &task.runner, &task.record])?.0);
    }
    if !task.state.is_active() {
        callbacks::make_due(db, &task.id, None, task.due_ms)?;
    }
    Ok(true)
}

fn list(db: Db<'_>, query: &TaskQuery) -> Result<Vec<StoredTask>> {
    let TaskQuery { owner, caller, agent, state, before, limit } = query;
    // SQLite uses no index for a condition that has an `OR`.
    let [of_owner, in_state] = [("owner", 1, owner.is_some()), ("state", 2, state.is_some())].map(
        |(column, n, is_given)| match is_given {
            true => format!("{column} = ?{n}"),
            false => format!("CAST(?{n} AS TEXT) IS NULL"),
        },
    );
    let select = format!(
        "{SELECT_STORED} WHERE {of_owner} AND {in_state} AND id < ?3 \
         AND (caller = ?4 OR ?4 IS NULL) AND (agent = ?5 OR ?5 IS NULL) ORDER BY id DESC LIMIT ?6"
    );
    let (state, before) = (state.map(|state| state.name()), before.as_deref().unwrap_or("~"));
    db.map(&select, values![owner, state, before, caller, agent, *limit], read_stored)
}

/// Returns how many tasks or kept outputs went, whichever is more.
pub(super) fn delete_expired(db: Db<'_>, now_ms: i64) -> Result<u64> {
    let delete = "DELETE FROM tasks WHERE id IN \
                  (SELECT id FROM tasks WHERE phase = 'ended' AND due_ms <= ? LIMIT ?) RETURNING id";
    let ids: Vec<String> = db.column(delete, values![now_ms, DELETED_AT_ONCE])?;
    for delete in
        ["DELETE FROM payload_uses WHERE holder = ?", "DELETE FROM callbacks WHERE task = ?"]
    {
        db.execute_each(delete, ids.iter().map(|id| values![id]))?;
    }
    callbacks::delete_expired(db, now_ms, DELETED_AT_ONCE)?;
    let outputs = "DELETE FROM payload_uses WHERE holder IN \
                   (SELECT holder FROM payload_uses WHERE expires_ms <= ? LIMIT ?)";
    Ok(db.execute(outputs, values![now_ms, DELETED_AT_ONCE])?.max(ids.len() as u64))
}

impl SqlStore {
    async fn fetch<T: FromSql + Send + 'static>(
        &self,
        query: &'static str,
        values: Vec<Value<'static>>,
    ) -> Result<Vec<T>> {
        self.background.run(Access::Look, move |db| db.column(query, values)).await
    }

    async fn fetch_callbacks(
        &self,
        which: &'static str,
        values: Vec<Value<'static>>,
    ) -> Result<Vec<Callback>> {
        self.background.run(Access::Look, move |db| callbacks::select(db, which, values)).await
    }
}

#[async_trait]
impl TaskStore for SqlStore {
    async fn add_task(
        &self,
        task: TaskRow,
        callback: Option<Callback>,
        capacity: TaskCapacity,
    ) -> Result<Option<Full>> {
        self.write_alone(Part::Tasks, move |db| {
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
        // A payload must not be deleted just as it gains a use.
        self.writers.run(Access::Beside(Part::Tasks), move |db| save(db, &task)).await
    }

    async fn task(&self, id: String) -> Result<Option<String>> {
        let select = "SELECT record FROM tasks WHERE id = ?";
        let read = move |db: Db<'_>| db.map(select, values![id], |row| row.json(0));
        Ok(self.background.run(Access::Look, read).await?.pop())
    }

    async fn task_state(&self, id: String) -> Result<Option<String>> {
        Ok(self.fetch("SELECT state FROM tasks WHERE id = ?", values![id]).await?.pop())
    }

    async fn tasks(&self, query: TaskQuery) -> Result<Vec<StoredTask>> {
        self.report(move |db| list(db, &query)).await
    }

    async fn open_tasks(&self, after: String, limit: u16) -> Result<Vec<StoredTask>> {
        let select =
            format!("{SELECT_STORED} WHERE phase != 'ended' AND id > ? ORDER BY id LIMIT ?");
        self.report(move |db| db.map(&select, values![after, limit], read_stored)).await
    }

    async fn overwrite_task(&self, task: TaskRow) -> Result<()> {
        self.write_alone(Part::Tasks, move |db| {
            let update = "UPDATE tasks SET revision = ? WHERE id = ?";
            db.execute(update, values![task.revision - 1, &task.id])?;
            save(db, &task).map(drop)
        })
        .await
    }

    async fn fail_unreadable_task(&self, id: String, expires_ms: i64) -> Result<()> {
        let update = "UPDATE tasks SET state = 'failed', phase = 'ended', due_ms = ? \
                      WHERE id = ? AND phase != 'ended'";
        self.write(move |db| db.execute(update, values![expires_ms, id]).map(drop)).await
    }

    async fn task_counts(&self) -> Result<BTreeMap<String, i64>> {
        let query = "SELECT state, count(*) FROM tasks GROUP BY state";
        Ok(self.report(|db| db.select(query, values![])).await?.into_iter().collect())
    }

    async fn due_tasks(
        &self,
        runner: String,
        now_ms: i64,
        after: String,
        limit: u16,
    ) -> Result<Vec<StoredTask>> {
        let select = format!(
            "{SELECT_STORED} WHERE id IN ( \
                SELECT id FROM tasks INDEXED BY tasks_by_runner WHERE phase = 'active' AND runner != ? \
                    AND runner NOT IN (SELECT id FROM replicas WHERE state != 'dead') \
                UNION ALL SELECT id FROM tasks WHERE phase = 'paused' AND due_ms <= ? \
            ) AND id > ? ORDER BY id LIMIT ?"
        );
        let read =
            move |db: Db<'_>| db.map(&select, values![runner, now_ms, after, limit], read_stored);
        self.background.run(Access::Look, read).await
    }

    async fn tasks_of(&self, runner: String) -> Result<Vec<(String, i64)>> {
        let select = "SELECT id, revision FROM tasks WHERE phase = 'active' AND runner = ?";
        self.background.run(Access::Look, move |db| db.select(select, values![runner])).await
    }

    async fn disown_tasks(&self, tasks: Vec<(String, i64)>) -> Result<()> {
        let update = "UPDATE tasks SET runner = '' WHERE id = ? AND revision = ?";
        let rows = tasks.into_iter().map(|(id, revision)| values![id, revision]);
        self.write(move |db| db.execute_each(update, rows).map(drop)).await
    }

    async fn payload(&self, hash: String) -> Result<Option<Bytes>> {
        let found =
            self.fetch::<Vec<u8>>("SELECT json FROM payloads WHERE hash = ?", values![hash]);
        Ok(found.await?.pop().map(Bytes::from))
    }

    async fn keep_output(&self, key: String, hash: String, expires_ms: i64) -> Result<()> {
        self.write_alone(Part::Tasks, move |db| {
            let upsert = "INSERT INTO payload_uses VALUES (?1, ?2, ?3) \
                          ON CONFLICT (holder, hash) DO UPDATE SET expires_ms = ?3";
            db.execute(upsert, values![&key, &hash, expires_ms])?;
            let delete = "DELETE FROM payload_uses WHERE holder = ? AND hash != ?";
            db.execute(delete, values![key, hash]).map(drop)
        })
        .await
    }

    async fn kept_output(&self, key: String, now_ms: i64) -> Result<Option<Bytes>> {
        let select = "SELECT json FROM payload_uses JOIN payloads USING (hash) \
                      WHERE holder = ? AND expires_ms > ?";
        Ok(self.fetch::<Vec<u8>>(select, values![key, now_ms]).await?.pop().map(Bytes::from))
    }

    async fn put_callback(&self, callback: Callback, most: u32) -> Result<bool> {
        self.write_alone(Part::Tasks, move |db| callbacks::put(db, &callback, most)).await
    }

    async fn remove_callback(&self, task: String, id: String) -> Result<()> {
        let delete = "DELETE FROM callbacks WHERE task = ? AND id = ?";
        self.write(move |db| db.execute(delete, values![task, id]).map(drop)).await
    }

    async fn callbacks(&self, task: String) -> Result<Vec<Callback>> {
        self.fetch_callbacks("task = ? ORDER BY id", values![task]).await
    }

    async fn call_back(&self, task: String, id: Option<String>, expires_ms: i64) -> Result<()> {
        self.write(move |db| callbacks::make_due(db, &task, id.as_deref(), expires_ms)).await
    }

    async fn due_callbacks(&self, now_ms: i64, limit: u16) -> Result<Vec<Callback>> {
        self.fetch_callbacks("due_ms <= ? ORDER BY due_ms LIMIT ?", values![now_ms, limit]).await
    }

    async fn note_post(&self, callback: Callback) -> Result<()> {
        self.write(move |db| callbacks::note_post(db, &callback)).await
    }
}
