//! One blocking interface to both databases, so that each query is written once.
//!
//! Queries keep to the SQL that both know, with SQLite's `?` and `?1`. PostgreSQL takes a parameter's
//! type from its first use, so a comparison comes before any `IS NULL`.

mod pool;
mod postgres;
mod postgres_tls;
mod sqlite;
mod value;

use anyhow::Result;

pub(super) use self::pool::{Place, Pool};
pub(super) use self::postgres::Server;
pub(super) use self::sqlite::empty_write_ahead_log;
pub(crate) use self::value::{Fields, Row, Value, values};

pub(super) type Db<'a> = &'a (dyn Connection + 'static);
/// Takes each row, with the position of the parameters that gave it.
type OnRow<'a> = &'a mut dyn FnMut(usize, &Row<'_>) -> Result<()>;

#[derive(Clone, Copy)]
pub(super) enum Access {
    /// Each statement sees the database as it is then.
    Look,
    /// One consistent view.
    Read,
    /// A transaction whose statements need no other to wait.
    Write,
    /// A transaction that has this part of the store to itself, as every one does in SQLite.
    Alone(Part),
    /// One that waits only for those.
    Beside(Part),
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Schema,
    /// The ledger, its sums, the leases and all else that the journal carries.
    Ledger,
    Requests,
    Tasks,
    Oversight,
}

pub(super) trait Connection: Send {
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
    pub(super) fn execute(&self, sql: &str, values: Vec<Value<'_>>) -> Result<u64> {
        Ok(self.execute_each(sql, [values])?.into_iter().sum())
    }

    pub(super) fn execute_each<'a>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = Vec<Value<'a>>>,
    ) -> Result<Vec<u64>> {
        self.run(sql, &Vec::from_iter(sets), &mut |_, _| Ok(()))
    }

    pub(super) fn visit_each<'a>(
        &self,
        sql: &str,
        sets: impl IntoIterator<Item = Vec<Value<'a>>>,
        mut visit: impl FnMut(usize, &Row<'_>) -> Result<()>,
    ) -> Result<()> {
        self.run(sql, &Vec::from_iter(sets), &mut visit).map(drop)
    }

    pub(super) fn map<T>(
        &self,
        sql: &str,
        values: Vec<Value<'_>>,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        self.visit_each(sql, [values], |_, row| read(row).map(|item| found.push(item)))?;
        Ok(found)
    }

    pub(super) fn select<T: Fields>(&self, sql: &str, values: Vec<Value<'_>>) -> Result<Vec<T>> {
        self.map(sql, values, T::of)
    }

    /// The first column of each row.
    pub(super) fn column<T: rusqlite::types::FromSql>(
        &self,
        sql: &str,
        values: Vec<Value<'_>>,
    ) -> Result<Vec<T>> {
        self.map(sql, values, |row| row.get(0))
    }

    /// The result of a query that always has one, such as a count.
    pub(super) fn only<T: Fields>(&self, sql: &str, values: Vec<Value<'_>>) -> Result<T> {
        self.select(sql, values)?.pop().ok_or_else(|| anyhow::anyhow!("a row is missing: {sql}"))
    }
}
