//! An empty PostgreSQL database for one test, on the server that `TEST_POSTGRES_URL` names.
#![allow(clippy::unwrap_used)]

mod cluster;

use std::{env, process::Command};

pub use cluster::Cluster;
use gpuinv_drivers::{has_program, skip};

/// It is dropped with this value.
pub struct Database {
    admin_url: String,
    name: String,
}

impl Database {
    /// `None`, after saying that the test is skipped, when there is no PostgreSQL to use.
    pub fn create() -> Option<Self> {
        let Ok(admin_url) = env::var("TEST_POSTGRES_URL") else {
            skip("a PostgreSQL server (TEST_POSTGRES_URL)");
            return None;
        };
        has_program("psql").then(|| {
            let database =
                Self { admin_url, name: format!("gpuinv_test_{:016x}", fastrand::u64(..)) };
            let created = database.administer(&format!("CREATE DATABASE {}", database.name));
            assert!(created, "cannot create a database at TEST_POSTGRES_URL");
            database
        })
    }

    pub fn url(&self) -> String {
        let joint = if self.admin_url.contains('?') { '&' } else { '?' };
        format!("{}{joint}dbname={}", self.admin_url, self.name)
    }

    /// Cuts every connection and refuses new ones, or lets them in again.
    pub fn set_reachable(&self, reachable: bool) {
        let name = &self.name;
        assert!(self.administer(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS {reachable}")));
        let cut = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"
        );
        assert!(reachable || self.administer(&cut));
    }

    fn administer(&self, sql: &str) -> bool {
        let psql =
            Command::new("psql").args(["--no-psqlrc", "--command", sql, &self.admin_url]).output();
        psql.is_ok_and(|psql| psql.status.success())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.administer(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.name));
    }
}
