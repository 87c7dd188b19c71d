//! Bringing a backup back into a store of either kind.

mod refill;
mod swap;

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use tempfile::TempDir;

use super::{
    Location, Store, on_either,
    open::{SQLITE_FILE, claim, create_in},
};

/// Restores a backup atomically. For PostgreSQL, `scratch` is a folder with room for a copy of the backup.
pub(crate) async fn restore(
    backup: &Path,
    target: &Location,
    scratch: &Path,
    replace: bool,
) -> anyhow::Result<()> {
    let as_it_was = || format!("cannot write {target}, which is as it was");
    match target {
        Location::Sqlite(folder) => {
            let _lock = claim(folder)?;
            // A store that is to be replaced may be damaged or of a newer version, and not open.
            if !replace {
                let store = Store::connect(target).await?.migrate(target).await?;
                let unused = check_unused(&store, target).await;
                store.close().await;
                unused?;
            }
            // The file may be a link to another disk.
            let file = fs::canonicalize(folder.join(SQLITE_FILE))?;
            let (source, copy) = open_copy(backup, file.parent().unwrap_or(folder)).await?;
            let begun = source.begin_epoch().await;
            source.close().await;
            begun.with_context(as_it_was)?;
            let swapped = swap::swap(&copy.path().join(SQLITE_FILE), &file).await;
            swapped.with_context(|| format!("cannot replace {target}"))
        }
        Location::Postgres(_) => {
            let (source, _copy) = open_copy(backup, scratch).await?;
            let store = Store::open(target).await?;
            if !replace {
                check_unused(&store, target).await?;
            }
            let filled = store.fill_from(&source).await;
            store.close().await;
            source.close().await;
            filled.with_context(as_it_was)
        }
    }
}

async fn check_unused(store: &Store, target: &Location) -> anyhow::Result<()> {
    let sql = "SELECT revision + position + token_changes FROM head";
    let writes: i64 =
        on_either!(&store.readers, |pool| sqlx::query_scalar(sql).fetch_one(pool).await)?;
    ensure!(writes == 0, "{target} holds data; add --replace to lose what it holds");
    Ok(())
}

/// Opens a migrated copy of a backup, which may be of an older version. The backup itself is not changed.
async fn open_copy(backup: &Path, scratch: &Path) -> anyhow::Result<(Store, TempDir)> {
    let (shown, scratch_shown) = (backup.display(), scratch.display());
    let mut from = File::open(backup).with_context(|| format!("cannot read {shown}"))?;
    let folder = create_in(scratch, || TempDir::with_prefix_in("restoring-", scratch))?;
    let copy = folder.path().join(SQLITE_FILE);
    let to = File::options().write(true).create_new(true).mode(0o600).open(&copy);
    to.and_then(|mut to| std::io::copy(&mut from, &mut to))
        .with_context(|| format!("cannot copy {shown} into {scratch_shown}"))?;
    let not_a_backup = || format!("{shown} is no whole backup that this version can read");
    check(&copy).await.with_context(not_a_backup)?;
    let store = Store::open(&Location::Sqlite(folder.path().to_owned())).await;
    Ok((store.with_context(not_a_backup)?, folder))
}

async fn check(file: &Path) -> anyhow::Result<()> {
    let mut connection =
        SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(file)).await?;
    // Unlike `quick_check`, this compares each index with its table.
    let verdict: String =
        sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&mut connection).await?;
    ensure!(verdict == "ok", "{verdict}");
    sqlx::query("SELECT epoch FROM head").fetch_one(&mut connection).await?;
    Ok(connection.close().await?)
}
