//! Opening a store, and bringing its schema up to date.

use std::{
    fmt,
    fs::{DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{anyhow, bail};
use sqlx::{
    Connection, PgConnection,
    migrate::MigrateError,
    postgres::{PgConnectOptions, PgPoolOptions},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::time::timeout;

use super::{Pool, Store};

pub(super) const SQLITE_FILE: &str = "gpuinv.sqlite";
const READERS: u32 = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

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
        Ok(Self { _lock: lock, ..Self::open_beside_server(location).await? })
    }

    /// For a short errand that touches neither log.
    pub(crate) async fn open_beside_server(location: &Location) -> anyhow::Result<Self> {
        let store = match location {
            Location::Sqlite(folder) => sqlite(folder).await?,
            Location::Postgres(url) => postgres(url, location).await?,
        };
        let migrated = match &store.writer {
            Pool::Sqlite(pool) => gpuinv_migrations::SQLITE.run(pool).await,
            Pool::Postgres(pool) => gpuinv_migrations::POSTGRES.run(pool).await,
        };
        match migrated {
            Ok(()) => Ok(store),
            Err(MigrateError::VersionMissing(version)) => bail!(
                "{location} was written by a newer gpuinv (schema {version}), and is untouched; \
                 upgrade this server, or restore a backup from before the upgrade"
            ),
            Err(error) => bail!(
                "cannot set up {location}: {error}; give gpuinv a database of its own that it may write"
            ),
        }
    }
}

/// Makes a private folder, if there is none, and then something in it.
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
    // It will hold the authority's key. SQLite gives its other files the same mode.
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
        anyhow!(
            "cannot open {}: {error}; restore it with --replace, or name another folder with --data-dir",
            file.display()
        )
    })?;
    let readers = pool(READERS).connect_lazy_with(options.pragma("query_only", "on"));
    Ok(Store { writer: Pool::Sqlite(writer), readers: Pool::Sqlite(readers), _lock: None })
}

async fn postgres(url: &str, location: &Location) -> anyhow::Result<Store> {
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let Some(options) = url.parse::<PgConnectOptions>().ok().filter(|_| is_postgres) else {
        bail!(
            "write --database as postgres://USER:PASSWORD@HOST/DATABASE; for SQLite, give --data-dir instead"
        );
    };
    // A server that is cut off in the middle of a write must not keep the others from writing.
    let options = options
        .application_name("gpuinv")
        .options([("idle_in_transaction_session_timeout", "20s")]);
    // A pool would retry in silence, and then tell only that time ran out.
    let cause = match timeout(CONNECT_TIMEOUT, PgConnection::connect_with(&options)).await {
        Ok(Ok(connection)) => connection.close().await.err().map(|error| error.to_string()),
        Ok(Err(error)) => Some(anyhow!(error).root_cause().to_string()),
        Err(_) => Some("it does not answer".to_owned()),
    };
    if let Some(cause) = cause {
        bail!(
            "cannot connect to {location}: {cause}; check --database, and that PostgreSQL runs there"
        );
    }
    let pool = |size| {
        let pool = PgPoolOptions::new().max_connections(size).acquire_timeout(CONNECT_TIMEOUT);
        Pool::Postgres(pool.connect_lazy_with(options.clone()))
    };
    Ok(Store { writer: pool(1), readers: pool(READERS), _lock: None })
}
