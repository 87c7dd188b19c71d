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
        let Some(programs) =
            env::split_paths(&path).chain(debian).find(|folder| folder.join("initdb").exists())
        else {
            skip("PostgreSQL's initdb");
            return None;
        };
        let folder = TempDir::new().unwrap();
        // Only root may give a folder away.
        let other_user = chown(folder.path(), Some(NOBODY), Some(NOBODY)).ok().map(|()| NOBODY);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster = Self { programs, folder, other_user, port };
        assert!(cluster.run("initdb", &["--no-sync", "--auth=trust", "--username=gpuinv"]));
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
            "-c port={} -c listen_addresses=127.0.0.1 -c unix_socket_directories=",
            self.port
        );
        wait_until("PostgreSQL to start", || {
            self.run("pg_ctl", &["status"]) || self.run("pg_ctl", &["start", "-o", &options])
        });
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        let mut command = Command::new(self.programs.join(program));
        command
            .args(arguments)
            .env("PGDATA", self.folder.path())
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
