//! Brings a database up to this release's schema.

use anyhow::{Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// In order. One that has been released is never edited; a change is a new file.
const MIGRATIONS: &[&str] = &[
    include_str!("migrations/001_ledger.sql"),
    include_str!("migrations/002_routing.sql"),
    include_str!("migrations/003_oversight.sql"),
    include_str!("migrations/004_agents.sql"),
    include_str!("migrations/005_tasks.sql"),
];

/// "Ushr", in the file's header.
const APPLICATION_ID: i64 = 0x5573_6872;

/// The schema version. A file that is another program's, or a newer Usher's, is refused.
pub(super) fn version(connection: &Connection) -> Result<usize> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) \
                 FROM pragma_application_id, pragma_user_version";
    let (owner, version, tables): (i64, u32, i64) =
        connection.query_row(query, [], |row| row.try_into())?;
    ensure!(
        owner == APPLICATION_ID || (owner == 0 && tables == 0),
        "it is another program's database"
    );
    ensure!(
        version as usize <= MIGRATIONS.len(),
        "a newer Usher wrote it: its schema is version {version}, and this Usher knows {}",
        MIGRATIONS.len()
    );
    Ok(version as usize)
}

pub(super) fn migrate(connection: &mut Connection) -> Result<()> {
    if version(connection)? == MIGRATIONS.len() {
        return Ok(());
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Asked again under the lock, since another process may have got there first.
    for migration in &MIGRATIONS[version(&transaction)?..] {
        transaction.execute_batch(migration)?;
    }
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
    Ok(transaction.commit()?)
}
