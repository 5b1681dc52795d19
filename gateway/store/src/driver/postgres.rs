//! The database that replicas share.
//!
//! Nothing is left in a session beyond one transaction, neither a prepared statement nor a setting
//! nor a lock. So a pooler such as PgBouncer may give each transaction another server connection.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::error::Error;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use rusqlite::types::ValueRef;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_util::task::AbortOnDropHandle;
use usher_policies::StoreUrl;

use super::postgres_hosts::one_for_each_host;
use super::postgres_tls::Tls;
use super::{Access, Connection, OnRow, Row, Value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENTS_IN_FLIGHT: usize = 256;
/// From this many runs of a statement, planning it once is worth a round trip.
const RUNS_WORTH_PREPARING: usize = 8;
/// "Ushr", the first half of each advisory lock's key.
const LOCK_SPACE: i32 = 0x5573_6872;

type Boxed = Box<dyn Error + Sync + Send>;

pub(crate) struct Server {
    /// One for each host of the URL.
    hosts: Vec<Config>,
    /// The position of the host that answered last.
    preferred: AtomicUsize,
    tls: Tls,
    runtime: Handle,
}

pub(super) struct PostgresConnection {
    client: Client,
    /// The types of each statement's parameters, as the server has inferred them.
    parameters: RefCell<HashMap<String, Vec<Type>>>,
    is_in_transaction: Cell<bool>,
    runtime: Handle,
    statement_timeout: Duration,
    /// After any failure it is closed, which also ends its transaction.
    has_failed: Cell<bool>,
    _socket: AbortOnDropHandle<()>,
}

impl Server {
    pub(crate) fn new(url: &StoreUrl) -> Result<Self> {
        let (rest, [gss_mode, options @ ..]) =
            url.split(["gssencmode", "sslmode", "sslrootcert", "sslcert", "sslkey"]);
        ensure!(
            gss_mode.as_deref() != Some("require"),
            "`gssencmode=require` cannot be met; use `sslmode`"
        );
        let mut config: Config = rest.parse().map_err(explain)?;
        let tls = Tls::new(url, options)?;
        config.ssl_mode(tls.mode).keepalives_idle(Duration::from_secs(30));
        if config.get_application_name().is_none() {
            config.application_name("usher");
        }
        Ok(Self {
            hosts: one_for_each_host(&config),
            preferred: 0.into(),
            tls,
            runtime: Handle::current(),
        })
    }

    /// This blocks.
    pub(super) fn connect(&self, statement_timeout: Duration) -> Result<PostgresConnection> {
        let mut failure = anyhow!("the URL names no host");
        let hosts = self.hosts.iter().enumerate().cycle();
        for (position, host) in hosts.skip(self.preferred.load(Relaxed)).take(self.hosts.len()) {
            match self.connect_to(host, statement_timeout) {
                Ok(connection) => {
                    self.preferred.store(position, Relaxed);
                    return Ok(connection);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    fn connect_to(&self, host: &Config, statement_timeout: Duration) -> Result<PostgresConnection> {
        let tls = self.tls.connector()?;
        let runtime = self.runtime.clone();
        let patience = host.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let connecting = async { timeout(patience, host.connect(tls)).await };
        let (client, socket) = runtime.block_on(connecting).map_err(timed_out)?.map_err(explain)?;
        let socket = runtime.spawn(async { drop(socket.await) });
        Ok(PostgresConnection {
            client,
            parameters: RefCell::default(),
            is_in_transaction: Cell::new(false),
            runtime,
            statement_timeout,
            has_failed: Cell::new(false),
            _socket: AbortOnDropHandle::new(socket),
        })
    }
}

fn timed_out(_: tokio::time::error::Elapsed) -> anyhow::Error {
    anyhow!("PostgreSQL is not answering")
}

/// The server's details quote rows, which may hold callers' text.
fn explain(error: tokio_postgres::Error) -> anyhow::Error {
    match error.as_db_error() {
        Some(refusal) => anyhow!("PostgreSQL says: {}", refusal.message()),
        None => error.into(),
    }
}

impl PostgresConnection {
    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        ensure!(!self.has_failed.get(), "the connection to PostgreSQL has failed");
        let done = self.runtime.block_on(async { timeout(self.statement_timeout, work).await });
        let done = done.map_err(timed_out).and_then(|done| done.map_err(explain));
        done.inspect_err(|_| self.has_failed.set(true))
    }

    fn parameter_types(&self, sql: &str) -> Result<Vec<Type>> {
        if let Some(known) = self.parameters.borrow().get(sql) {
            return Ok(known.clone());
        }
        let ask = || anyhow::Ok(self.wait(self.client.prepare(sql))?.params().to_vec());
        let types = match self.is_in_transaction.get() {
            true => ask()?,
            // The statement must be closed on the server connection that prepared it.
            false => {
                self.script("BEGIN")?;
                let types = ask()?;
                self.script("COMMIT").map(|()| types)?
            }
        };
        self.parameters.borrow_mut().insert(sql.to_owned(), types.clone());
        Ok(types)
    }
}

/// Numbers the parameters, and drops SQLite's `INDEXED BY` hint.
fn translate(sql: &str) -> String {
    let sql = match sql.split_once(" INDEXED BY ") {
        Some((before, after)) => {
            format!("{before} {}", after.split_once(' ').unwrap_or_default().1)
        }
        None => sql.to_owned(),
    };
    let number = |(position, piece): (usize, &str)| match position {
        0 => piece.to_owned(),
        _ if piece.starts_with(|next: char| next.is_ascii_digit()) => format!("${piece}"),
        _ => format!("${position}{piece}"),
    };
    sql.split('?').enumerate().map(number).collect()
}

impl Connection for PostgresConnection {
    fn run(&self, sql: &str, sets: &[Vec<Value<'_>>], on_row: OnRow<'_>) -> Result<Vec<u64>> {
        let mut changes = Vec::with_capacity(sets.len());
        if sets.is_empty() {
            return Ok(changes);
        }
        let sql = &translate(sql);
        let types = self.parameter_types(sql)?;
        let is_prepared = self.is_in_transaction.get() && sets.len() >= RUNS_WORTH_PREPARING;
        let prepared = is_prepared.then(|| self.wait(self.client.prepare(sql))).transpose()?;
        for batch in sets.chunks(STATEMENTS_IN_FLIGHT) {
            let query = async |values: &Vec<Value<'_>>| {
                let mut rows = std::pin::pin!(match &prepared {
                    Some(statement) => self.client.query_raw(statement, values).await?,
                    None =>
                        self.client.query_typed_raw(sql, values.iter().zip(types.clone())).await?,
                });
                let found: Vec<_> = rows.as_mut().try_collect().await?;
                Ok((found, rows.rows_affected().unwrap_or(0)))
            };
            let queries = stream::iter(batch).map(query);
            let answers: Vec<_> = self.wait(queries.buffered(batch.len()).try_collect())?;
            for (rows, changed) in answers {
                rows.iter().try_for_each(|row| on_row(changes.len(), &Row::Postgres(row)))?;
                changes.push(changed);
            }
        }
        Ok(changes)
    }

    fn script(&self, sql: &str) -> Result<()> {
        if matches!(sql, "COMMIT" | "ROLLBACK") {
            self.is_in_transaction.set(false);
        }
        self.wait(self.client.batch_execute(sql))
    }

    fn begin(&self, access: Access) -> Result<()> {
        let (level, lock) = match access {
            Access::Autocommit | Access::Snapshot => ("REPEATABLE READ READ ONLY", None),
            Access::Write => ("READ COMMITTED", None),
            Access::Exclusive(part) => ("READ COMMITTED", Some(("", part as i32))),
            Access::Shared(part) => ("READ COMMITTED", Some(("_shared", part as i32))),
        };
        let lock = lock.map_or_else(String::new, |(kind, part)| {
            format!("SELECT pg_advisory_xact_lock{kind}({LOCK_SPACE}, {part})")
        });
        // A replica that freezes must not keep its locks, or the others would wait for ever.
        let statement_timeout = self.statement_timeout.as_millis();
        self.is_in_transaction.set(true);
        self.script(&format!(
            "BEGIN ISOLATION LEVEL {level}; SET LOCAL statement_timeout = {statement_timeout}; \
             SET LOCAL idle_in_transaction_session_timeout = {}; {lock}",
            statement_timeout / 2
        ))
    }

    fn is_reusable(&self) -> bool {
        !self.has_failed.get() && !self.client.is_closed()
    }

    fn is_postgres(&self) -> bool {
        true
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Boxed> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) if *kind == Type::INT4 => {
                i32::try_from(*number)?.to_sql_checked(kind, out)
            }
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Real(number) => number.to_sql_checked(kind, out),
            // PostgreSQL refuses NUL, and one record that it refused would block the journal.
            Self::Text(text) => text.replace('\0', "\u{fffd}").to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.as_ref().to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

pub(super) struct Column<'a>(pub(super) ValueRef<'a>);

impl<'a> FromSql<'a> for Column<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Boxed> {
        Ok(Self(match *kind {
            Type::INT8 => ValueRef::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => ValueRef::Integer(i32::from_sql(kind, raw)?.into()),
            Type::FLOAT8 => ValueRef::Real(f64::from_sql(kind, raw)?),
            Type::BYTEA => ValueRef::Blob(raw),
            _ => ValueRef::Text(raw),
        }))
    }

    fn from_sql_null(_: &Type) -> Result<Self, Boxed> {
        Ok(Self(ValueRef::Null))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::INT8, Type::INT4, Type::FLOAT8, Type::BYTEA, Type::TEXT, Type::NAME].contains(kind)
    }
}
