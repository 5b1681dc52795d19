-- The tables of SQLite's first six migrations, which explain them, with the same columns in the same
-- order. Text sorts by its bytes, as it does there.

CREATE TABLE schema_version (version BIGINT NOT NULL);
INSERT INTO schema_version VALUES (0);

CREATE TABLE ledger (
    id TEXT COLLATE "C" NOT NULL,
    kind TEXT COLLATE "C" NOT NULL,
    root TEXT COLLATE "C" NOT NULL,
    parent TEXT COLLATE "C",
    attempt BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    team TEXT COLLATE "C",
    "user" TEXT COLLATE "C",
    agent TEXT COLLATE "C" NOT NULL,
    skill TEXT COLLATE "C",
    stage TEXT COLLATE "C" NOT NULL,
    score DOUBLE PRECISION NOT NULL,
    outcome TEXT COLLATE "C" NOT NULL,
    fresh_input_tokens BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    estimated BIGINT NOT NULL,
    cost_nanos BIGINT,
    price TEXT COLLATE "C",
    policy_version TEXT COLLATE "C" NOT NULL,
    latency_us BIGINT NOT NULL,
    note TEXT COLLATE "C",
    payer TEXT COLLATE "C",
    PRIMARY KEY (id)
);

CREATE TABLE open_attempts (
    id TEXT COLLATE "C" NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    replica TEXT COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (id)
);

CREATE TABLE rollups (
    bucket_ms BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    team TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    skill TEXT COLLATE "C" NOT NULL,
    stage TEXT COLLATE "C" NOT NULL,
    totals BYTEA NOT NULL,
    PRIMARY KEY (bucket_ms, caller, team, agent, skill, stage)
);

CREATE TABLE series (
    id BIGINT,
    cube BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    team TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    skill TEXT COLLATE "C" NOT NULL,
    stage TEXT COLLATE "C" NOT NULL,
    UNIQUE (cube, caller, team, agent, skill, stage),
    PRIMARY KEY (id)
);

CREATE TABLE series_days (
    series BIGINT NOT NULL,
    day_ms BIGINT NOT NULL,
    totals BYTEA NOT NULL,
    PRIMARY KEY (series, day_ms)
);

CREATE TABLE series_quarters (
    series BIGINT NOT NULL,
    day_ms BIGINT NOT NULL,
    quarters BYTEA NOT NULL,
    PRIMARY KEY (series, day_ms)
);

CREATE TABLE spend (
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    bucket_ms BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    cost_nanos BIGINT NOT NULL,
    PRIMARY KEY (kind, name, bucket_ms)
);

CREATE TABLE keys (
    id TEXT COLLATE "C" NOT NULL,
    hash BYTEA NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C",
    created_ms BIGINT NOT NULL,
    expires_ms BIGINT,
    revoked_ms BIGINT,
    UNIQUE (hash),
    PRIMARY KEY (id)
);

CREATE TABLE revisions (
    keys BIGINT NOT NULL,
    corrections BIGINT NOT NULL,
    policy BIGINT NOT NULL DEFAULT 0,
    agents BIGINT NOT NULL DEFAULT 0
);
INSERT INTO revisions VALUES (0, 0, 0, 0);

CREATE TABLE choices (
    key TEXT COLLATE "C" NOT NULL,
    target TEXT COLLATE "C" NOT NULL,
    at_ms BIGINT NOT NULL,
    PRIMARY KEY (key)
);
CREATE INDEX choices_by_age ON choices (at_ms);

CREATE TABLE requests (
    id TEXT COLLATE "C" NOT NULL,
    at_ms BIGINT NOT NULL,
    endpoint TEXT COLLATE "C" NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    team TEXT COLLATE "C",
    "user" TEXT COLLATE "C",
    agent TEXT COLLATE "C",
    skill TEXT COLLATE "C",
    stage TEXT COLLATE "C",
    status BIGINT NOT NULL,
    error TEXT COLLATE "C",
    cause TEXT COLLATE "C",
    duration_us BIGINT NOT NULL,
    trace_id TEXT COLLATE "C",
    policy_version TEXT COLLATE "C" NOT NULL,
    review TEXT COLLATE "C",
    reasons TEXT COLLATE "C" NOT NULL,
    root TEXT COLLATE "C",
    parent TEXT COLLATE "C",
    PRIMARY KEY (id)
);
CREATE INDEX requests_to_review ON requests (id) WHERE review IS NOT NULL;
CREATE INDEX requests_by_root ON requests (root) WHERE root IS NOT NULL;

CREATE TABLE recordings (
    id TEXT COLLATE "C" NOT NULL,
    text TEXT COLLATE "C" NOT NULL,
    context TEXT COLLATE "C" NOT NULL,
    reply TEXT COLLATE "C",
    body TEXT COLLATE "C",
    PRIMARY KEY (id)
);

CREATE TABLE refusals (
    bucket_ms BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    code TEXT COLLATE "C" NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (bucket_ms, caller, code)
);

