//! A PostgreSQL server of the benchmark's own, with its default settings, so that its cost can be counted.

use std::{
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, ensure};
use rustix::process::Signal;
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::process::{Process, free_port};

const NOBODY: u32 = 65_534;

pub(super) struct Postgres {
    pub process: Process,
    pub url: String,
    _folder: TempDir,
}

impl Postgres {
    pub(super) async fn start() -> anyhow::Result<Self> {
        let programs = Command::new("pg_config").arg("--bindir").output()?.stdout;
        let programs = PathBuf::from(String::from_utf8(programs)?.trim());
        let (folder, port) = (TempDir::new()?, free_port()?);
        // PostgreSQL refuses to run as root, and only root may give a folder away.
        let as_nobody = chown(folder.path(), Some(NOBODY), Some(NOBODY)).is_ok();
        let command = |name| {
            let mut command = Command::new(programs.join(name));
            command.env("PGDATA", folder.path().join("data")).current_dir("/");
            if as_nobody {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let made = command("initdb").args(["--auth=trust", "--username=gpuinv"]).output();
        let made = made.context("cannot run initdb; install PostgreSQL's server")?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));
        let flags = ["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""];
        let mut process =
            Process::start(command("postgres").args(flags), &folder.path().join("log"))?;
        let url = format!("postgres://gpuinv@127.0.0.1:{port}/postgres");
        process.wait_until(async || PgConnection::connect(&url).await.is_ok()).await?;
        Ok(Self { process, url, _folder: folder })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.process.end_with(Signal::QUIT);
    }
}
