-- What only some of the ledger's rows have. See the SQLite migration of the same name.
CREATE TABLE ledger_details (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    model TEXT COLLATE "C",
    issuer TEXT COLLATE "C",
    caller_id TEXT COLLATE "C"
);
