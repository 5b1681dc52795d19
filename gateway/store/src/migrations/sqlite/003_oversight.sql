-- Each request of a known caller. Its tokens and cost are in `ledger`, under the same id.
CREATE TABLE requests (
    id             TEXT PRIMARY KEY,
    at_ms          INTEGER NOT NULL,
    endpoint       TEXT NOT NULL,
    caller         TEXT NOT NULL,
    team           TEXT,
    user           TEXT,
    agent          TEXT,
    skill          TEXT,
    stage          TEXT,
    status         INTEGER NOT NULL,
    error          TEXT,
    cause          TEXT,
    duration_us    INTEGER NOT NULL,
    trace_id       TEXT,
    policy_version TEXT NOT NULL,
    review         TEXT,
    reasons        TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_to_review ON requests (id) WHERE review IS NOT NULL;

-- The text of requests, while recording is on.
CREATE TABLE recordings (
    id      TEXT NOT NULL UNIQUE,
    text    TEXT NOT NULL,
    context TEXT NOT NULL, -- JSON
    reply   TEXT,
    body    TEXT
) STRICT;

-- How many requests were turned away in each quarter of an hour. An unknown caller is ''.
CREATE TABLE refusals (
    bucket_ms INTEGER NOT NULL,
    caller    TEXT NOT NULL,
    code      TEXT NOT NULL,
    count     INTEGER NOT NULL,
    PRIMARY KEY (bucket_ms, caller, code)
) STRICT, WITHOUT ROWID;

-- Every policy that has been in force, with its secrets masked.
CREATE TABLE policy_versions (
    number  INTEGER PRIMARY KEY,
    version TEXT NOT NULL,
    at_ms   INTEGER NOT NULL,
    author  TEXT NOT NULL,
    note    TEXT,
    text    TEXT NOT NULL
) STRICT;

CREATE TABLE audit (
    seq      INTEGER PRIMARY KEY,
    at_ms    INTEGER NOT NULL,
    actor    TEXT,
    action   TEXT NOT NULL,
    detail   TEXT NOT NULL, -- JSON
    previous TEXT NOT NULL,
    mac      TEXT NOT NULL
) STRICT;

-- For each threshold of each budget, the end of the last window in which it was announced.
CREATE TABLE alerts (
    key       TEXT PRIMARY KEY,
    resets_ms INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
