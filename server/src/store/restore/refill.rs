//! Replaces a store's rows with those of another, in one transaction.

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{AssertSqlSafe, QueryBuilder, Row, sqlite::SqliteRow};

use crate::store::{Pool, Store, on_either};

const ROWS_PER_INSERT: usize = 200;

impl Store {
    /// The tables are read from the source's own schema, so that a new one cannot be forgotten.
    pub(super) async fn fill_from(&self, source: &Store) -> anyhow::Result<()> {
        let Pool::Sqlite(source) = &source.readers else {
            anyhow::bail!("a backup is a SQLite file")
        };
        let tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN ('_sqlx_migrations') AND name NOT LIKE 'sqlite%'";
        let tables: Vec<String> = sqlx::query_scalar(tables).fetch_all(source).await?;
        let mut transaction = self.lock().await?;
        for table in tables {
            let columns: Vec<(String, String)> =
                sqlx::query_as("SELECT name, type FROM pragma_table_info($1)")
                    .bind(&table)
                    .fetch_all(source)
                    .await?;
            let is_plain = |name: &str| {
                name.bytes().all(|letter| letter.is_ascii_lowercase() || letter == b'_')
            };
            ensure!(
                is_plain(&table) && columns.iter().all(|(name, _)| is_plain(name)),
                "it has a table that is not gpuinv's"
            );
            let names =
                columns.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ");
            let rows =
                sqlx::query(AssertSqlSafe(format!("SELECT {names} FROM {table}"))).fetch(source);
            let mut chunks = rows
                .chunks(ROWS_PER_INSERT)
                .map(|chunk| chunk.into_iter().collect::<sqlx::Result<Vec<SqliteRow>>>());
            on_either!(&mut transaction.inner, |tx| {
                sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}")))
                    .execute(&mut **tx)
                    .await?;
                while let Some(chunk) = chunks.try_next().await? {
                    let mut sql =
                        QueryBuilder::<Db>::new(format!("INSERT INTO {table} ({names}) VALUES "));
                    for (number, row) in chunk.iter().enumerate() {
                        let mut values =
                            sql.push(if number == 0 { "(" } else { ", (" }).separated(", ");
                        for (at, (_, kind)) in columns.iter().enumerate() {
                            match kind.as_str() {
                                "TEXT" => values.push_bind(row.try_get::<Option<String>, _>(at)?),
                                "BLOB" => values.push_bind(row.try_get::<Option<Vec<u8>>, _>(at)?),
                                "BOOLEAN" => values.push_bind(row.try_get::<Option<bool>, _>(at)?),
                                _ => values.push_bind(row.try_get::<Option<i64>, _>(at)?),
                            };
                        }
                        sql.push(")");
                    }
                    sql.build().execute(&mut **tx).await?;
                }
            });
        }
        transaction.begin_epoch().await?;
        Ok(transaction.finish().await?)
    }
}
