//! Connecting to PostgreSQL, and dropping broken connections.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail, ensure};
use sqlx::{
    Connection, PgConnection, PgPool, Row,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::time::timeout;

use super::{
    Location, Pool, Store,
    open::{READERS, schema_version},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, because agents and clients move to another server only after a write has failed.
const WRITER_CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Writes are serialized by the `head` row. The spare connections serve while one is deleting, or is dead.
const WRITERS: u32 = 3;

/// When a write last failed.
#[derive(Clone, Default)]
pub(super) struct LastFailure(Arc<Mutex<Option<Instant>>>);

impl LastFailure {
    pub(super) fn set_now(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
    }

    fn is_within(&self, age: Duration) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_some_and(|at| at.elapsed() < age)
    }
}

pub(super) async fn connect(url: &str, location: &Location) -> anyhow::Result<Store> {
    let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
    let Some(options) = url.parse::<PgConnectOptions>().ok().filter(|_| is_postgres) else {
        bail!(
            "write --database as postgres://USER@HOST/DATABASE; for SQLite, give --data-dir instead"
        );
    };
    // PgBouncer refuses `extra_float_digits`, and no column holds a float.
    let options = options.application_name(&application_name()).extra_float_digits(None);
    // Connect once directly: a pool would retry, and then report only a timeout.
    let cause = match timeout(CONNECT_TIMEOUT, keeps_sessions(&options)).await {
        Ok(kept) => kept.map_err(|error| anyhow!(error).root_cause().to_string()),
        Err(_) => Err("it does not answer".to_owned()),
    };
    let kept = cause.map_err(|cause| {
        anyhow!("cannot connect to {location}: {cause}; check --database, and that PostgreSQL runs there")
    })?;
    ensure!(
        kept,
        "{location} is behind a pooler, such as PgBouncer, that shares sessions between clients; \
         set its pool_mode to session, or connect to PostgreSQL itself"
    );
    let last_failure = LastFailure::default();
    let pool = |size, patience| {
        Pool::Postgres(
            pool_options(size, &last_failure)
                .acquire_timeout(patience)
                .connect_lazy_with(options.clone()),
        )
    };
    Ok(Store {
        writer: pool(WRITERS, WRITER_CONNECT_TIMEOUT),
        readers: pool(READERS, CONNECT_TIMEOUT),
        _lock: None,
        last_failure,
    })
}

/// sqlx pings a connection without a time limit, and a silent one would keep its place in the pool.
fn pool_options(size: u32, last_failure: &LastFailure) -> PgPoolOptions {
    let last_failure = last_failure.clone();
    PgPoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false)
        .after_release(|connection, _| Box::pin(ping(connection)))
        .before_acquire(move |connection, about| {
            let is_distrusted = last_failure.is_within(about.age);
            Box::pin(async move { if is_distrusted { Ok(false) } else { ping(connection).await } })
        })
}

async fn ping(connection: &mut PgConnection) -> sqlx::Result<bool> {
    timeout(PING_TIMEOUT, connection.ping()).await.map_err(io::Error::from)?.map(|()| true)
}

/// Prepared statements and the lock of a migration need a session to stay with its connection.
async fn keeps_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let session = async |connection: &mut PgConnection| {
        sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(connection).await?.try_get::<i32, _>(0)
    };
    let mut first = PgConnection::connect_with(options).await?;
    let mut second = PgConnection::connect_with(options).await?;
    let sessions =
        [session(&mut first).await?, session(&mut second).await?, session(&mut first).await?];
    first.close().await?;
    second.close().await?;
    Ok(sessions[0] != sessions[1] && sessions[0] == sessions[2])
}

fn application_name() -> String {
    format!("gpuinv schema {}", schema_version())
}

/// Whether a server with another schema is connected to the database.
pub(super) async fn has_other_version(pool: &PgPool) -> sqlx::Result<bool> {
    let sql = "
        SELECT EXISTS (SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
            AND application_name ~ '^gpuinv( schema [0-9]+)?$' AND application_name <> $1)";
    sqlx::query_scalar(sql).bind(application_name()).fetch_one(pool).await
}
