//! All SQL. Each statement is written once and runs on both databases.

mod blocks;
mod fold;
mod open;
#[cfg(test)]
mod tests;
mod transaction;

use std::{fs::File, sync::Arc};

pub(crate) use open::Location;
use sqlx::{PgPool, SqlitePool};

use crate::fleet::Fleet;

#[derive(Clone)]
pub(crate) struct Store {
    writer: Pool,
    /// Apart from the writer's connection, so that no query can keep it waiting.
    readers: Pool,
    /// Keeps a second server off a SQLite file.
    _lock: Option<Arc<File>>,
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

/// Where both logs end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Head {
    revision: u64,
    position: u64,
}

impl Head {
    fn from_row((revision, position): (i64, i64)) -> Self {
        Self { revision: revision as u64, position: position as u64 }
    }

    fn of(fleet: &Fleet) -> Self {
        Self { revision: fleet.ledger.revision, position: fleet.live.position }
    }

    pub(crate) fn is_ahead_of(self, fleet: &Fleet) -> bool {
        self.revision > fleet.ledger.revision || self.position > fleet.live.position
    }
}

impl Store {
    pub(crate) async fn head(&self) -> sqlx::Result<Head> {
        let sql = "SELECT revision, position FROM head";
        on_either!(&self.readers, |pool| sqlx::query_as(sql).fetch_one(pool).await)
            .map(Head::from_row)
    }

    pub(crate) async fn load(&self) -> anyhow::Result<Fleet> {
        self.lock().await?.load().await
    }

    /// Deletes the rows before `position`.
    pub(crate) async fn trim_journal(&self, position: u64) -> sqlx::Result<()> {
        let sql = "DELETE FROM journal WHERE position < $1";
        on_either!(&self.writer, |pool| sqlx::query(sql)
            .bind(position as i64)
            .execute(pool)
            .await
            .map(drop))
    }

    pub(crate) async fn close(&self) {
        for pool in [&self.readers, &self.writer] {
            on_either!(pool, |pool| pool.close().await);
        }
    }
}