CREATE TABLE policy_versions (
    number BIGINT,
    version TEXT COLLATE "C" NOT NULL,
    at_ms BIGINT NOT NULL,
    author TEXT COLLATE "C" NOT NULL,
    note TEXT COLLATE "C",
    text TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (number)
);

CREATE TABLE audit (
    seq BIGINT,
    at_ms BIGINT NOT NULL,
    actor TEXT COLLATE "C",
    action TEXT COLLATE "C" NOT NULL,
    detail TEXT COLLATE "C" NOT NULL,
    previous TEXT COLLATE "C" NOT NULL,
    mac TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (seq)
);

CREATE TABLE alerts (
    key TEXT COLLATE "C" NOT NULL,
    resets_ms BIGINT NOT NULL,
    PRIMARY KEY (key)
);

CREATE TABLE notes (
    key TEXT COLLATE "C" NOT NULL,
    at_ms BIGINT NOT NULL,
    expires_ms BIGINT NOT NULL,
    owner TEXT COLLATE "C",
    context TEXT COLLATE "C",
    state TEXT COLLATE "C",
    value TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (key)
);
CREATE INDEX notes_by_expiry ON notes (expires_ms);
CREATE INDEX notes_by_owner ON notes (owner, at_ms, key) WHERE owner IS NOT NULL;

CREATE TABLE registrations (
    name TEXT COLLATE "C" NOT NULL,
    lease_ms BIGINT,
    section BYTEA NOT NULL,
    heartbeats BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (name)
);

CREATE TABLE tasks (
    id TEXT COLLATE "C" NOT NULL,
    owner TEXT COLLATE "C" NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    phase TEXT COLLATE "C" NOT NULL,
    revision BIGINT NOT NULL,
    runner TEXT COLLATE "C" NOT NULL,
    due_ms BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (id)
);
CREATE INDEX tasks_by_owner ON tasks (owner, id);
CREATE INDEX tasks_by_state ON tasks (state, id);
CREATE INDEX tasks_by_time ON tasks (phase, due_ms);
CREATE INDEX tasks_by_runner ON tasks (runner, id) WHERE phase = 'active';
CREATE INDEX open_tasks ON tasks (caller, bytes) WHERE phase != 'ended';

CREATE TABLE payloads (
    hash TEXT COLLATE "C" NOT NULL,
    json BYTEA NOT NULL,
    PRIMARY KEY (hash)
);

CREATE TABLE payload_uses (
    holder TEXT COLLATE "C" NOT NULL,
    hash TEXT COLLATE "C" NOT NULL,
    expires_ms BIGINT,
    PRIMARY KEY (holder, hash)
);
CREATE INDEX uses_by_hash ON payload_uses (hash);
CREATE INDEX uses_by_expiry ON payload_uses (expires_ms) WHERE expires_ms IS NOT NULL;
CREATE FUNCTION drop_unused_payload() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM payloads
    WHERE hash = old.hash AND NOT EXISTS (SELECT 1 FROM payload_uses WHERE hash = old.hash);
    RETURN NULL;
END
$$;
CREATE TRIGGER last_use AFTER DELETE ON payload_uses
FOR EACH ROW EXECUTE FUNCTION drop_unused_payload();

CREATE TABLE callbacks (
    task TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    sealed BYTEA NOT NULL,
    expires_ms BIGINT NOT NULL,
    turn BIGINT NOT NULL DEFAULT 0,
    due_ms BIGINT,
    tries BIGINT NOT NULL DEFAULT 0,
    last_error TEXT COLLATE "C",
    PRIMARY KEY (task, id)
);
CREATE INDEX callbacks_due ON callbacks (due_ms) WHERE due_ms IS NOT NULL;
CREATE INDEX callbacks_by_expiry ON callbacks (expires_ms);

CREATE TABLE settings (
    name TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE replicas (
    id TEXT COLLATE "C" NOT NULL,
    host TEXT COLLATE "C" NOT NULL,
    version TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    seen_ms BIGINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE leases (
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    replica TEXT COLLATE "C" NOT NULL,
    tokens BIGINT NOT NULL,
    cost_nanos BIGINT NOT NULL,
    at_ms BIGINT NOT NULL,
    has_slice BIGINT NOT NULL,
    is_recalled BIGINT NOT NULL,
    PRIMARY KEY (kind, name, replica)
);
CREATE INDEX leases_by_replica ON leases (replica, is_recalled);

CREATE TABLE locks (
    name TEXT COLLATE "C" NOT NULL,
    replica TEXT COLLATE "C" NOT NULL,
    token BIGINT NOT NULL,
    detail TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE messages (
    recipient TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    sealed BYTEA NOT NULL,
    PRIMARY KEY (recipient, id)
);

CREATE TABLE shared_policy (
    sealed BYTEA NOT NULL
);

CREATE TABLE policy_prints (
    fingerprint TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (fingerprint)
);
