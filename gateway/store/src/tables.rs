//! Declares each table once. Copying and pruning iterate over these declarations.

pub struct Table {
    pub name: &'static str,
    /// The columns of its unique key, which are its first.
    pub(crate) key: &'static str,
    /// How many rows a copy reads at once. `None` if the table is not copied.
    pub(crate) copy_page_rows: Option<u32>,
    /// `None` if its rows are kept, or if its own module decides when they go.
    pub(crate) retention: Option<Retention>,
}

/// When a table's rows are deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// Once the time in the row's `expires_ms` column has come.
    UntilExpiry,
    /// Once the request id that is the row's key is older than the policy's `retention.ledger`.
    Ledger,
    /// The same for `retention.text`. No copy of a deleted row may stay in the file.
    Text,
}

/// Every table of the migrated schema, in the order in which they are copied.
pub const TABLES: &[Table] = &[
    Table::copied("ledger", "id", 5000).retained(Retention::Ledger),
    Table::copied("ledger_details", "id", 5000).retained(Retention::Ledger),
    Table::copied("open_attempts", "id", 5000),
    Table::copied("rollups", "bucket_ms, caller, team, agent, skill, stage", 5000),
    Table::copied("series", "id", 5000),
    Table::copied("series_days", "series, day_ms", 5000),
    Table::copied("series_quarters", "series, day_ms", 500),
    Table::copied("spend", "kind, name, bucket_ms", 5000),
    Table::copied("keys", "id", 5000),
    Table::copied("choices", "key", 5000),
    Table::copied("requests", "id", 5000).retained(Retention::Ledger),
    Table::copied("recordings", "id", 100).retained(Retention::Text),
    Table::copied("refusals", "bucket_ms, caller, code", 5000),
    Table::copied("policy_versions", "number", 10),
    Table::copied("policy_prints", "fingerprint", 5000),
    Table::copied("shared_policy", "sealed", 2),
    Table::copied("audit", "seq", 5000),
    Table::copied("alerts", "key", 5000),
    Table::copied("settings", "name", 100),
    Table::copied("notes", "key", 50).retained(Retention::UntilExpiry),
    Table::copied("registrations", "name", 50),
    Table::copied("tasks", "id", 500),
    Table::copied("payloads", "hash", 10),
    Table::copied("payload_uses", "holder, hash", 5000),
    Table::copied("callbacks", "task, id", 1000),
    Table::copied("samples", "id", 1000).retained(Retention::Text),
    Table::copied("verdicts", "id", 1000),
    Table::copied("routing_history", "bucket_ms", 5000),
    Table::copied("connections", "agent, person", 500),
    Table::copied("pins", "agent", 10),
    Table::copied(
        "guard_hits",
        "bucket_ms, caller, team, guard, detector, direction, action",
        5000,
    ),
    Table::copied("cache_hits", "bucket_ms, caller, team, agent, skill", 5000),
    Table::copied("label_sets", "id", 5000),
    Table::copied("charges", "bucket_ms, part", 50),
    Table::copied("tag_values", "month_ms, caller, name, value", 5000),
    Table::copied("failures", "bucket_ms, caller, team, agent, skill, stage, code", 5000),
    Table::copied("agent_endings", "bucket_ms, agent, ending", 5000),
    Table::copied("budget_refusals", "key", 5000).retained(Retention::UntilExpiry),
    // The state of running processes, which means nothing in another store.
    Table::local("replicas", "id"),
    Table::local("leases", "kind, name, replica"),
    Table::local("locks", "name"),
    Table::local("messages", "recipient, id"),
    // This has one row, and so no key.
    Table::local("revisions", ""),
];

impl Table {
    const fn copied(name: &'static str, key: &'static str, page_rows: u32) -> Self {
        Self { name, key, copy_page_rows: Some(page_rows), retention: None }
    }

    const fn local(name: &'static str, key: &'static str) -> Self {
        Self { name, key, copy_page_rows: None, retention: None }
    }

    const fn retained(self, retention: Retention) -> Self {
        Self { retention: Some(retention), ..self }
    }
}
