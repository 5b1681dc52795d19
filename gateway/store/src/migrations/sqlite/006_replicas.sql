-- What processes share: replicas on PostgreSQL, and here the two that overlap in an upgrade.
ALTER TABLE open_attempts ADD COLUMN replica TEXT NOT NULL DEFAULT '';
ALTER TABLE registrations ADD COLUMN heartbeats INTEGER NOT NULL DEFAULT 0;
ALTER TABLE revisions ADD COLUMN policy INTEGER NOT NULL DEFAULT 0;
ALTER TABLE revisions ADD COLUMN agents INTEGER NOT NULL DEFAULT 0;

CREATE TABLE settings (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

CREATE TABLE replicas (
    id      TEXT PRIMARY KEY,
    host    TEXT NOT NULL,
    version TEXT NOT NULL,
    state   TEXT NOT NULL,   -- live, leaving or dead
    seen_ms INTEGER NOT NULL -- by its own clock
) STRICT;

-- What a replica may have spent or held beyond `spend`. Folding its records lowers it.
CREATE TABLE leases (
    kind        TEXT NOT NULL,
    name        TEXT NOT NULL,
    replica     TEXT NOT NULL,
    tokens      INTEGER NOT NULL,
    cost_nanos  INTEGER NOT NULL,
    at_ms       INTEGER NOT NULL,
    has_slice   INTEGER NOT NULL, -- whether it is more than its calls so far need
    is_recalled INTEGER NOT NULL,
    PRIMARY KEY (kind, name, replica)
) STRICT, WITHOUT ROWID;
CREATE INDEX leases_by_replica ON leases (replica, is_recalled);

CREATE TABLE locks (
    name    TEXT PRIMARY KEY,
    replica TEXT NOT NULL,
    token   INTEGER NOT NULL,
    detail  TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE messages (
    recipient TEXT NOT NULL,
    id        TEXT NOT NULL,
    sealed    BLOB NOT NULL,
    UNIQUE (recipient, id)
) STRICT;

-- At most one row: the policy in force, with the files that it names.
CREATE TABLE shared_policy (
    sealed BLOB NOT NULL
) STRICT;

-- Every policy that has been in force, so that a replica's old file is known for what it is.
CREATE TABLE policy_prints (
    fingerprint TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;
