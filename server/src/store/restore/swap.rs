//! Puts one SQLite file in the place of another, which may be damaged or of a newer version.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
};

use anyhow::ensure;
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use crate::store::open::is_damage;

/// Atomic: after a crash at any point, `file` is either the whole old store or the whole new one.
pub(super) async fn swap(new: &Path, file: &Path) -> anyhow::Result<()> {
    empty_log(new).await?;
    // The old write-ahead log may hold commits, and must not be replayed into the new store.
    empty_log(file).await.or_else(|error| {
        if error.downcast_ref().is_some_and(is_damage) { Ok(()) } else { Err(error) }
    })?;
    for ending in ["-wal", "-shm"] {
        let log = beside(file, ending);
        if fs::exists(&log)? {
            fs::remove_file(log)?;
        }
    }
    let old = fs::metadata(file)?;
    fs::set_permissions(new, old.permissions())?;
    // Only root may change a file's owner, and only root needs to.
    let _ = chown(new, Some(old.uid()), Some(old.gid()));
    fs::File::open(new)?.sync_all()?;
    fs::rename(new, file)?;
    Ok(fs::File::open(file.parent().unwrap_or(file))?.sync_all()?)
}

fn beside(file: &Path, ending: &str) -> OsString {
    OsString::from_iter([file.as_os_str(), ending.as_ref()])
}

async fn empty_log(file: &Path) -> anyhow::Result<()> {
    if !fs::exists(beside(file, "-wal"))? {
        return Ok(());
    }
    let mut connection =
        SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(file)).await?;
    let was_busy = sqlx::query_scalar::<_, bool>("PRAGMA wal_checkpoint(TRUNCATE)")
        .fetch_one(&mut connection)
        .await;
    connection.close().await?;
    ensure!(!was_busy?, "another program is using it");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Location, Store, open::SQLITE_FILE};

    #[tokio::test]
    async fn a_swap_that_fails_keeps_what_only_the_old_log_held() {
        let [running, killed] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let open =
            async |folder: &Path| Store::open(&Location::Sqlite(folder.into())).await.unwrap();
        let store = open(running.path()).await;
        store.execute("UPDATE head SET revision = 7", &[]).await.unwrap();
        for name in [SQLITE_FILE.to_owned(), format!("{SQLITE_FILE}-wal")] {
            fs::copy(running.path().join(&name), killed.path().join(&name)).unwrap();
        }
        // No file can be renamed from one file system to another.
        let elsewhere = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        let error = swap(elsewhere.path(), &killed.path().join(SQLITE_FILE)).await.unwrap_err();
        assert!(error.to_string().contains("cross-device"), "{error}");
        assert_eq!(open(killed.path()).await.head().await.unwrap().revision, 7);
    }
}
