-- Times are milliseconds since 1970, and money is nano-dollars.

-- Ids begin with their request's time, so new rows land at the end of this one index.
CREATE TABLE ledger (
    id                  TEXT PRIMARY KEY,
    kind                TEXT NOT NULL,
    root                TEXT NOT NULL,
    parent              TEXT,
    attempt             INTEGER NOT NULL,
    at_ms               INTEGER NOT NULL,
    caller              TEXT NOT NULL,
    team                TEXT,
    user                TEXT,
    agent               TEXT NOT NULL,
    skill               TEXT,
    stage               TEXT NOT NULL,
    score               REAL NOT NULL,
    outcome             TEXT NOT NULL,
    fresh_input_tokens  INTEGER NOT NULL,
    cached_input_tokens INTEGER NOT NULL,
    cache_write_tokens  INTEGER NOT NULL,
    output_tokens       INTEGER NOT NULL,
    estimated           INTEGER NOT NULL,
    cost_nanos          INTEGER,
    price               TEXT,
    policy_version      TEXT NOT NULL,
    latency_us          INTEGER NOT NULL,
    note                TEXT
) STRICT, WITHOUT ROWID;

-- Attempts that were sent and have not ended, each as the JSON record to charge after a crash.
CREATE TABLE open_attempts (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Sums for each quarter of an hour, until they are merged into `series_days`. A missing team or
-- skill is ''. Here and below, totals are in postcard's format.
CREATE TABLE rollups (
    bucket_ms INTEGER NOT NULL,
    caller    TEXT NOT NULL,
    team      TEXT NOT NULL,
    agent     TEXT NOT NULL,
    skill     TEXT NOT NULL,
    stage     TEXT NOT NULL,
    totals    BLOB NOT NULL,
    PRIMARY KEY (bucket_ms, caller, team, agent, skill, stage)
) STRICT, WITHOUT ROWID;

-- Every group that has had a call. `cube` has a bit for each of the five names that it is split
-- by, lowest first, and the other names are ''.
CREATE TABLE series (
    id     INTEGER PRIMARY KEY,
    cube   INTEGER NOT NULL,
    caller TEXT NOT NULL,
    team   TEXT NOT NULL,
    agent  TEXT NOT NULL,
    skill  TEXT NOT NULL,
    stage  TEXT NOT NULL,
    UNIQUE (cube, caller, team, agent, skill, stage)
) STRICT;

-- A group's totals for one UTC day.
CREATE TABLE series_days (
    series INTEGER NOT NULL,
    day_ms INTEGER NOT NULL,
    totals BLOB NOT NULL,
    PRIMARY KEY (series, day_ms)
) STRICT, WITHOUT ROWID;

-- The same for each of that day's quarters of an hour that had a call. These rows span pages, and
-- without a rowid, every search would read the whole of each one that it passed.
CREATE TABLE series_quarters (
    series   INTEGER NOT NULL,
    day_ms   INTEGER NOT NULL,
    quarters BLOB NOT NULL,
    UNIQUE (series, day_ms)
) STRICT;

-- Each scope's running total at the end of a bucket. Any window's spend is the difference of two rows.
CREATE TABLE spend (
    kind       TEXT NOT NULL,
    name       TEXT NOT NULL,
    bucket_ms  INTEGER NOT NULL,
    tokens     INTEGER NOT NULL,
    cost_nanos INTEGER NOT NULL,
    PRIMARY KEY (kind, name, bucket_ms)
) STRICT, WITHOUT ROWID;

CREATE TABLE keys (
    id         TEXT PRIMARY KEY,
    hash       BLOB NOT NULL UNIQUE,
    caller     TEXT NOT NULL,
    name       TEXT,
    created_ms INTEGER NOT NULL,
    expires_ms INTEGER,
    revoked_ms INTEGER
) STRICT;

-- One row, which a running gateway polls.
CREATE TABLE revisions (
    keys        INTEGER NOT NULL,
    corrections INTEGER NOT NULL
) STRICT;
INSERT INTO revisions VALUES (0, 0);
