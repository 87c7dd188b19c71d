//! Copying a live SQLite store into a file.

use std::path::Path;

use anyhow::{Context, ensure};
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::open::SQLITE_FILE;

/// Copies a snapshot of the store as of one commit. A server may write meanwhile.
pub(crate) async fn back_up(folder: &Path, target: &Path) -> anyhow::Result<()> {
    let (source, shown) = (folder.join(SQLITE_FILE), target.display());
    ensure!(source.exists(), "there is no {}; name the server's --data-dir", source.display());
    let parent =
        target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(!target.exists(), "{shown} exists, and is left as it is; name a new file");
    // The file has mode 0600, because it holds the certificate authority's key.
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
