//! The `callbacks` table: where to post a task's updates, and which posts are due.

use anyhow::Result;

use crate::driver::{Access, Db, Fields, LockKey, Value, values};
use crate::store::Store;

#[derive(Clone, Default)]
pub struct Callback {
    pub task: String,
    pub id: String,
    /// Where to post, and with what credentials.
    pub sealed: Vec<u8>,
    pub expires_ms: i64,
    /// How many updates there have been.
    pub turn: i64,
    pub due_ms: Option<i64>,
    pub tries: u32,
    pub last_error: Option<String>,
}

impl Store {
    /// Replaces any with the same id. Returns false if the task has `most` others.
    pub async fn put_callback(&self, callback: Callback, most: u32) -> Result<bool> {
        self.write_exclusive(LockKey::Tasks, move |db| put(db, &callback, most)).await
    }

    pub async fn remove_callback(&self, task: String, id: String) -> Result<()> {
        let delete = "DELETE FROM callbacks WHERE task = ? AND id = ?";
        self.write(move |db| db.execute(delete, values![task, id]).map(drop)).await
    }

    pub async fn callbacks(&self, task: String) -> Result<Vec<Callback>> {
        self.fetch_callbacks("task = ? ORDER BY id", values![task]).await
    }

    /// Makes a task's callbacks due, or the one with that id.
    pub async fn call_back(&self, task: String, id: Option<String>, expires_ms: i64) -> Result<()> {
        self.write(move |db| make_due(db, &task, id.as_deref(), expires_ms)).await
    }

    /// Longest due first.
    pub async fn due_callbacks(&self, now_ms: i64, limit: u16) -> Result<Vec<Callback>> {
        self.fetch_callbacks("due_ms <= ? ORDER BY due_ms LIMIT ?", values![now_ms, limit]).await
    }

    /// Stores how a post went, unless there has been another update since.
    pub async fn note_post(&self, callback: Callback) -> Result<()> {
        self.write(move |db| note_post(db, &callback)).await
    }

    async fn fetch_callbacks(
        &self,
        which: &'static str,
        values: Vec<Value<'static>>,
    ) -> Result<Vec<Callback>> {
        self.background.run(Access::Autocommit, move |db| select(db, which, values)).await
    }
}

pub(crate) fn put(db: Db<'_>, callback: &Callback, most: u32) -> Result<bool> {
    let Callback { task, id, sealed, expires_ms, .. } = callback;
    let count = "SELECT count(*) FROM callbacks WHERE task = ? AND id != ?";
    let upsert = "INSERT INTO callbacks (task, id, sealed, expires_ms) VALUES (?1, ?2, ?3, ?4) \
                  ON CONFLICT (task, id) DO UPDATE SET sealed = ?3";
    let has_room = db.only::<(u32,)>(count, values![task, id])?.0 < most;
    Ok(has_room && db.execute(upsert, values![task, id, &sealed[..], *expires_ms])? > 0)
}

/// They become due at time 0, so that updates are posted before failed posts are retried.
pub(crate) fn make_due(db: Db<'_>, task: &str, id: Option<&str>, expires_ms: i64) -> Result<()> {
    let update = "UPDATE callbacks SET turn = turn + 1, due_ms = 0, tries = 0, expires_ms = ?3 \
                  WHERE task = ?1 AND (id = ?2 OR ?2 IS NULL)";
    db.execute(update, values![task, id, expires_ms]).map(drop)
}

fn note_post(db: Db<'_>, callback: &Callback) -> Result<()> {
    let Callback { task, id, turn, due_ms, tries, last_error, .. } = callback;
    let update = "UPDATE callbacks SET (due_ms, tries, last_error) = (?, ?, ?) \
                  WHERE task = ? AND id = ? AND turn = ?";
    db.execute(update, values![*due_ms, *tries, last_error, task, id, *turn]).map(drop)
}

fn select(db: Db<'_>, which: &str, values: Vec<Value<'_>>) -> Result<Vec<Callback>> {
    db.map(&format!("SELECT * FROM callbacks WHERE {which}"), values, |row| {
        let (task, id, sealed, expires_ms, turn, due_ms, tries, last_error) = Fields::of(row)?;
        Ok(Callback { task, id, sealed, expires_ms, turn, due_ms, tries, last_error })
    })
}

/// Skips a background task's callbacks, which are deleted with the task.
pub(crate) fn delete_expired(db: Db<'_>, now_ms: i64, limit: u64) -> Result<()> {
    let delete = "DELETE FROM callbacks WHERE (task, id) IN (SELECT task, id FROM callbacks c \
                  WHERE expires_ms <= ? AND NOT EXISTS (SELECT 1 FROM tasks WHERE id = c.task) LIMIT ?)";
    db.execute(delete, values![now_ms, limit]).map(drop)
}
