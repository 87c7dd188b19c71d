//! A PostgreSQL server of one test's own, which the test may crash.

use std::{
    env, fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use gpuinv_drivers::{skip, wait_until};
use tempfile::TempDir;

const NOBODY: u32 = 65_534;

pub struct Cluster {
    programs: PathBuf,
    folder: TempDir,
    /// PostgreSQL refuses to run as root.
    other_user: Option<u32>,
    pub port: u16,
}

impl Cluster {
    /// `None`, after saying that the test is skipped, when PostgreSQL's server is not installed.
    pub fn start() -> Option<Self> {
        let debian = fs::read_dir("/usr/lib/postgresql")
            .into_iter()
            .flatten()
            .flatten()
            .map(|version| version.path().join("bin"));
        let path = env::var_os("PATH").unwrap_or_default();
        // The other programs are beside the real one, and not always beside a link to it.
        let initdb = env::split_paths(&path)
            .chain(debian)
            .find_map(|folder| folder.join("initdb").canonicalize().ok());
        let Some(programs) = initdb.and_then(|initdb| Some(initdb.parent()?.to_owned())) else {
            skip("PostgreSQL's initdb");
            return None;
        };
        let folder = TempDir::new().unwrap();
        // Only root may give a folder away.
        let other_user = chown(folder.path(), Some(NOBODY), Some(NOBODY)).ok().map(|()| NOBODY);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster = Self { programs, folder, other_user, port };
        assert!(
            cluster.run(
                "initdb",
                &["--no-sync", "--auth=trust", "--username=gpuinv", "--wal-segsize=1"]
            )
        );
        cluster.restart();
        Some(cluster)
    }

    /// It stops with no checkpoint, and must recover from its log.
    pub fn crash(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }

    /// Does nothing if it runs.
    pub fn restart(&self) {
        let options = format!(
            "-c port={} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c wal_keep_size=32",
            self.port
        );
        wait_until("PostgreSQL to start", || {
            self.run("pg_ctl", &["status"]) || self.run("pg_ctl", &["start", "-o", &options])
        });
    }

    pub fn url(&self) -> String {
        format!("postgres://gpuinv@127.0.0.1:{}/postgres", self.port)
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
        let copy = self.folder.path().join("standby");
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
        let [data, copy] = ["data", "standby"].map(|name| self.folder.path().join(name));
        fs::remove_dir_all(&data).unwrap();
        fs::rename(copy, data).unwrap();
        self.restart();
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(self.programs.join(program));
        command
            .args(arguments)
            .env("PGDATA", self.folder.path().join("data"))
            .current_dir("/")
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if let Some(user) = self.other_user {
            command.uid(user).gid(user);
        }
        command.status().unwrap().success()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}
