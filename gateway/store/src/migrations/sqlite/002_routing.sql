-- Routing choices that text alone cannot repeat, by a hash of what each was made for.
CREATE TABLE choices (
    key    TEXT PRIMARY KEY,
    target TEXT NOT NULL,
    at_ms  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX choices_by_age ON choices (at_ms);
