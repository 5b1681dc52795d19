-- Routing choices that text alone cannot repeat, by a hash of what each was made for.
CREATE TABLE choices (
    key    TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    at_ms  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX choices_by_age ON choices (at_ms);

CREATE TABLE close_calls (
    request_id TEXT NOT NULL UNIQUE,
    at_ms      INTEGER NOT NULL,
    caller     TEXT NOT NULL,
    stage      TEXT NOT NULL,
    best       TEXT NOT NULL,
    best_score REAL NOT NULL,
    next       TEXT NOT NULL,
    next_score REAL NOT NULL
) STRICT;
