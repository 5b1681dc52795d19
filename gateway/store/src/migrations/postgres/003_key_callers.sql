-- The id of a key's caller, once that caller has been renamed or removed.
ALTER TABLE keys ADD COLUMN caller_id TEXT COLLATE "C";
-- Whether `revoked_ms` is the time at which its caller was removed.
ALTER TABLE keys ADD COLUMN is_ended BIGINT NOT NULL DEFAULT 0;
