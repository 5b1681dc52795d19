//! Brings a database up to this release's schema.

use anyhow::{Result, ensure};

use crate::driver::{Access, Db, LockKey, values};

/// In order. A released migration is never edited; a change is a new file in both lists. Migrations
/// only add, since the previous release keeps using the database until it is replaced.
const SQLITE: &[&str] = &[
    include_str!("sqlite/001_ledger.sql"),
    include_str!("sqlite/002_routing.sql"),
    include_str!("sqlite/003_oversight.sql"),
    include_str!("sqlite/004_agents.sql"),
    include_str!("sqlite/005_tasks.sql"),
    include_str!("sqlite/006_replicas.sql"),
    include_str!("sqlite/007_ledger_details.sql"),
    include_str!("sqlite/008_key_callers.sql"),
    include_str!("sqlite/009_large_tasks.sql"),
    include_str!("sqlite/010_learning.sql"),
    include_str!("sqlite/011_security.sql"),
    include_str!("sqlite/012_chargeback.sql"),
];
const POSTGRES: &[&str] = &[
    include_str!("postgres/001_tables.sql"),
    include_str!("postgres/002_ledger_details.sql"),
    include_str!("postgres/003_key_callers.sql"),
    include_str!("postgres/004_large_tasks.sql"),
    include_str!("postgres/005_learning.sql"),
    include_str!("postgres/006_security.sql"),
    include_str!("postgres/007_chargeback.sql"),
];

/// "Ushr", in the file's header.
const APPLICATION_ID: i64 = 0x5573_6872;
const FOREIGN: &str = "it is another program's database";

fn sqlite_version(db: Db<'_>) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                 FROM pragma_application_id, pragma_user_version";
    let (owner, version, tables): (i64, u32, i64) = db.only(query, values![])?;
    ensure!(owner == APPLICATION_ID || (owner == 0 && tables == 0), FOREIGN);
    Ok(version as usize)
}

fn postgres_version(db: Db<'_>) -> Result<usize> {
    let query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()";
    let tables: Vec<String> = db.column(query, values![])?;
    if tables.is_empty() {
        let (encoding,): (String,) = db.only("SHOW server_encoding", values![])?;
        // In any other, some callers' text could never be stored.
        let holds_any_text = ["UTF8", "SQL_ASCII"].contains(&encoding.as_str());
        ensure!(holds_any_text, "its encoding is {encoding}; create it with ENCODING 'UTF8'");
        return Ok(0);
    }
    let has = |name| tables.iter().any(|table| table == name);
    ensure!(has("schema_version") && has("ledger"), "{FOREIGN}; give Usher an empty one");
    Ok(db.only::<(u32,)>("SELECT version FROM schema_version", values![])?.0 as usize)
}

/// The migrations that the database lacks, and how many there are in all. One that is another
/// program's, or a newer Usher's, is refused.
fn missing(db: Db<'_>) -> Result<(&'static [&'static str], usize)> {
    let (version, known) = match db.is_postgres() {
        true => (postgres_version(db)?, POSTGRES),
        false => (sqlite_version(db)?, SQLITE),
    };
    ensure!(
        version <= known.len(),
        "a newer Usher wrote it: its schema is version {version}, and this Usher knows {}",
        known.len()
    );
    Ok((&known[version..], known.len()))
}

pub(crate) fn migrate(db: Db<'_>) -> Result<()> {
    if !missing(db)?.0.is_empty() {
        db.transact(Access::Exclusive(LockKey::Schema), |db| {
            // Asked again under the lock, since another process may have got there first.
            let (migrations, version) = missing(db)?;
            migrations.iter().try_for_each(|migration| db.script(migration))?;
            db.script(&match db.is_postgres() {
                true => format!("UPDATE schema_version SET version = {version}"),
                false => format!(
                    "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}"
                ),
            })
        })?;
    }
    if db.is_postgres() { Ok(()) } else { db.script("PRAGMA journal_mode = WAL") }
}
