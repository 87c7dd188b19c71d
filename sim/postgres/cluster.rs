//! A PostgreSQL server of one test's own, which the test may crash.

use std::{fs, process::Stdio};

use gpuinv_drivers::{skip, wait_until};
use gpuinv_initdb::{DataDir, find_programs};

pub struct Cluster {
    data: DataDir,
    pub port: u16,
}

impl Cluster {
    /// `None`, after saying that the test is skipped, when PostgreSQL's server is not installed.
    pub fn start() -> Option<Self> {
        let Some(programs) = find_programs() else {
            skip("PostgreSQL's initdb");
            return None;
        };
        let data = DataDir::create(programs, &["--no-sync", "--wal-segsize=1"]).unwrap();
        let cluster = Self { port: data.port, data };
        cluster.restart();
        Some(cluster)
    }

    /// Stops the server without a checkpoint, so that it must recover from its log.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    /// Does nothing if the server runs.
    pub fn restart(&self) {
        wait_until("PostgreSQL to start", || {
            self.run("pg_ctl", &["status"])
                || self.run("pg_ctl", &["start", "-o", "-c wal_keep_size=32"])
        });
    }

    pub fn url(&self) -> String {
        self.data.url()
    }

    pub fn execute(&self, sql: &str) {
        assert!(self.run("psql", &["--no-psqlrc", "--command", sql, &self.url()]), "{sql}");
    }

    /// Also for the sessions that are open.
    pub fn set_read_only(&self, read_only: bool) {
        self.execute(&format!("ALTER SYSTEM SET default_transaction_read_only = {read_only}"));
        self.execute("SELECT pg_reload_conf()");
    }

    /// Makes a copy that gets no later commit, as a standby that has fallen behind.
    pub fn make_standby(&self) {
        let copy = self.data.path().join("standby");
        let arguments = [
            "--no-sync",
            "--no-manifest",
            "--checkpoint=fast",
            "--wal-method=fetch",
            "--dbname",
            &self.url(),
            "--pgdata",
            copy.to_str().unwrap(),
        ];
        assert!(self.run("pg_basebackup", &arguments));
    }

    /// Crashes the server, and starts the standby in its place.
    pub fn fail_over(&self) {
        self.crash();
        let [data, copy] = ["data", "standby"].map(|name| self.data.path().join(name));
        fs::remove_dir_all(&data).unwrap();
        fs::rename(copy, data).unwrap();
        self.restart();
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = self.data.command(program);
        command.args(arguments).stdout(Stdio::null()).stderr(Stdio::null());
        command.status().unwrap().success()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}
