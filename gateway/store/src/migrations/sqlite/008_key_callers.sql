-- The id of a key's caller, once that caller has been renamed or removed.
ALTER TABLE keys ADD COLUMN caller_id TEXT;
-- Whether `revoked_ms` is the time at which its caller was removed.
ALTER TABLE keys ADD COLUMN is_ended INTEGER NOT NULL DEFAULT 0;
