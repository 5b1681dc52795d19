-- Background requests and workflows' runs. The other columns repeat what `record` says, for queries.
CREATE TABLE tasks (
    id       TEXT NOT NULL UNIQUE,
    owner    TEXT NOT NULL,
    caller   TEXT NOT NULL,
    agent    TEXT NOT NULL,
    state    TEXT NOT NULL,
    phase    TEXT NOT NULL,    -- active, paused or ended
    revision INTEGER NOT NULL, -- a write must name the one before it
    runner   TEXT NOT NULL,    -- the process that wrote it last
    due_ms   INTEGER NOT NULL, -- its deadline or, once it has ended, its expiry
    bytes    INTEGER NOT NULL, -- of its request
    record   TEXT NOT NULL     -- JSON
) STRICT;
CREATE INDEX tasks_by_owner ON tasks (owner, id);
CREATE INDEX tasks_by_state ON tasks (state, id);
CREATE INDEX tasks_by_time ON tasks (phase, due_ms);
CREATE INDEX tasks_by_runner ON tasks (runner, id) WHERE phase = 'active';
CREATE INDEX open_tasks ON tasks (caller, bytes) WHERE phase != 'ended';

-- Requests, answers and workflows, each once, under its SHA-256.
CREATE TABLE payloads (
    hash TEXT NOT NULL UNIQUE,
    json BLOB NOT NULL
) STRICT;

-- A payload is deleted with its last use. A holder is a task, or else the key of a step's last good
-- output, which has an expiry of its own.
CREATE TABLE payload_uses (
    holder     TEXT NOT NULL,
    hash       TEXT NOT NULL,
    expires_ms INTEGER,
    PRIMARY KEY (holder, hash)
) STRICT, WITHOUT ROWID;
CREATE INDEX uses_by_hash ON payload_uses (hash);
CREATE INDEX uses_by_expiry ON payload_uses (expires_ms) WHERE expires_ms IS NOT NULL;
CREATE TRIGGER last_use AFTER DELETE ON payload_uses
WHEN NOT EXISTS (SELECT 1 FROM payload_uses WHERE hash = old.hash)
BEGIN
    DELETE FROM payloads WHERE hash = old.hash;
END;

-- Who is told of a task. That may be an A2A task in `notes`, whose callbacks need an expiry.
CREATE TABLE callbacks (
    task       TEXT NOT NULL,
    id         TEXT NOT NULL,
    sealed     BLOB NOT NULL,
    expires_ms INTEGER NOT NULL,
    turn       INTEGER NOT NULL DEFAULT 0, -- how often there has been news
    due_ms     INTEGER,                    -- null once the latest was acknowledged
    tries      INTEGER NOT NULL DEFAULT 0,
    last_error TEXT,
    UNIQUE (task, id)
) STRICT;
CREATE INDEX callbacks_due ON callbacks (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX callbacks_by_expiry ON callbacks (expires_ms);
