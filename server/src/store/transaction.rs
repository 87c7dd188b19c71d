//! The transaction in which the logs are appended to.

use prost::Message;
use sqlx::{AssertSqlSafe, Postgres, QueryBuilder, Sqlite};

use super::{Either, Head, Store, on_either};
use crate::{
    clock::{StoreTime, TimeKeeper},
    state::Writes,
};

/// Keeps a statement well within both databases' limits on parameters.
const ROWS_PER_INSERT: usize = 500;

/// Ends each version that now has a successor.
const END_SUPERSEDED: &str = "
    UPDATE records SET (until_revision, until_ms) = (
        SELECT next.since_revision, next.since_ms FROM records AS next
        WHERE next.key = records.key AND next.since_revision > records.since_revision
        ORDER BY next.since_revision LIMIT 1)
    WHERE key IN (SELECT key FROM records WHERE since_revision > $1) AND until_revision IS NULL
        AND EXISTS (SELECT 1 FROM records AS next
            WHERE next.key = records.key AND next.since_revision > records.since_revision)";

/// A server that is cut off in the middle of a write must not keep the others from writing.
const BEGIN_ON_POSTGRES: &str = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '15s'";

const TIME_COLUMNS: &str = "steady_ms, least_lead_ms, earlier_least_lead_ms, \
    keeper_server, keeper_lead_ms, keeper_support, keeper_commits";

/// Holds the lock on `head`, so that no other server writes to either log.
pub(crate) struct Transaction {
    pub(super) inner:
        Either<sqlx::Transaction<'static, Sqlite>, sqlx::Transaction<'static, Postgres>>,
    pub(super) head: Head,
    /// Read with the lock, and written back by `commit`.
    pub time: StoreTime,
}

impl Store {
    pub(crate) async fn lock(&self) -> sqlx::Result<Transaction> {
        let (mut inner, lock) = match &self.writer {
            Either::Sqlite(pool) => (Either::Sqlite(pool.begin_with("BEGIN IMMEDIATE").await?), ""),
            Either::Postgres(pool) => {
                (Either::Postgres(pool.begin_with(BEGIN_ON_POSTGRES).await?), "FOR UPDATE")
            }
        };
        let sql = format!("SELECT epoch, revision, position, {TIME_COLUMNS} FROM head {lock}");
        let (
            epoch,
            revision,
            position,
            steady_ms,
            least_lead_ms,
            earlier_least_lead_ms,
            server,
            lead_ms,
            support,
            commits,
        ) = on_either!(&mut inner, |tx| sqlx::query_as(AssertSqlSafe(sql))
            .fetch_one(&mut **tx)
            .await)?;
        let keeper = TimeKeeper { server, lead_ms, support, commits };
        Ok(Transaction {
            inner,
            head: Head::from_row((epoch, revision, position)),
            time: StoreTime { steady_ms, least_lead_ms, earlier_least_lead_ms, keeper },
        })
    }
}

/// Inserts `rows`, whose values `bind` lists, in as few statements as possible.
macro_rules! insert {
    ($tx:ident, $start:expr, $rows:expr, |$row:pat_param| [$($value:expr),*] $(, $end:expr)?) => {
        for chunk in $rows.chunks(ROWS_PER_INSERT) {
            let mut sql = QueryBuilder::<Db>::new($start);
            sql.push_values(chunk, |mut values, $row| {
                $(values.push_bind($value);)*
            });
            $(sql.push($end);)?
            sql.build().persistent(chunk.len() == 1).execute(&mut *$tx).await?;
        }
    };
}

impl Transaction {
    /// Commits what was written outside the two logs.
    pub(crate) async fn finish(self) -> sqlx::Result<()> {
        on_either!(self.inner, |tx| tx.commit().await)
    }

    pub(crate) async fn commit(mut self, writes: Writes) -> anyhow::Result<()> {
        let Writes {
            revision,
            position,
            records,
            events,
            journal,
            checkpoints,
            blocks,
            rollups,
            usage,
            shares,
            jobs,
            freed_names,
            ..
        } = writes;
        for node in freed_names {
            self.free_name(&node).await?;
        }
        self.add("rollups", rollups).await?;
        self.add("usage", usage).await?;
        self.add("shares", shares).await?;
        let (records, jobs) = (Vec::from_iter(records), Vec::from_iter(jobs));
        let by_revision = events.chunk_by(|a, b| a.revision == b.revision);
        let events: Vec<_> = by_revision.flat_map(|events| (0i64..).zip(events)).collect();
        on_either!(self.inner, |mut tx| {
            insert!(
                tx,
                "INSERT INTO records (key, since_revision, until_revision, since_ms, until_ms, fleeting, data) ",
                records,
                |((key, revision), row)| [
                    key,
                    *revision as i64,
                    row.removed.then_some(*revision as i64),
                    row.observed_ms,
                    row.removed.then_some(row.observed_ms),
                    row.fleeting,
                    &row.data
                ]
            );
            if !records.is_empty() {
                sqlx::query(END_SUPERSEDED)
                    .bind(self.head.revision as i64)
                    .execute(&mut *tx)
                    .await?;
            }
            insert!(
                tx,
                "INSERT INTO events (revision, ordinal, time_ms, kind, node, data) ",
                events,
                |(ordinal, event)| [
                    event.revision as i64,
                    ordinal,
                    event.time_ms,
                    i64::from(event.kind),
                    &event.node,
                    event.encode_to_vec()
                ]
            );
            insert!(tx, "INSERT INTO journal (position, data) ", journal.as_slice(), |data| [
                position as i64,
                data
            ]);
            insert!(
                tx,
                "INSERT INTO checkpoints (node, data) ",
                checkpoints,
                |(node, data)| [node, data],
                " ON CONFLICT (node) DO UPDATE SET data = excluded.data"
            );
            insert!(tx, "INSERT INTO blocks (node, first_ms, number, data) ", blocks, |block| [
                &block.node,
                block.first_ms,
                block.number as i64,
                &block.data
            ]);
            insert!(
                tx,
                "INSERT INTO jobs (node, start_ms, job, last_ms, data) ",
                jobs,
                |((node, start_ms, key), (last_ms, data))| [node, start_ms, key, last_ms, data],
                " ON CONFLICT (node, start_ms, job) DO UPDATE SET last_ms = excluded.last_ms, data = excluded.data"
            );
            let sql = format!(
                "UPDATE head SET (revision, position, {TIME_COLUMNS}) = ($1, $2, $3, $4, $5, $6, $7, $8, $9)"
            );
            let StoreTime { steady_ms, least_lead_ms, earlier_least_lead_ms, keeper } = self.time;
            let TimeKeeper { server, lead_ms, support, commits } = keeper;
            let values = [
                revision as i64,
                position as i64,
                steady_ms,
                least_lead_ms,
                earlier_least_lead_ms,
                server,
                lead_ms,
                support,
                commits,
            ];
            let update = values
                .iter()
                .fold(sqlx::query(AssertSqlSafe(sql)), |query, value| query.bind(value));
            update.execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
    }
}
