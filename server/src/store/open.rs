//! Opening a store, and bringing its schema up to date.

use std::{
    fmt,
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{anyhow, bail};
use sqlx::{
    migrate::MigrateError,
    postgres::PgConnectOptions,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Pool, Store, on_either, postgres};

pub(super) const SQLITE_FILE: &str = "gpuinv.sqlite";
pub(super) const READERS: u32 = 4;
const SQLITE_CORRUPT: i32 = 11;
const SQLITE_NOTADB: i32 = 26;

#[derive(Clone)]
pub(crate) enum Location {
    /// A folder.
    Sqlite(PathBuf),
    /// A URL, which may hold a password.
    Postgres(String),
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(folder) => folder.join(SQLITE_FILE).display().fmt(f),
            Self::Postgres(url) => match url.parse::<PgConnectOptions>() {
                Ok(options) => {
                    let database = options.get_database().unwrap_or(options.get_username());
                    write!(
                        f,
                        "PostgreSQL database {database} at {}:{}",
                        options.get_host(),
                        options.get_port()
                    )
                }
                Err(_) => f.write_str("the PostgreSQL database"),
            },
        }
    }
}

impl Store {
    pub(crate) async fn open(location: &Location) -> anyhow::Result<Self> {
        let lock = match location {
            Location::Sqlite(folder) => Some(Arc::new(claim(folder)?)),
            Location::Postgres(_) => None,
        };
        Ok(Self { _lock: lock, ..Self::connect(location).await?.migrate(location).await? })
    }

    /// Opens a store for a short command that writes to neither log. It never migrates under a running server.
    pub(crate) async fn open_beside_server(location: &Location) -> anyhow::Result<Self> {
        let store = Self::connect(location).await?;
        let _lock = match location {
            Location::Sqlite(folder) if store.is_outdated().await => {
                Some(claim(folder).map_err(|_| older_server(location))?)
            }
            _ => None,
        };
        store.migrate(location).await
    }

    pub(super) async fn connect(location: &Location) -> anyhow::Result<Self> {
        match location {
            Location::Sqlite(folder) => sqlite(folder).await,
            Location::Postgres(url) => postgres::connect(url, location).await,
        }
    }

    /// Whether the store has an older version's schema.
    async fn is_outdated(&self) -> bool {
        let sql = "SELECT max(version) FROM _sqlx_migrations";
        let version = on_either!(&self.writer, |pool| sqlx::query_scalar::<_, i64>(sql)
            .fetch_one(pool)
            .await);
        version.is_ok_and(|version| version < schema_version())
    }

    pub(super) async fn migrate(self, location: &Location) -> anyhow::Result<Self> {
        let migrated = match &self.writer {
            Pool::Sqlite(pool) => gpuinv_migrations::SQLITE.run(pool).await,
            Pool::Postgres(pool) => {
                if self.is_outdated().await && postgres::has_other_version(pool).await? {
                    return Err(older_server(location));
                }
                gpuinv_migrations::POSTGRES.run(pool).await
            }
        };
        match migrated {
            Ok(()) => Ok(self),
            Err(MigrateError::VersionMissing(version)) => bail!(
                "{location} was written by a newer gpuinv (schema {version}), and is untouched; \
                 upgrade this server, or restore a backup from before the upgrade"
            ),
            Err(MigrateError::VersionMismatch(version)) => bail!(
                "{location} has schema {version} of an unreleased gpuinv, and is untouched; \
                 use that build, or restore a backup that a release wrote"
            ),
            Err(error) => bail!(
                "cannot set up {location}: {error}; give gpuinv a database of its own that it may write"
            ),
        }
    }
}

pub(super) fn schema_version() -> i64 {
    gpuinv_migrations::SQLITE.iter().map(|migration| migration.version).max().unwrap_or(0)
}

fn older_server(location: &Location) -> anyhow::Error {
    anyhow!(
        "an older gpuinv server is using {location}, which is untouched; stop it before this version upgrades the store"
    )
}

/// Creates a private folder if it is missing, and then a file or folder in it.
pub(super) fn create_in<T>(
    folder: &Path,
    create: impl FnOnce() -> io::Result<T>,
) -> anyhow::Result<T> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.and_then(|()| create()).map_err(|error| {
        anyhow!(
            "cannot write to {}: {error}; name another folder with --data-dir",
            folder.display()
        )
    })
}

pub(super) fn claim(folder: &Path) -> anyhow::Result<File> {
    let shown = folder.display();
    let lock = create_in(folder, || File::create(folder.join("server.lock")))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another server is using {shown}; stop it, or give this one its own --data-dir");
    }
    // The file will hold the certificate authority's key. SQLite gives its other files the same mode.
    let file = File::options().append(true).create(true).mode(0o600).open(folder.join(SQLITE_FILE));
    file.map_err(|error| {
        anyhow!("cannot write {SQLITE_FILE} in {shown}: {error}; make it this user's, or name another --data-dir")
    })?;
    Ok(lock)
}

async fn sqlite(folder: &Path) -> anyhow::Result<Store> {
    let file = folder.join(SQLITE_FILE);
    let options = SqliteConnectOptions::new()
        .filename(&file)
        .journal_mode(SqliteJournalMode::Wal)
        // An acknowledgement must outlast a power cut.
        .synchronous(SqliteSynchronous::Full)
        .pragma("journal_size_limit", (64 << 20).to_string());
    let pool = |size| SqlitePoolOptions::new().max_connections(size).test_before_acquire(false);
    let writer = pool(1).connect_with(options.clone()).await.map_err(|error| {
        let remedy = match is_damage(&error) {
            true => "restore it with --replace, or name another folder with --data-dir",
            false => "check that its disk has room and can be written",
        };
        anyhow!("cannot open {}: {error}; {remedy}", file.display())
    })?;
    let readers = pool(READERS).connect_lazy_with(options.pragma("query_only", "on"));
    Ok(Store {
        writer: Pool::Sqlite(writer),
        readers: Pool::Sqlite(readers),
        _lock: None,
        last_failure: Default::default(),
    })
}

pub(super) fn is_damage(error: &sqlx::Error) -> bool {
    let error = error.as_database_error();
    let code = error.and_then(|error| error.code()?.parse::<i32>().ok());
    // The low byte is SQLite's primary result code.
    matches!(code.map(|code| code & 0xff), Some(SQLITE_CORRUPT | SQLITE_NOTADB))
}
