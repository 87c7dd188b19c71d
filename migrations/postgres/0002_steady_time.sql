-- `StoreTime`: the time that servers have seen pass, and the least by which their clocks were ahead of it in
-- this half day and the last. The first commit sets `steady_ms`.
ALTER TABLE head ADD COLUMN steady_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN least_lead_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN earlier_least_lead_ms BIGINT NOT NULL DEFAULT 0;
-- `TimeKeeper`: the server whose time the others keep.
ALTER TABLE head ADD COLUMN keeper_server BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN keeper_lead_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN keeper_support BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN keeper_commits BIGINT NOT NULL DEFAULT 0;

-- The last commit of each server that shares the store. One that finds an older commit than its last knows
-- that the database has been put back.
CREATE TABLE servers (
    id BIGINT PRIMARY KEY,
    commits BIGINT NOT NULL,
    steady_ms BIGINT NOT NULL
);

-- After a failed write, a server proves that there is room by filling this, and empties it again.
CREATE TABLE write_probe (
    data BYTEA NOT NULL
);

-- `SharedQueue`: the requests that wait for GPUs at each server, which writes its row again each second.
-- SQLite has one server, and so needs no such table.
CREATE TABLE waiters (
    server BIGINT PRIMARY KEY,
    written TIMESTAMPTZ NOT NULL,
    data BYTEA NOT NULL
);

-- Reports replay the ledger without the many entries of jobs.
CREATE INDEX lasting_records_by_end ON records (until_ms, since_ms) WHERE NOT fleeting;

-- `Job`: one job on one node, as of that node's last seal. `job` is a hash of its id, or of its user if it has
-- none. `last_ms` is its end, or while it runs the node's last tick.
CREATE TABLE jobs (
    node TEXT NOT NULL,
    start_ms BIGINT NOT NULL,
    job BIGINT NOT NULL,
    last_ms BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (node, start_ms, job)
);
CREATE INDEX jobs_by_id ON jobs (job);
CREATE INDEX jobs_by_time ON jobs (last_ms);

-- A `Packed` `SharesRow`: the part of each row of `usage` that each job held.
CREATE TABLE shares (
    span_ms BIGINT NOT NULL,
    start_ms BIGINT NOT NULL,
    node TEXT NOT NULL,
    blocks BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (span_ms, start_ms, node)
);
