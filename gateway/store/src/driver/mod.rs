//! One blocking interface to both databases, so that each query is written once.
//!
//! Queries keep to the SQL that both know, with SQLite's `?` and `?1`. PostgreSQL takes a parameter's
//! type from its first use, so a comparison comes before any `IS NULL`.

mod pool;
mod postgres;
mod postgres_hosts;
mod postgres_tls;
mod sqlite;
mod value;

use anyhow::Result;
use serde::de::DeserializeOwned;

pub(crate) use self::pool::{Location, Pool};
pub(crate) use self::postgres::Server;
pub(crate) use self::sqlite::empty_write_ahead_log;
pub use self::value::{Fields, Index, Row, Value, values};

pub type Db<'a> = &'a (dyn Connection + 'static);
/// Takes each row, with the position of the parameters that gave it.
type OnRow<'a> = &'a mut dyn FnMut(usize, &Row<'_>) -> Result<()>;

#[derive(Clone, Copy)]
pub enum Access {
    /// Each statement sees the database as it is then.
    Autocommit,
    /// One consistent view.
    Snapshot,
    /// A write transaction that takes no advisory lock.
    Write,
    /// A write transaction that holds this lock alone. In SQLite, every write is exclusive.
    Exclusive(LockKey),
    /// A write transaction that waits only for an exclusive holder of this lock.
    Shared(LockKey),
}

/// An advisory lock in PostgreSQL. Its key is its position, so the order must not change.
#[derive(Clone, Copy)]
pub enum LockKey {
    Schema,
    /// The ledger, its sums, the leases and all else that the journal carries.
    Ledger,
    Requests,
    Tasks,
    /// The policy, its history and the audit log.
    Oversight,
}

pub trait Connection: Send {
    /// Runs `sql` with each set of parameters, and returns how many rows each changed. PostgreSQL
    /// gets them all before it answers, so that a batch costs one round trip.
    fn run(&self, sql: &str, sets: &[Vec<Value<'_>>], on_row: OnRow<'_>) -> Result<Vec<u64>>;

    /// Runs statements that have no parameters.
    fn script(&self, sql: &str) -> Result<()>;

    fn begin(&self, access: Access) -> Result<()>;

    /// Whether another transaction could start on it.
    fn is_reusable(&self) -> bool;

    fn is_postgres(&self) -> bool;
}

impl dyn Connection {
    pub fn execute(&self, sql: &str, values: Vec<Value<'_>>) -> Result<u64> {
        Ok(self.execute_each(sql, [values])?.into_iter().sum())
    }

    pub fn execute_each<'a>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = Vec<Value<'a>>>,
    ) -> Result<Vec<u64>> {
        self.run(sql, &Vec::from_iter(sets), &mut |_, _| Ok(()))
    }

    pub fn visit_each<'a>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = Vec<Value<'a>>>,
        mut visit: impl FnMut(usize, &Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.run(sql, &Vec::from_iter(sets), &mut visit).map(drop)
    }

    pub fn map<T>(
        &self,
        sql: &str,
        values: Vec<Value<'_>>,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.visit_each(sql, [values], |_, row| read(row).map(|item| found.push(item)))?;
        Ok(found)
    }

    pub fn select<T: Fields>(&self, sql: &str, values: Vec<Value<'_>>) -> Result<Vec<T>> {
        self.map(sql, values, T::of)
    }

    /// The first column of each row.
    pub fn column<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        values: Vec<Value<'_>>,
    ) -> Result<Vec<T>> {
        self.map(sql, values, |row| row.get(0))
    }

    /// The result of a query that always has one, such as a count.
    pub fn only<T: Fields>(&self, sql: &str, values: Vec<Value<'_>>) -> Result<T> {
        self.select(sql, values)?.pop().ok_or_else(|| anyhow::anyhow!("a row is missing: {sql}"))
    }
}

/// An enum's name in the database is its name in JSON.
pub fn named<T: DeserializeOwned>(name: String) -> Result<T> {
    Ok(serde_json::from_value(name.into())?)
}

/// A lower bound for the ids of requests made at or after `time_ms`, since a version 7 UUID
/// starts with its time.
pub fn first_id_at(time_ms: i64) -> String {
    let time_ms = time_ms.clamp(0, (1 << 48) - 1);
    format!("{:08x}-{:04x}", time_ms >> 16, time_ms & 0xffff)
}

/// `(?, ?, …)`.
pub fn placeholders(count: usize) -> String {
    format!("({})", vec!["?"; count].join(", "))
}
