//! The `tasks` table: background requests and workflows' runs.

use std::collections::BTreeMap;

use anyhow::Result;
use usher_fair::fits_share;
use usher_policies::TaskCapacity;

use crate::callbacks::{self, Callback};
use crate::driver::{Access, Db, Fields, LockKey, Row, values};
use crate::payloads::{self, Payload};
use crate::store::Store;
use crate::task_state::TaskState;

/// Few, since each task may have large payloads.
const DELETED_AT_ONCE: u64 = 100;
/// As in the index `large_tasks`.
const LARGE_BYTES: i64 = 65536;
const SELECT_STORED: &str = "SELECT id, caller, agent, due_ms, record FROM tasks";

#[derive(Clone)]
pub struct TaskRow {
    pub id: String,
    pub owner: String,
    pub caller: String,
    pub agent: String,
    pub state: TaskState,
    pub revision: i64,
    pub runner: String,
    pub due_ms: i64,
    pub bytes: i64,
    /// JSON.
    pub record: String,
    /// The payloads that this revision is the first to name.
    pub payloads: Vec<Payload>,
}

/// A task's record, with what is known of the task even if that cannot be decoded.
pub struct StoredTask {
    pub id: String,
    pub caller: String,
    pub agent: String,
    /// Its deadline or, once it has ended, its expiry.
    pub due_ms: i64,
    /// JSON.
    pub record: String,
}

/// Why there is no room for a task.
#[derive(Debug, Clone, Copy)]
pub enum Full {
    /// Its caller has as many as one may.
    Caller,
    /// Its caller's share of the queue is used up.
    Gateway,
    /// Its caller's share of stored requests is.
    Storage,
}

#[derive(Default)]
pub struct TaskQuery {
    pub owner: Option<String>,
    pub caller: Option<String>,
    pub agent: Option<String>,
    pub state: Option<TaskState>,
    /// The id at which the last page ended.
    pub before: Option<String>,
    pub limit: u16,
}

