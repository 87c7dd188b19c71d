//! What a store takes on disk. This is the one place outside the server that knows its tables.

use sqlx::{Connection, PgConnection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::{Figures, http::sum_of, site::Site};

pub(super) const SQLITE_FILE: &str = "gpuinv.sqlite";

/// Bytes a value, of what the running servers have sealed. Nothing if they have sealed nothing.
pub(super) async fn measure(site: &Site) -> anyhow::Result<Figures> {
    let metrics = site.metrics().await?;
    let [values, bytes] =
        ["values", "bytes"].map(|what| sum_of(&metrics, &format!("gpuinv_sealed_{what}_total")));
    let sums = table_bytes(site, "rollups").await? + table_bytes(site, "usage").await?;
    let index = table_bytes(site, "blocks").await? - bytes;
    let sizes = [("sample_bytes", bytes), ("rollup_bytes", sums), ("index_bytes", index)];
    Ok(sizes
        .into_iter()
        .filter(|_| values > 0.0)
        .map(|(name, bytes)| (name, bytes / values))
        .collect())
}

/// With its indexes, and the unused room in its pages.
pub(super) async fn table_bytes(site: &Site, table: &str) -> sqlx::Result<f64> {
    let bytes: i64 = match &site.postgres {
        Some(postgres) => {
            let query = sqlx::query_scalar("SELECT pg_total_relation_size($1::regclass)");
            query.bind(table).fetch_one(&mut PgConnection::connect(&postgres.url).await?).await?
        }
        None => {
            let sql = "SELECT sum(pgsize) FROM dbstat WHERE name IN (SELECT name FROM sqlite_schema WHERE tbl_name = $1)";
            sqlx::query_scalar(sql).bind(table).fetch_one(&mut sqlite(site).await?).await?
        }
    };
    Ok(bytes as f64)
}

pub(super) async fn has_blocks(site: &Site) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT EXISTS (SELECT 1 FROM blocks)")
        .fetch_one(&mut sqlite(site).await?)
        .await
}

pub(super) async fn ledger_entries(site: &Site) -> sqlx::Result<i64> {
    sqlx::query_scalar("SELECT count(*) FROM records").fetch_one(&mut sqlite(site).await?).await
}

async fn sqlite(site: &Site) -> sqlx::Result<SqliteConnection> {
    let options = SqliteConnectOptions::new().filename(site.path(SQLITE_FILE)).read_only(true);
    SqliteConnection::connect_with(&options).await
}
