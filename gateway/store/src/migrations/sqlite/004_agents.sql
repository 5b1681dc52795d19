-- For a call that an agent made: the caller, team and end user of its root, who pay for it too.
ALTER TABLE ledger ADD COLUMN payer TEXT; -- JSON

-- For a request that an agent made: the request that began the tree, and the one it was serving.
ALTER TABLE requests ADD COLUMN root TEXT;
ALTER TABLE requests ADD COLUMN parent TEXT;
CREATE INDEX requests_by_root ON requests (root) WHERE root IS NOT NULL;

-- Tasks, conversations and the results of keyed requests. Only a task has an owner, a context
-- and a state.
CREATE TABLE notes (
    key        TEXT NOT NULL UNIQUE,
    at_ms      INTEGER NOT NULL,
    expires_ms INTEGER NOT NULL,
    owner      TEXT,
    context    TEXT,
    state      TEXT,
    value      TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX notes_by_expiry ON notes (expires_ms);
CREATE INDEX notes_by_owner ON notes (owner, at_ms, key, context, state) WHERE owner IS NOT NULL;

-- Agents that were registered at run time. A section may hold a key, so it is encrypted.
CREATE TABLE registrations (
    name     TEXT PRIMARY KEY,
    lease_ms INTEGER,
    section  BLOB NOT NULL
) STRICT;