impl Store {
    /// Adds a task with its callback, unless there is no room.
    pub async fn add_task(
        &self,
        task: TaskRow,
        callback: Option<Callback>,
        capacity: TaskCapacity,
    ) -> Result<Option<Full>> {
        self.write_exclusive(LockKey::Tasks, move |db| {
            let full = exceeded_limit(db, &task, capacity)?;
            if full.is_none() {
                put(db, &task, "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
                callback.map(|callback| callbacks::put(db, &callback, u32::MAX)).transpose()?;
            }
            Ok(full)
        })
        .await
    }

    /// Replaces the task's previous revision, or returns false if another writer already has. If the
    /// task is no longer active, the same transaction makes its callbacks due.
    pub async fn save_task(&self, task: TaskRow) -> Result<bool> {
        // A payload must not be deleted just as it gains a use.
        self.writers.run(Access::Shared(LockKey::Tasks), move |db| save(db, &task)).await
    }

    /// A task's record.
    pub async fn task(&self, id: String) -> Result<Option<String>> {
        let select = "SELECT record FROM tasks WHERE id = ?";
        let read = move |db: Db<'_>| db.map(select, values![id], |row| row.json(0));
        Ok(self.background.run(Access::Autocommit, read).await?.pop())
    }

    /// The name of a task's state.
    pub async fn task_state(&self, id: String) -> Result<Option<String>> {
        let select = "SELECT state FROM tasks WHERE id = ?";
        Ok(self
            .background
            .run(Access::Autocommit, move |db| db.column(select, values![id]))
            .await?
            .pop())
    }

    /// Newest first.
    pub async fn tasks(&self, query: TaskQuery) -> Result<Vec<StoredTask>> {
        self.report(move |db| list(db, &query)).await
    }

    /// Tasks that have not ended, oldest first, after the id `after`.
    pub async fn open_tasks(&self, after: String, limit: u16) -> Result<Vec<StoredTask>> {
        let select =
            format!("{SELECT_STORED} WHERE phase != 'ended' AND id > ? ORDER BY id LIMIT ?");
        self.report(move |db| db.map(&select, values![after, limit], read_stored)).await
    }

    /// Like `save_task`, whatever the stored revision. No process may be serving the store.
    pub async fn overwrite_task(&self, task: TaskRow) -> Result<()> {
        self.write_exclusive(LockKey::Tasks, move |db| {
            let update = "UPDATE tasks SET revision = ? WHERE id = ?";
            db.execute(update, values![task.revision - 1, &task.id])?;
            save(db, &task).map(drop)
        })
        .await
    }

    /// Ends a task whose record cannot be decoded. The record stays.
    pub async fn fail_unreadable_task(&self, id: String, expires_ms: i64) -> Result<()> {
        let update = "UPDATE tasks SET state = 'failed', phase = 'ended', due_ms = ? \
                      WHERE id = ? AND phase != 'ended'";
        self.write(move |db| db.execute(update, values![expires_ms, id]).map(drop)).await
    }

    /// Only one that has ended.
    pub async fn delete_task(&self, id: String) -> Result<()> {
        self.write_exclusive(LockKey::Tasks, move |db| {
            let delete = "DELETE FROM tasks WHERE id = ? AND phase = 'ended' RETURNING id";
            delete_belongings(db, &db.column(delete, values![id])?)
        })
        .await
    }

    /// By the name of their state.
    pub async fn task_counts(&self) -> Result<BTreeMap<String, i64>> {
        let query = "SELECT state, count(*) FROM tasks GROUP BY state";
        Ok(self.report(|db| db.select(query, values![])).await?.into_iter().collect())
    }

    /// Active tasks that no live process has, and paused ones that are past their deadline. They
    /// come oldest first, after the id `after`.
    pub async fn due_tasks(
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
        self.background.run(Access::Autocommit, read).await
    }

    /// The ids and revisions of the active tasks that `runner` wrote last.
    pub async fn tasks_of(&self, runner: String) -> Result<Vec<(String, i64)>> {
        let select = "SELECT id, revision FROM tasks WHERE phase = 'active' AND runner = ?";
        self.background.run(Access::Autocommit, move |db| db.select(select, values![runner])).await
    }

    /// Clears the runner of each task that is still at the given revision, which makes it due.
    pub async fn disown_tasks(&self, tasks: Vec<(String, i64)>) -> Result<()> {
        let update = "UPDATE tasks SET runner = '' WHERE id = ? AND revision = ?";
        let rows = tasks.into_iter().map(|(id, revision)| values![id, revision]);
        self.write(move |db| db.execute_each(update, rows).map(drop)).await
    }
}

fn read_stored(row: &Row<'_>) -> Result<StoredTask> {
    let (id, caller, agent, due_ms) = Fields::of(row)?;
    Ok(StoredTask { id, caller, agent, due_ms, record: row.json(4)? })
}

fn exceeded_limit(db: Db<'_>, task: &TaskRow, capacity: TaskCapacity) -> Result<Option<Full>> {
    const SUMS: &str = "SELECT count(*), count(*) FILTER (WHERE caller = ?1), \
                        CAST(coalesce(sum(bytes), 0) AS BIGINT), \
                        CAST(coalesce(sum(bytes) FILTER (WHERE caller = ?1), 0) AS BIGINT) FROM tasks";
    let sums = |source: &str| {
        db.only::<(i64, i64, i64, i64)>(&format!("{SUMS} {source}"), values![&task.caller])
    };
    // The first task may take all of the room, or else the largest could never be stored.
    let fits = |own: i64, all: i64, more: i64, most| {
        let own = if all == 0 { 0 } else { own + more };
        fits_share(own.unsigned_abs(), (all + more).unsigned_abs(), most)
    };
    let (all, own, all_bytes, own_bytes) = sums("INDEXED BY open_tasks WHERE phase != 'ended'")?;
    if own >= capacity.per_caller.into() {
        return Ok(Some(Full::Caller));
    }
    if !fits(own, all, 1, capacity.tasks.into())
        || !fits(own_bytes, all_bytes, task.bytes, capacity.bytes)
    {
        return Ok(Some(Full::Gateway));
    }
    if task.bytes < LARGE_BYTES {
        return Ok(None);
    }
    let (_, _, all_bytes, own_bytes) =
        sums(&format!("INDEXED BY large_tasks WHERE bytes >= {LARGE_BYTES}"))?;
    Ok((!fits(own_bytes, all_bytes, task.bytes, capacity.stored_bytes)).then_some(Full::Storage))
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
    payloads::put(db, &task.id, &task.payloads)?;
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
    let state = state.map(|state| state.name());
    let before = before.as_deref().unwrap_or("~");
    db.map(&select, values![owner, state, before, caller, agent, *limit], read_stored)
}

/// Also deletes the steps' last good outputs that came from them. Returns how many there were.
pub(crate) fn delete_tasks(db: Db<'_>, ids: &[String]) -> Result<u64> {
    let rows = || ids.iter().map(|id| values![id]);
    let kept_outputs = "DELETE FROM payload_uses WHERE expires_ms IS NOT NULL \
                        AND hash IN (SELECT hash FROM payload_uses WHERE holder = ?)";
    db.execute_each(kept_outputs, rows())?;
    delete_belongings(db, ids)?;
    Ok(db.execute_each("DELETE FROM tasks WHERE id = ?", rows())?.iter().sum())
}

fn delete_belongings(db: Db<'_>, ids: &[String]) -> Result<()> {
    for delete in
        ["DELETE FROM payload_uses WHERE holder = ?", "DELETE FROM callbacks WHERE task = ?"]
    {
        db.execute_each(delete, ids.iter().map(|id| values![id]))?;
    }
    Ok(())
}

/// Deletes one batch each of expired tasks, callbacks and kept outputs, and says whether more may
/// be left.
pub fn prune_tasks(db: Db<'_>, now_ms: i64) -> Result<bool> {
    let delete = "DELETE FROM tasks WHERE id IN \
                  (SELECT id FROM tasks WHERE phase = 'ended' AND due_ms <= ? LIMIT ?) RETURNING id";
    let ids: Vec<String> = db.column(delete, values![now_ms, DELETED_AT_ONCE])?;
    delete_belongings(db, &ids)?;
    callbacks::delete_expired(db, now_ms, DELETED_AT_ONCE)?;
    let deleted = payloads::delete_expired(db, now_ms, DELETED_AT_ONCE)?.max(ids.len() as u64);
    Ok(deleted == DELETED_AT_ONCE)
}
