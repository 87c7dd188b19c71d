//! All SQL. Each statement is written once and runs on both databases.

mod backup;
mod blocks;
mod epoch;
mod events;
mod jobs;
pub(crate) mod load;
mod open;
pub(crate) mod past;
mod postgres;
mod probe;
pub(crate) mod readiness;
mod restore;
mod retention;
pub(crate) mod statistics;
mod sums;
#[cfg(test)]
mod tests;
mod tokens;
mod transaction;
mod waiters;
mod webhook;
pub(crate) mod writer;

use std::{fs::File, sync::Arc};

pub(crate) use backup::back_up;
pub(crate) use epoch::Receipt;
pub(crate) use events::EventQuery;
pub(crate) use open::Location;
pub(crate) use past::Change;
pub(crate) use restore::restore;
pub(crate) use retention::Retention;
use sqlx::{PgPool, SqlitePool};
pub(crate) use tokens::{Authority, TokenMark};

use crate::state::Fleet;

#[derive(Clone)]
pub(crate) struct Store {
    writer: Pool,
    /// Separate from the writer's pool, so that no query can delay a commit.
    readers: Pool,
    /// Keeps a second server off a SQLite file.
    _lock: Option<Arc<File>>,
    last_failure: postgres::LastFailure,
}

#[derive(Clone)]
enum Either<S, P> {
    Sqlite(S),
    Postgres(P),
}

type Pool = Either<SqlitePool, PgPool>;

/// Expands one body for both databases, in which `Db` is the database's type.
macro_rules! on_either {
    ($either:expr, |$it:pat_param| $body:expr) => {
        match $either {
            $crate::store::Either::Sqlite($it) => {
                #[allow(dead_code)]
                type Db = sqlx::Sqlite;
                $body
            }
            $crate::store::Either::Postgres($it) => {
                #[allow(dead_code)]
                type Db = sqlx::Postgres;
                $body
            }
        }
    };
}
use on_either;

/// The end of both logs: the ledger's revision and the journal's position.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    epoch: u64,
    revision: u64,
    position: u64,
}

impl Head {
    fn from_row((epoch, revision, position): (i64, i64, i64)) -> Self {
        Self { epoch: epoch as u64, revision: revision as u64, position: position as u64 }
    }

    fn from_fleet(fleet: &Fleet) -> Self {
        Self { epoch: fleet.epoch, revision: fleet.ledger.revision, position: fleet.live.position }
    }

    pub(crate) fn has_revised(self, fleet: &Fleet) -> bool {
        self.epoch != fleet.epoch || self.revision > fleet.ledger.revision
    }
}

impl Store {
    /// Whether other servers may write to it too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.writer, Pool::Postgres(_))
    }

    /// Stops the use of all existing connections, since they may be dead or read-only.
    pub(super) fn distrust_connections(&self) {
        self.last_failure.set_now();
    }

    pub(crate) async fn head(&self) -> sqlx::Result<Head> {
        let sql = "SELECT epoch, revision, position FROM head";
        on_either!(&self.readers, |pool| sqlx::query_as(sql).fetch_one(pool).await)
            .map(Head::from_row)
    }

    pub(crate) async fn load(&self) -> anyhow::Result<Fleet> {
        self.lock().await?.load().await
    }

    /// Returns how many rows it changed.
    async fn execute(&self, sql: &'static str, numbers: &[i64]) -> sqlx::Result<u64> {
        on_either!(&self.writer, |pool| {
            let query = numbers.iter().fold(sqlx::query(sql), |query, number| query.bind(number));
            query.execute(pool).await.map(|done| done.rows_affected())
        })
    }

    pub(crate) async fn close(&self) {
        for pool in [&self.readers, &self.writer] {
            on_either!(pool, |pool| pool.close().await);
        }
    }
}
