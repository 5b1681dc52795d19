-- What only some of the ledger's rows have. These are no columns of `ledger`, since the release
-- that is being replaced goes on writing whole rows of that.
CREATE TABLE ledger_details (
    id        TEXT PRIMARY KEY,
    model     TEXT,
    issuer    TEXT, -- of the token that named the end user
    caller_id TEXT  -- what budgets know the caller by, if that is not its name
) STRICT, WITHOUT ROWID;
