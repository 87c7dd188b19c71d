//! Copying a live SQLite store into a file, and such a file into a store of either kind.

use std::{
    fs,
    os::unix::fs::{MetadataExt, OpenOptionsExt, chown},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{
    AssertSqlSafe, Connection, QueryBuilder, Row, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteRow},
};

use super::{
    Location, Pool, Store, on_either,
    open::{SQLITE_FILE, claim},
};

const ROWS_PER_INSERT: usize = 200;

/// It may run while a server writes, and gives the store as it was at one commit.
pub(crate) async fn back_up(folder: &Path, target: &Path) -> anyhow::Result<()> {
    let (source, shown) = (folder.join(SQLITE_FILE), target.display());
    ensure!(source.exists(), "there is no {}; name the server's --data-dir", source.display());
    let parent =
        target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(!target.exists(), "{shown} exists, and is left as it is; name a new file");
    // Made with mode 0600, for it holds the authority's key.
    let unfinished =
        tempfile::NamedTempFile::new_in(parent).with_context(|| format!("cannot write {shown}"))?;
    let mut connection = SqliteConnection::connect_with(
        &SqliteConnectOptions::new().filename(&source).read_only(true),
    )
    .await?;
    let path = std::path::absolute(unfinished.path())?;
    let path = path.to_str().context("the backup's path must be UTF-8")?;
    sqlx::query("VACUUM INTO $1")
        .bind(path)
        .execute(&mut connection)
        .await
        .with_context(|| format!("cannot write {shown}"))?;
    unfinished.as_file().sync_all()?;
    unfinished.persist_noclobber(target).with_context(|| format!("cannot write {shown}"))?;
    Ok(connection.close().await?)
}

/// All or nothing. `scratch` is a folder with room for a copy of the backup.
pub(crate) async fn restore(
    backup: &Path,
    target: &Location,
    scratch: &Path,
    replace: bool,
) -> anyhow::Result<()> {
    // The backup may be of an older version. A copy of it is brought up to date, and it stays as it is.
    let folder = fs::create_dir_all(scratch).and_then(|()| tempfile::tempdir_in(scratch));
    let folder = folder.map_err(|error| {
        anyhow!(
            "cannot write to {}: {error}; name another folder with --data-dir",
            scratch.display()
        )
    })?;
    let copy = folder.path().join(SQLITE_FILE);
    let create = || fs::File::options().write(true).create_new(true).mode(0o600).open(&copy);
    let copied =
        fs::File::open(backup).and_then(|mut from| std::io::copy(&mut from, &mut create()?));
    copied.with_context(|| format!("cannot read {}", backup.display()))?;
    let not_a_backup =
        || format!("{} is no whole backup that this version can read", backup.display());
    check(&copy).await.with_context(not_a_backup)?;
    let source = Store::open(&Location::Sqlite(folder.path().to_owned()))
        .await
        .with_context(not_a_backup)?;
    match target {
        Location::Sqlite(folder) => {
            let _lock = claim(folder)?;
            check_may_lose(target, replace).await?;
            take_its_place(source, &copy, folder).await
        }
        Location::Postgres(_) => {
            check_may_lose(target, replace).await?;
            refill(target, source).await
        }
    }
}

/// With `replace` the store is not even opened, since it may be damaged or of a newer version.
async fn check_may_lose(target: &Location, replace: bool) -> anyhow::Result<()> {
    if !replace {
        let store = Store::open_beside_server(target).await?;
        let is_unused = store.is_unused().await;
        store.close().await;
        ensure!(is_unused?, "{target} holds data; add --replace to lose what it holds");
    }
    Ok(())
}

async fn refill(target: &Location, source: Store) -> anyhow::Result<()> {
    let store = Store::open(target).await?;
    let filled = store.fill_from(&source).await;
    store.close().await;
    source.close().await;
    filled.with_context(|| format!("cannot write {target}, which is as it was"))
}

/// Moves `source`, whose file is `copy`, over the store in `folder`.
async fn take_its_place(source: Store, copy: &Path, folder: &Path) -> anyhow::Result<()> {
    let file = folder.join(SQLITE_FILE);
    source.begin_epoch().await?;
    // Only the file moves, so its log must hold nothing.
    source.execute("PRAGMA wal_checkpoint(TRUNCATE)", &[]).await?;
    source.close().await;
    let swap = || {
        let old = fs::metadata(&file)?;
        // Only root may give a file away, and only root needs to.
        let _ = chown(copy, Some(old.uid()), Some(old.gid()));
        // The old store's log would be replayed into the new one.
        for ending in ["wal", "shm"] {
            let log = folder.join(format!("{SQLITE_FILE}-{ending}"));
            if log.exists() {
                fs::remove_file(log)?;
            }
        }
        fs::rename(copy, &file)?;
        fs::File::open(folder)?.sync_all()
    };
    swap().with_context(|| format!("cannot replace {}", file.display()))
}

async fn check(file: &Path) -> anyhow::Result<()> {
    let mut connection =
        SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(file)).await?;
    let verdict: String =
        sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
    ensure!(verdict == "ok", "{verdict}");
    sqlx::query("SELECT epoch FROM head").fetch_one(&mut connection).await?;
    Ok(connection.close().await?)
}

impl Store {
    async fn is_unused(&self) -> sqlx::Result<bool> {
        let sql = "SELECT revision + position + token_changes FROM head";
        on_either!(&self.readers, |pool| sqlx::query_scalar::<_, i64>(sql).fetch_one(pool).await)
            .map(|writes| writes == 0)
    }

    /// The tables are read from the source's own schema, so that a new one cannot be forgotten.
    async fn fill_from(&self, source: &Store) -> anyhow::Result<()> {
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
