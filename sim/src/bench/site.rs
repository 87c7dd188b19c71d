//! Servers on a throwaway store, with TLS and tokens as by default.

use std::{path::PathBuf, time::Duration};

use gpuinv_model::text::counted;
use gpuinv_proto::{
    Access, Token,
    v1::{CreateTokenRequest, Role, trust_service_client::TrustServiceClient},
};
use tempfile::TempDir;
use tokio::time::Instant;

use super::{
    http,
    postgres::Postgres,
    process::{Process, free_port, own_program},
};

#[derive(Clone, Copy)]
pub(super) enum Database {
    Sqlite,
    Postgres { servers: usize },
}

pub(super) struct Site {
    servers: Vec<Process>,
    ports: Vec<u16>,
    flags: &'static [&'static str],
    pub postgres: Option<Postgres>,
    folder: TempDir,
}

impl Site {
    pub(super) async fn start(
        database: Database,
        flags: &'static [&'static str],
    ) -> anyhow::Result<Self> {
        let (servers, postgres) = match database {
            Database::Sqlite => (1, None),
            Database::Postgres { servers } => (servers, Some(Postgres::start().await?)),
        };
        let ports = std::iter::repeat_with(free_port).take(servers).collect::<Result<_, _>>()?;
        let mut site =
            Self { servers: Vec::new(), ports, flags, postgres, folder: TempDir::new()? };
        site.resume().await?;
        Ok(site)
    }

    pub(super) fn describe(&self) -> String {
        let database = if self.postgres.is_some() { "PostgreSQL" } else { "SQLite" };
        format!("{} on {database}", counted(self.ports.len(), "server"))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) async fn stop(&mut self) -> anyhow::Result<()> {
        for mut server in std::mem::take(&mut self.servers) {
            server.stop().await?;
        }
        Ok(())
    }

    /// Starts the servers in turn, and returns the longest that one took to get ready.
    pub(super) async fn resume(&mut self) -> anyhow::Result<Duration> {
        let (client, mut longest) = (http::client()?, Duration::ZERO);
        for port in self.ports.clone() {
            let mut command = own_program("gpuinv-server")?;
            command.args(["--listen", &format!("127.0.0.1:{port}")]).args(self.flags);
            command.arg("--data-dir").arg(self.folder.path());
            command.args(self.postgres.iter().flat_map(|postgres| ["--database", &postgres.url]));
            let start = Instant::now();
            let mut server = Process::start(&mut command, &self.path(&format!("{port}.log")))?;
            let url = format!("http://127.0.0.1:{port}/readyz");
            server.wait_until(async || http::text(client.get(&url)).await.is_ok()).await?;
            longest = longest.max(start.elapsed());
            self.servers.push(server);
        }
        Ok(longest)
    }

    pub(super) fn admin(&self) -> anyhow::Result<Access> {
        let urls = self.ports.iter().map(|port| format!("https://127.0.0.1:{port}").parse());
        let urls = urls.collect::<Result<_, String>>().map_err(anyhow::Error::msg)?;
        let token = Token::read(&self.path("admin.token")).map_err(anyhow::Error::msg)?;
        Ok(Access::new(urls, Some(token)))
    }

    pub(super) async fn joining(&self) -> anyhow::Result<Access> {
        let (admin, role) = (self.admin()?, Role::Join.into());
        let request = CreateTokenRequest { role, ..CreateTokenRequest::default() };
        let made = TrustServiceClient::new(admin.connect().await?).create_token(request).await?;
        let token = made.into_inner().token.parse().map_err(anyhow::Error::msg)?;
        Ok(admin.with_token(Some(token)))
    }

    /// The pages of all servers, one after the other.
    pub(super) async fn metrics(&self) -> anyhow::Result<String> {
        let token = self.admin()?.token.map(|token| token.reveal()).unwrap_or_default();
        let mut pages = String::new();
        for port in &self.ports {
            let request = http::client()?.get(format!("http://127.0.0.1:{port}/metrics"));
            pages += &http::text(request.bearer_auth(&token)).await?;
        }
        Ok(pages)
    }

    /// Of the first server.
    pub(super) fn metrics_url(&self) -> String {
        format!("http://127.0.0.1:{}/metrics", self.ports[0])
    }

    pub(super) fn reset_peak_memory(&self) -> std::io::Result<()> {
        self.servers.iter().try_for_each(Process::reset_peak_rss)
    }

    pub(super) fn written_bytes(&self) -> f64 {
        self.servers.iter().map(Process::written_bytes).sum()
    }

    /// Of the servers and the database together.
    pub(super) fn cpu_seconds(&self) -> f64 {
        let database = self.postgres.iter().map(|postgres| &postgres.process);
        self.servers.iter().chain(database).map(Process::cpu_seconds).sum()
    }

    /// Of the servers, as `of_server` has it, and of the database.
    pub(super) fn memory_mib(&self, of_server: fn(&Process) -> f64) -> f64 {
        let database = self.postgres.iter().map(|postgres| postgres.process.pss_mib());
        self.servers.iter().map(of_server).chain(database).sum()
    }
}
