ALTER TABLE ledger_details ADD COLUMN key_id TEXT COLLATE "C";
ALTER TABLE ledger_details ADD COLUMN tags TEXT COLLATE "C"; -- JSON

-- Each sender, target and set of tags that has had a call.
CREATE TABLE label_sets (
    id BIGINT PRIMARY KEY,
    hash BYTEA NOT NULL UNIQUE,
    labels TEXT COLLATE "C" NOT NULL -- JSON
);

-- For each quarter of an hour: the totals of each combination of label sets, in postcard's format.
CREATE TABLE charges (
    bucket_ms BIGINT NOT NULL,
    part BIGINT NOT NULL,
    cells BYTEA NOT NULL,
    UNIQUE (bucket_ms, part)
);

-- The values that each caller has given each tag in a month. Under the name '' are the tags' names.
CREATE TABLE tag_values (
    month_ms BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (month_ms, caller, name, value)
);

CREATE INDEX tag_names ON tag_values (caller, value) WHERE name = '';

-- The ledger's rows up to this id are not in `charges` yet.
INSERT INTO settings SELECT 'charges_lack_through', id FROM ledger ORDER BY id DESC LIMIT 1;

-- For each quarter of an hour: the requests that ended in an error, and how many are not in `requests`.
CREATE TABLE failures (
    bucket_ms BIGINT NOT NULL,
    caller TEXT COLLATE "C" NOT NULL,
    team TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    skill TEXT COLLATE "C" NOT NULL,
    stage TEXT COLLATE "C" NOT NULL,
    code TEXT COLLATE "C" NOT NULL,
    count BIGINT NOT NULL,
    unlisted BIGINT NOT NULL,
    PRIMARY KEY (bucket_ms, caller, team, agent, skill, stage, code)
);

-- The same for how each agent's requests ended.
CREATE TABLE agent_endings (
    bucket_ms BIGINT NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    ending TEXT COLLATE "C" NOT NULL,
    count BIGINT NOT NULL,
    PRIMARY KEY (bucket_ms, agent, ending)
);

-- The calls that one budget has refused in one window.
CREATE TABLE budget_refusals (
    key TEXT COLLATE "C" PRIMARY KEY,
    count BIGINT NOT NULL,
    last TEXT COLLATE "C" NOT NULL, -- JSON
    expires_ms BIGINT NOT NULL
);
