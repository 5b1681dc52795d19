//! The embedded database.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{OpenFlags, ToSql, params_from_iter};

use super::{Access, Connection, Db, OnRow, Row, Value};

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) fn connect(path: &Path, is_writable: bool) -> Result<rusqlite::Connection> {
    let mut flags = OpenFlags::SQLITE_OPEN_READ_ONLY;
    if is_writable {
        flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE;
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        // It may come to hold recorded text. SQLite gives its other files the same mode.
        drop(File::options().write(true).create_new(true).mode(0o640).open(path));
    }
    let connection =
        rusqlite::Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(96);
    if is_writable {
        // A journal segment is deleted once its fold commits, so the commit must be durable.
        connection.pragma_update(None, "synchronous", "FULL")?;
        // Otherwise recorded text would outlive its rows, in free space.
        connection.pragma_update(None, "secure_delete", true)?;
        // The log grows while a long export reads, and would otherwise never shrink.
        connection.pragma_update(None, "journal_size_limit", 64 << 20)?;
    }
    Ok(connection)
}

/// Deleted text would otherwise stay in the log until it is overwritten. Returns false if a reader
/// still needs the log, since waiting for one would hold up every writer.
pub(crate) fn empty_write_ahead_log(db: Db<'_>) -> Result<bool> {
    db.script("PRAGMA busy_timeout = 0")?;
    let is_busy = db.column::<i64>("PRAGMA wal_checkpoint(TRUNCATE)", Vec::new());
    db.script(&format!("PRAGMA busy_timeout = {}", BUSY_TIMEOUT.as_millis()))?;
    Ok(is_busy? == [0])
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

impl Connection for rusqlite::Connection {
    fn run(&self, sql: &str, sets: &[Vec<Value<'_>>], on_row: OnRow<'_>) -> Result<Vec<u64>> {
        let mut statement = self.prepare_cached(sql)?;
        let run = |(position, values)| {
            let mut rows = statement.query(params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                on_row(position, &Row::Sqlite(row))?;
            }
            Ok(self.changes())
        };
        sets.iter().enumerate().map(run).collect()
    }

    fn script(&self, sql: &str) -> Result<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.script(if matches!(access, Access::Snapshot) { "BEGIN" } else { "BEGIN IMMEDIATE" })
    }

    fn is_reusable(&self) -> bool {
        self.is_autocommit()
    }

    fn is_postgres(&self) -> bool {
        false
    }
}
