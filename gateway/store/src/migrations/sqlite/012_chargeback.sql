ALTER TABLE ledger_details ADD COLUMN key_id TEXT;
ALTER TABLE ledger_details ADD COLUMN tags TEXT; -- JSON

-- Each sender, target and set of tags that has had a call.
CREATE TABLE label_sets (
    id     INTEGER PRIMARY KEY,
    hash   BLOB NOT NULL UNIQUE,
    labels TEXT NOT NULL -- JSON
) STRICT;

-- For each quarter of an hour: the totals of each combination of label sets, in postcard's format.
CREATE TABLE charges (
    bucket_ms INTEGER NOT NULL,
    part      INTEGER NOT NULL,
    cells     BLOB NOT NULL,
    UNIQUE (bucket_ms, part)
) STRICT;

-- The values that each caller has given each tag in a month. Under the name '' are the tags' names.
CREATE TABLE tag_values (
    month_ms INTEGER NOT NULL,
    caller   TEXT NOT NULL,
    name     TEXT NOT NULL,
    value    TEXT NOT NULL,
    PRIMARY KEY (month_ms, caller, name, value)
) STRICT, WITHOUT ROWID;

CREATE INDEX tag_names ON tag_values (caller, value) WHERE name = '';

-- The ledger's rows up to this id are not in `charges` yet.
INSERT INTO settings SELECT 'charges_lack_through', id FROM ledger ORDER BY id DESC LIMIT 1;

-- For each quarter of an hour: the requests that ended in an error, and how many are not in `requests`.
CREATE TABLE failures (
    bucket_ms INTEGER NOT NULL,
    caller    TEXT NOT NULL,
    team      TEXT NOT NULL,
    agent     TEXT NOT NULL,
    skill     TEXT NOT NULL,
    stage     TEXT NOT NULL,
    code      TEXT NOT NULL,
    count     INTEGER NOT NULL,
    unlisted  INTEGER NOT NULL,
    PRIMARY KEY (bucket_ms, caller, team, agent, skill, stage, code)
) STRICT, WITHOUT ROWID;

-- The same for how each agent's requests ended.
CREATE TABLE agent_endings (
    bucket_ms INTEGER NOT NULL,
    agent     TEXT NOT NULL,
    ending    TEXT NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (bucket_ms, agent, ending)
) STRICT, WITHOUT ROWID;

-- The calls that one budget has refused in one window.
CREATE TABLE budget_refusals (
    key        TEXT PRIMARY KEY,
    count      INTEGER NOT NULL,
    last       TEXT NOT NULL, -- JSON
    expires_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
