//! A PostgreSQL server of the benchmark's own, with its default settings, so that its cost can be counted.

use anyhow::Context;
use gpuinv_initdb::{DataDir, find_programs};
use rustix::process::Signal;
use sqlx::{Connection, PgConnection};

use super::process::Process;

pub(super) struct Postgres {
    pub process: Process,
    pub url: String,
    _data: DataDir,
}

impl Postgres {
    pub(super) async fn start() -> anyhow::Result<Self> {
        let programs =
            find_programs().context("cannot find initdb; install PostgreSQL's server")?;
        let data = DataDir::create(programs, &[])?;
        let mut process = Process::start(&mut data.command("postgres"), &data.path().join("log"))?;
        let url = data.url();
        process.wait_until(async || PgConnection::connect(&url).await.is_ok()).await?;
        Ok(Self { process, url, _data: data })
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.process.end_with(Signal::QUIT);
    }
}
