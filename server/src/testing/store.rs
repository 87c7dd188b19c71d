//! An empty store with its writer, on either database.

use gpuinv_test_postgres::Database;
use tempfile::TempDir;

use crate::store::{Location, Store, writer::Writer};

/// The store's files or database, which are deleted when this is dropped.
pub(crate) type Place = (TempDir, Option<Database>);

/// Without a database, the store is SQLite.
pub(crate) async fn open_store(database: Option<Database>) -> (Store, Writer, Place) {
    let folder = tempfile::tempdir().unwrap();
    let location = match &database {
        Some(database) => Location::Postgres(database.url()),
        None => Location::Sqlite(folder.path().to_owned()),
    };
    let store = Store::open(&location).await.unwrap();
    let writer = Writer::start(store.clone(), store.load().await.unwrap(), Default::default());
    (store, writer, (folder, database))
}

/// Runs each test with a `World` on SQLite, and with one on PostgreSQL.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::World::new(None).await).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                let Some(database) = super::Database::create() else { return };
                super::$test(super::World::new(Some(database)).await).await;
            }
        )*}
    };
}
pub(crate) use on_both_databases;
