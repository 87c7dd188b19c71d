-- Times are milliseconds since the Unix epoch. Each `data` is a protobuf message.

-- The one row that every write locks first, so that both logs are in commit order.
CREATE TABLE head (
    id BIGINT PRIMARY KEY CHECK (id = 1),
    revision BIGINT NOT NULL,
    position BIGINT NOT NULL
);
INSERT INTO head VALUES (1, 0, 0);

-- The ledger: each version of each record, with the revisions and times between which it held.
CREATE TABLE records (
    key TEXT NOT NULL,
    since_revision BIGINT NOT NULL,
    until_revision BIGINT,
    since_ms BIGINT NOT NULL,
    until_ms BIGINT,
    data BLOB NOT NULL,
    PRIMARY KEY (key, since_revision)
);
CREATE INDEX records_by_revision ON records (since_revision);
CREATE INDEX records_by_end ON records (until_ms);

-- What the ledger's changes mean to people.
CREATE TABLE events (
    revision BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    time_ms BIGINT NOT NULL,
    kind BIGINT NOT NULL,
    node TEXT NOT NULL,
    card BIGINT,
    data BLOB NOT NULL,
    PRIMARY KEY (revision, ordinal)
);
CREATE INDEX events_by_time ON events (time_ms);
CREATE INDEX events_by_node ON events (node, revision);
CREATE INDEX events_by_card ON events (card, revision);

-- The journal: one row for each commit, with the ticks of all nodes.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    data BLOB NOT NULL
);

-- All that the journal has said of a node up to some position, so that those rows can go.
CREATE TABLE checkpoints (
    node TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

-- Sealed samples: at most an hour of one node in each row. `number` counts a node's blocks.
CREATE TABLE blocks (
    node TEXT NOT NULL,
    first_ms BIGINT NOT NULL,
    number BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (node, first_ms, number)
);
CREATE INDEX blocks_by_time ON blocks (first_ms);
