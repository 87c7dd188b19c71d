-- Times are milliseconds since the Unix epoch. Each `data` is the protobuf message that its comment names.

-- The one row that every write locks first, so that both logs are in commit order.
CREATE TABLE head (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    -- Random, and drawn again by a restore, so that a revision from before it is not taken for one after.
    epoch BIGINT NOT NULL,
    -- The last of `records` and `events`.
    revision BIGINT NOT NULL,
    -- The last of `journal`.
    position BIGINT NOT NULL,
    -- No watch can resume from before this revision: versions were deleted, or the store was restored.
    pruned_revision BIGINT NOT NULL,
    -- The highest `change` of `tokens`.
    token_changes BIGINT NOT NULL
);
INSERT INTO head VALUES (1, random() | 1, 0, 0, 0, 0);

-- The ledger: each `Version` of each record, with the revisions and times between which it held.
-- A key is as `node/gpu01` or `card/7`. A removal is a version that ends where it begins.
CREATE TABLE records (
    key TEXT NOT NULL,
    since_revision BIGINT NOT NULL,
    until_revision BIGINT,
    since_ms BIGINT NOT NULL,
    until_ms BIGINT,
    -- It is deleted some time after it has ended.
    fleeting BOOLEAN NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (key, since_revision)
);
CREATE INDEX records_by_revision ON records (since_revision);
-- A new version ends the current one without reading those before it.
CREATE INDEX current_records ON records (key) WHERE until_revision IS NULL;
CREATE INDEX records_by_end ON records (until_ms, since_ms);
CREATE INDEX fleeting_records_by_end ON records (until_ms) WHERE fleeting;

-- What the ledger's changes mean to people: the API's `Event`, with the number of its `EventKind`.
CREATE TABLE events (
    revision BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    node TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (revision, ordinal)
);
CREATE INDEX events_by_time ON events (time_ms);
CREATE INDEX events_by_node ON events (node, time_ms);
CREATE INDEX events_by_kind ON events (kind, time_ms);

-- The journal: one `JournalRow` for each commit, with the ticks of all nodes.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    data BLOB NOT NULL
);

-- `NodeLive`: all that the journal has said of a node up to some position, so that those rows can go.
CREATE TABLE checkpoints (
    node TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

-- `SealedBlock`: at most an hour of one node's samples. `number` counts a node's blocks.
CREATE TABLE blocks (
    node TEXT NOT NULL,
    first_ms BIGINT NOT NULL,
    number BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (node, first_ms, number)
);
CREATE INDEX blocks_by_time ON blocks (first_ms);

-- A `Packed` `Rollup`: each metric of each of a node's GPUs, summed up over an hour or a day. `blocks` is
-- how many of the node's blocks had been sealed when the row was last added to.
CREATE TABLE rollups (
    node TEXT NOT NULL,
    span_ms BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    blocks BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (node, span_ms, start_ms)
);
CREATE INDEX rollups_by_time ON rollups (span_ms, start_ms);

-- `NodeUsage`: the little of a rollup that reports need, weighted by time, and in the order in which
-- they read it.
CREATE TABLE usage (
    span_ms BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    node TEXT NOT NULL,
    blocks BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (span_ms, start_ms, node)
) WITHOUT ROWID;

-- The revision up to which findings have been posted, and the server that has the job until a time.
CREATE TABLE webhook (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    revision BIGINT NOT NULL,
    server BIGINT NOT NULL,
    until_ms BIGINT NOT NULL
);

-- The API's `TokenInfo`, by the token's SHA-256. `change` counts up, so that each server reads only what
-- is new. `node` is set while the token speaks for that node.
CREATE TABLE tokens (
    hash BLOB PRIMARY KEY,
    node TEXT UNIQUE,
    change BIGINT NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX tokens_by_change ON tokens (change);

-- The certificate authority, as PEM. Each server issues its own certificate from it.
CREATE TABLE authority (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    certificate TEXT NOT NULL,
    key TEXT NOT NULL
);
